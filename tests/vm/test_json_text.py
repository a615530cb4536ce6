import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from luma.core.errors import LumaError
from luma.core.json_text import InvalidJson, parse
from luma.core.spool import Spool
from luma.core.values import equal, identity

TEXT = st.text('ab:"\\\n\u2028é')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 2**63 - 1) | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.booleans())
def test_it_reads_what_python_writes(value, spaced):
    assert equal(parse(json.dumps(value, indent=spaced or None)), value)


@given(TEXT, VALUES, VALUES)
def test_a_repeated_key_is_refused_however_it_is_spelt(key, first, second):
    again = json.dumps(key).replace(":", "\\u003a")
    with pytest.raises(InvalidJson, match="repeated"):
        parse(f"[{{{json.dumps(key)} : {json.dumps(first)}, {again}:{json.dumps(second)}}}]")


@pytest.mark.parametrize("text", ["NaN", "1e999", "[1,]", "", '"\\ud800"', b'"\xff"'])
def test_what_is_not_json_is_refused(text):
    with pytest.raises(InvalidJson):
        parse(text)


@pytest.mark.parametrize("depth", [201, 1_000_000])
def test_nesting_from_both_sides(depth):
    assert parse("[" * 200 + "]" * 200)
    with pytest.raises(LumaError, match="nesting"):
        parse("[" * depth + "]" * depth)


@given(VALUES, VALUES)
def test_identity_agrees_with_equality(left, right):
    assert (identity(left) == identity(right)) == equal(left, right)
    assert not equal([left, True], [left, 1]) and equal([left, 1.0], [left, 1])


@given(st.lists(VALUES, max_size=5), st.sampled_from([0, 200_000]))
def test_a_spool_gives_back_what_it_was_given(values, padding):
    spool, rows = Spool(), [[value, "x" * padding] for value in values]
    for row in rows:
        spool.append(row)
    assert len(spool) == len(rows) and list(spool) == list(spool) == rows
