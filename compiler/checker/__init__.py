"""Checks a program and lowers it to steps, in one walk. `program.py` says in what order."""
