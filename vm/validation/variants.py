"""Tells, quickly, which valid values of a type are held to the same rules at the same paths.

That depends on little: which fields are null, how long arrays are, tags, and the arms of `when`s.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from luma.core import types as t
from luma.vm.validation.rules import python_kind

Variant = Callable[[Any], Hashable]
"""Gives equal keys only for settled values whose rules are the same."""
Holds = Callable[[int, Any], bool]


class _Untold(Exception):
    """Only validating again would tell."""


def variants(type_: t.Type, schemas: t.Schemas, holds: Holds) -> Variant | None:
    try:
        return _Builder(schemas, holds).variant(type_) or _same
    except _Untold:
        return None


def _same(value: Any) -> None:
    return None


class _Builder:
    def __init__(self, schemas: t.Schemas, holds: Holds) -> None:
        self._schemas, self._holds = schemas, holds
        self._named: dict[str, Variant | None] = {}
        self._open: set[str] = set()

    def variant(self, type_: t.Type) -> Variant | None:
        """None if all its values are alike."""
        if not any(map(_has_rules, t.walk(type_, self._schemas))):
            return None
        match type_:
            case t.NamedType(name):
                return self._schema(name)
            case t.EmbeddedType(inner):
                return self.variant(inner)
            case t.RuledType(base):
                open_kind = python_kind(t.bare(base, self._schemas)) is None
                return _all([type if open_kind else None, self.variant(base)])
            case t.UnionType((inner, t.NULL)):
                present = self.variant(inner) or _same
                return lambda value: value is not None and (present(value),)
            case t.ArrayType(item):
                each = self.variant(item)
                return (lambda value: tuple(map(each, value))) if each else len
            case t.TupleType(items):
                return _all([self._part(index, item) for index, item in enumerate(items)])
            case t.TaggedType(tag, members):
                by_tag = {t.tag_of(member): self.variant(member) or _same for member in members}
                return lambda value: (value[tag], by_tag[value[tag]](value))
            case t.ObjectType(fields):
                arms = [partial(self._holds, condition) for condition in _conditions(type_.whens)]
                return _all([*(self._part(field.name, field.type) for field in fields), *arms])
        raise _Untold

    def _schema(self, name: str) -> Variant | None:
        if name not in self._named:
            if name in self._open:
                raise _Untold
            self._open.add(name)
            self._named[name] = self.variant(self._schemas[name])
        return self._named[name]

    def _part(self, key: int | str, type_: t.Type) -> Variant | None:
        inner = self.variant(type_)
        return (lambda value: inner(value[key])) if inner else None


def _all(parts: list[Variant | None]) -> Variant | None:
    if len(varying := [part for part in parts if part]) > 1:
        return lambda value: tuple([part(value) for part in varying])
    return varying[0] if varying else None


def _conditions(whens: tuple[tuple[t.Branch, ...], ...]) -> Iterator[int]:
    for branch in (branch for when in whens for branch in when):
        if branch.defaults:
            raise _Untold  # The conditions saw the value before the default was filled in.
        if branch.condition is not None:
            yield branch.condition
        yield from _conditions(branch.whens)


def _has_rules(type_: t.Type) -> bool:
    if isinstance(type_, t.ObjectType):
        return bool(type_.rules or type_.whens)
    return isinstance(type_, t.RuledType)
