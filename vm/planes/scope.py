"""Patterns over references: what a scope allows, and what a call costs.

Here a reference always has its plane, as in `tool:a-text.Base64Encode`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Generic, TypeVar

from luma.core.diagnostics import closest

T = TypeVar("T")
PLANES = ("tool", "action", "mcp", "cap")
MODELS = "model"
"""Not a plane, but a scope and a price name a model as `model:Small`."""
_PATTERN = re.compile(r"[^\s*]*\*?")


class BadPattern(ValueError):
    def __init__(self, message: str, help: str) -> None:
        self.message, self.help = message, help


def qualified(ref: str) -> str:
    return ref if ":" in ref else f"tool:{ref}"


def qualified_pattern(pattern: str, planes: Collection[str]) -> str:
    """A reference, `prefix*` or a plane's name, as a qualified reference or `prefix*`."""
    if not pattern or not _PATTERN.fullmatch(pattern):
        help = "`*` can only end a pattern, as in a-text.* or mcp:github.*"
        raise BadPattern(f"`{pattern}` is not a reference, a pattern or a plane", help)
    if pattern == "*":
        return pattern
    bare = not any(mark in pattern for mark in ":.*")
    plane = pattern if bare else qualified(pattern).partition(":")[0]
    if plane not in planes and plane != MODELS:
        help = f"the planes are {', '.join(planes)}"
        if near := closest(plane[:100], planes):
            help = f"did you mean `{near}`?"
        elif bare:
            help += f"; for a system's tools write {pattern}.*"
        raise BadPattern(f"there is no plane `{plane}`", help)
    return f"{plane}:*" if bare else qualified(pattern)


class Patterns(Generic[T]):
    """A value for each qualified pattern. The most specific pattern that matches decides."""

    def __init__(self, entries: Mapping[str, T]) -> None:
        self.entries = entries
        self._lengths = sorted({len(key) - 1 for key in entries if key[-1] == "*"}, reverse=True)

    def get(self, ref: str) -> T | None:
        if (value := self.entries.get(ref)) is None:
            for length in self._lengths:
                if (value := self.entries.get(ref[:length] + "*")) is not None:
                    break
        return value


class Scope(Patterns[bool]):
    def __init__(self, patterns: Iterable[str]) -> None:
        super().__init__(dict.fromkeys(patterns, True))
        self.whole = "*" in self.entries

    def allows(self, ref: str) -> bool:
        """For a pattern, whether it allows all that the pattern matches."""
        return self.whole or self.get(ref) is not None

    def touches(self, pattern: str) -> bool:
        """Whether it allows anything that `pattern` matches."""
        return self.allows(pattern) or (
            pattern[-1] == "*" and any(key.startswith(pattern[:-1]) for key in self.entries)
        )

    def __and__(self, other: "Scope") -> "Scope":
        return Scope([*filter(other.allows, self.entries), *filter(self.allows, other.entries)])


EVERYTHING = Scope(["*"])
