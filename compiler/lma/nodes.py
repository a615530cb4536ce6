"""An lma script's syntax. Each `at` is an offset into the source."""

from typing import Any

from msgspec import Struct


class Path(Struct, frozen=True):
    """`a.b.0.c`, written bare or in a slot."""

    at: int
    steps: list[str]


class Value(Struct, frozen=True):
    """A JSON literal, text or path: a template of `stdlib/lma.py`, and the paths that it reads."""

    at: int
    template: list[Any]
    paths: list[Path]


class Show(Struct, frozen=True):
    """PLANES or TRACE."""

    at: int
    what: str


class Discover(Struct, frozen=True):
    at: int
    query: Value


class Describe(Struct, frozen=True):
    at: int
    ref: str


class Use(Struct, frozen=True):
    at: int
    ref: str
    arguments: Value
    target: str | None


class Each(Struct, frozen=True):
    at: int
    item: str
    items: Value
    use: Use


class Set(Struct, frozen=True):
    at: int
    name: str
    value: Value


class Condition(Struct, frozen=True):
    left: Value
    operator: str = ""
    right: Value | None = None


class When(Struct, frozen=True):
    """`WHEN a THEN WHEN b THEN …` is one of these, with two conditions."""

    at: int
    conditions: list[Condition]
    then: "Statement"


class Print(Struct, frozen=True):
    at: int
    value: Value


class Using(Struct, frozen=True):
    at: int
    patterns: list[str]


class Return(Struct, frozen=True):
    at: int
    value: Value


Statement = Show | Discover | Describe | Use | Each | Set | When | Print | Using | Return
