"""`lumavm trace`: reading a trace, adding it up, and showing it."""
