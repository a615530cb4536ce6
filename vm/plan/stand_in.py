"""A value of any type, to stand in for one that a plan cannot know."""

from typing import Any

from luma.core import types as t

UNKNOWN = "‹unknown›"
_SCALARS = {"int": 1, "float": 1.0, "bool": False, "null": None}


def stand_in(type_: t.Type, schemas: t.Schemas, within: frozenset[str] = frozenset()) -> Any:
    """It has the type's shape, but need not keep its rules. A recursive part is left empty."""

    def recurs(part: t.Type) -> bool:
        return any(isinstance(p, t.NamedType) and p.name in within for p in t.walk(part, {}))

    match type_:
        case t.ScalarType(name):
            return _SCALARS.get(name, UNKNOWN)
        case t.EnumType(values):
            return values[0]
        case t.NamedType(name):
            return None if name in within else stand_in(schemas[name], schemas, within | {name})
        case t.ArrayType(item):
            return [] if recurs(item) else [stand_in(item, schemas, within)]
        case t.TupleType(items):
            return [stand_in(item, schemas, within) for item in items]
        case t.ObjectType(fields):
            return {field.name: stand_in(field.type, schemas, within) for field in fields}
        case t.UnionType(members) | t.TaggedType(_, members):
            return stand_in(min(members, key=recurs), schemas, within)
        case t.RuledType(inner) | t.EmbeddedType(inner):
            return stand_in(inner, schemas, within)
    return {}
