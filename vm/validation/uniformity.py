"""Whether every valid value of a type is held to the same rules, at the same paths."""

from luma.core import types as t
from luma.vm.validation.rules import python_kind


def is_uniform(type_: t.Type, schemas: t.Schemas) -> bool:
    return not any(
        _varies(part, schemas) and any(map(_has_rules, t.walk(part, schemas)))
        for part in t.walk(type_, schemas)
    )


def _has_rules(type_: t.Type) -> bool:
    if isinstance(type_, t.ObjectType):
        return bool(type_.rules or type_.whens)
    return isinstance(type_, t.RuledType)


def _varies(type_: t.Type, schemas: t.Schemas) -> bool:
    """Whether it depends on the value which of the rules on or in this type apply."""
    match type_:
        case t.RuledType(base):
            return python_kind(t.bare(base, schemas)) is None
        case t.ObjectType():
            return bool(type_.whens)
    return isinstance(type_, t.ArrayType | t.MapType | t.UnionType | t.TaggedType)
