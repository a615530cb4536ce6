"""The compiler of lma, the any-tool language."""
