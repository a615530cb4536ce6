"""Everything between the ASK, AGENT and INVOKE opcodes and the providers."""
