"""Tools: contracts behind one gate, and the runners that reach their code."""
