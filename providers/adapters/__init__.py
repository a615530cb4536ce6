"""One adapter for each wire format: pure translations, with no I/O."""
