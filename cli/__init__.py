"""The command lines: `lumac` and `lumavm`."""
