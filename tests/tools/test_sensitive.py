"""`@sensitive` values are found wherever a type can hold them."""

from hypothesis import given
from hypothesis import strategies as st

from luma.core import types as t
from luma.core.sensitive import HIDDEN, masked, without_sensitive
from luma.core.values import to_text

PERSON = t.NamedType("Person")
SCHEMAS = {
    "Person": t.ObjectType(
        (
            t.Field("ssn", t.JSON, aliases=("SSN",), sensitive=True),
            t.Field("family", t.MapType(t.ArrayType(t.UnionType((t.STRING, PERSON))))),
        )
    )
}


def test_through_maps_arrays_unions_recursion_and_aliases():
    def person(own, child):
        return {"ssn": own, "family": {"ssn": ["Bob", {"SSN": child}, {"ssn": None}]}}

    assert masked(person("1", {"a": 2}), PERSON, SCHEMAS) == person(HIDDEN, HIDDEN)


@given(st.text("0123456789\"'\\\né", min_size=3).map("#{}#".format))
def test_a_quoted_value_is_removed_however_it_is_spelt(secret):
    texts = [secret, repr(secret), to_text([secret])]
    cleaned = without_sensitive(texts, {"ssn": [secret]}, PERSON, SCHEMAS)
    assert all(HIDDEN in text and "#" not in text for text in cleaned)


def test_an_error_quotes_no_sensitive_context_be_it_the_tools_or_the_approvers(project):
    source = """
        schema User { pin: string @sensitive }
        context user: User
        tool pay() -> null {}
        agent Teller { tools: [pay], tool_policy: "approval"
          fn go() -> null { tool pay() } }
        Teller().go()
    """

    def pay(ctx):
        raise ValueError(ctx.context)

    def approve(tool, args, context):
        raise ValueError(context)

    given = {"tools": [pay], "context": {"user": {"pin": "80-43"}}}
    for code, approver in (("TOOL_FAILED", ["pay"]), ("TOOL_DENIED", approve)):
        error = project.fails(source, code, "[sensitive]", approve=approver, **given)
        assert "80-43" not in str(error)
