"""The standard library: a file for each module, found by name through `registry`."""
