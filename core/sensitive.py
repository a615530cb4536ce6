"""Finding and hiding the values of `@sensitive` fields."""

from collections.abc import Iterator
from typing import Any

from luma.core import types as t
from luma.core.values import encode, to_text

HIDDEN = "[sensitive]"


def masked(value: Any, type_: t.Type, schemas: t.Schemas) -> Any:
    """`value` without its sensitive fields' values. In a union, any member can mark a field."""
    return _mask(value, [type_], schemas, [])


def without_sensitive(texts: list[str], value: Any, type_: t.Type, schemas: t.Schemas) -> list[str]:
    """`texts` without any sensitive part of `value` that they quote."""
    hidden: list[Any] = []
    _mask(value, [type_], schemas, hidden)
    for spelling in sorted(set(_spellings(hidden)) - {""}, key=len, reverse=True):
        texts = [text.replace(spelling, HIDDEN) for text in texts]
    return texts


def _mask(value: Any, types: list[t.Type], schemas: t.Schemas, hidden: list[Any]) -> Any:
    if not types or not isinstance(value, list | dict):
        return value
    shapes = [shape for type_ in types for shape in _shapes(type_, schemas)]
    if isinstance(value, list):
        arrays = [s for s in shapes if isinstance(s, t.ArrayType | t.TupleType)]
        items = list({child for array in arrays for child in t.children(array)})
        return [_mask(item, items, schemas, hidden) for item in value]
    fields = [field for s in shapes if isinstance(s, t.ObjectType) for field in s.fields]
    values = [s.value for s in shapes if isinstance(s, t.MapType)]
    shown = {}
    for key, item in value.items():
        named = [field for field in fields if key == field.name or key in field.aliases]
        if item is not None and any(field.sensitive for field in named):
            hidden.append(item)
            shown[key] = HIDDEN
        else:
            shown[key] = _mask(item, list({*values, *(f.type for f in named)}), schemas, hidden)
    return shown


def _shapes(type_: t.Type, schemas: t.Schemas) -> Iterator[t.Type]:
    type_ = t.bare(type_, schemas)
    if isinstance(type_, t.UnionType | t.TaggedType | t.EmbeddedType):
        for member in t.children(type_):
            yield from _shapes(member, schemas)
    else:
        yield type_


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, list | dict):
        for item in value if isinstance(value, list) else value.values():
            yield from _spellings(item)
    elif isinstance(value, str):
        yield from (value, repr(value)[1:-1], encode(value).decode()[1:-1])
    elif value is not None and not isinstance(value, bool):
        yield to_text(value)
