"""How deep a tree may be, and room on Python's stack to walk one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

NODES_PER_LEVEL = 5
"""A tree is at most this many times `limits.nesting` deep: a long chain is deep with no bracket."""

_FRAMES = 10_000
_DEEP_STACK = RLock()


@contextmanager
def deep_stack() -> Iterator[None]:
    """For a walk that recurses as the source nests, taking several frames for each node."""
    with _DEEP_STACK:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(before)
