"""What a test teaches about the value that it looks at."""

from luma.compiler.checker.body import Body, Value
from luma.compiler.checker.flow import Changes, Fact, Part
from luma.compiler.checker.shapes import Literals, field_of, one_of
from luma.compiler.ir import Local, Step
from luma.core import types as t
from luma.core.diagnostics import Span
from luma.vm.opcodes import Op


def recall(body: Body, value: Value, part: Part, span: Span) -> Value:
    """`value`, which reads `part`, with whatever is known of that part."""
    value.part = part
    binding = body.flow.get(part.variable)
    if binding and (fact := binding.facts.get(part.path)):
        value.type, value.unskipped = fact.type, None
        if fact.holder:
            value.code = Step(Op.LOAD, span, fact.holder)
    return value


def narrowed(body: Body, value: Value, type_: t.Type, holder: Local | None = None) -> Changes:
    """What holds if `value` is a `type_`. A field's type also tells of the object that has it."""
    changes: Changes = {}
    while True:
        if value.part and (holder or type_ != value.type):
            body.flow.narrow(changes, value.part, Fact(type_, holder))
        if not value.receiver:
            return changes
        value, name = value.receiver
        type_, holder = _with_field(body, value.type, name, type_), None


def _with_field(body: Body, owner: t.Type, name: str, type_: t.Type) -> t.Type:
    types = body.types

    def may_have(member: t.Type) -> bool:
        if member == t.NULL:
            return types.overlap(t.NULL, type_)
        shape = types.bare(member)
        field = field_of(shape, name) if isinstance(shape, t.ObjectType) else None
        return not field or types.overlap(field.type, type_)

    return types.keep(owner, may_have)


def among(body: Body, value: Value, constants: list[object]) -> tuple[Changes, Changes]:
    """What holds if `value` equals one of `constants`, and what holds if it does not."""
    types = body.types
    if types.is_json(value.type) or types.is_unknown(value.type):
        return {}, {}
    parts = [_divide(body, member, constants) for member in types.members(value.type)]
    yes, no = (_rejoin(body, value, [part[side] for part in parts]) for side in (0, 1))
    return narrowed(body, value, yes), narrowed(body, value, no)


def _rejoin(body: Body, value: Value, members: list[t.Type]) -> t.Type:
    before = body.types.members(value.type)
    kept = tuple(member for member in members if member != t.NEVER)
    if kept == before:
        return value.type
    if kept == tuple(member for member in before if member != t.NULL):
        return body.types.without_null(value.type)
    return one_of(kept)


def _divide(body: Body, member: t.Type, constants: list[object]) -> tuple[t.Type, t.Type]:
    """The part of `member` that may be among `constants`, and the part that may not."""
    shape = body.types.bare(member)
    texts = dict.fromkeys(each for each in constants if isinstance(each, str))
    if member == t.NULL:
        return (member, t.NEVER) if None in constants else (t.NEVER, member)
    if isinstance(shape, t.EnumType):
        inside = tuple(each for each in shape.values if each in texts)
        outside = tuple(each for each in shape.values if each not in texts)
        if inside and outside:
            return type(shape)(inside), type(shape)(outside)
        return (member, t.NEVER) if inside else (t.NEVER, member)
    if shape == t.STRING and texts:
        return Literals(tuple(texts)), member
    if body.types.only(member, "string", "secret"):
        return member if texts else t.NEVER, member
    others = [each for each in constants if each is not None and not isinstance(each, str)]
    return member if others else t.NEVER, member
