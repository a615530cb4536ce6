"""Sending what a Python tool prints to standard error, while its host still prints as before."""

import sys
from contextvars import ContextVar
from typing import Any, TextIO

IN_TOOL = ContextVar("in_tool", default=False)


class Diverted:
    """Stands in for `sys.stdout`."""

    def __init__(self, original: TextIO) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if IN_TOOL.get() else self.original, name)


def divert() -> None:
    """Stays in place afterwards, since a tool that timed out may print at any later time."""
    if type(sys.stdout) is not Diverted:
        sys.stdout = Diverted(sys.stdout)
