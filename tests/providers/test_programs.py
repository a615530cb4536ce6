"""Whole programs, on every provider."""

import json

import pytest

from tests.support.gateway import KEY, Gateway, Raw, calls, failure
from tests.support.gateway_client import PROVIDERS

REPORT = """
    schema Note { text: string @length(1, 50), replies: Note[] }
    schema Cash { amount: float @min(0) }
    schema Card { digits: string @pattern(r"^\\d{4}$") }
    schema Payment = Cash | Card tagged by kind
    schema Report {
      counts: map<int>
      span: tuple<int, string?>
      extra: json
      currency: string = "EUR"
      payment: Payment
      note: Note
    }
    tool total(prices: map<int>) -> int { side_effects: "none" }
    agent Clerk {
      tools: [total]
      stream: STREAM
      fn report() -> Report[] { ask "Report" -> Report[] }
    }
    Clerk().report()
"""
VALUE = {
    "counts": {"a": 1},
    "span": [1, None],
    "extra": {"any": [True]},
    "currency": "EUR",
    "payment": {"kind": "Card", "digits": "1234"},
    "note": {"text": "a", "replies": [{"text": "b", "replies": []}]},
}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("stream", ["false", "true"])
def test_any_type_with_tools_and_a_repair(project, gateway, provider, stream):
    wire, prices = VALUE | {"currency": None}, {"a": 2}
    if provider not in ("gemini", "anthropic"):
        wire |= {"counts": [{"key": "a", "value": 1}], "span": {"item_1": 1, "item_2": None}}
        prices = [{"key": "a", "value": 2}]
    if provider in ("openai", "azure"):
        wire["extra"] = json.dumps(wire["extra"])
    wrong = wire | {"payment": {"kind": "Card", "digits": "12"}}
    gateway.script(calls(("total", {"prices": prices})), {"value": [wrong]}, {"value": [wire]})
    project.env |= gateway.env
    source = gateway.model("Default", provider) + REPORT.replace("STREAM", stream)
    result = project.run(source, tools={"total": lambda prices: prices["a"] * 21})
    assert result.value == [VALUE] and result.usage.input_tokens == 300
    assert "42" in gateway.requests[1].turns[-1][1] and "digits" in gateway.requests[2].prompt


@pytest.mark.parametrize("provider", PROVIDERS)
def test_no_key_follows_a_redirect_or_shows_in_an_error(project, gateway, provider):
    project.env |= gateway.env
    with Gateway() as other:
        gateway.respond = lambda request: Raw(307, b"", {"Location": other.origin + request.path})
        other.answer = lambda request: Raw(401, {"error": {"message": f"who is {KEY}?"}})
        source = gateway.model("Default", provider) + 'ask "Go" -> string'
        error = project.fails(source, "PROVIDER_AUTH")
    assert KEY not in str(error) + str(other.requests[0].headers)


def test_one_rows_500_is_caught_and_an_outage_is_not(project, gateway):
    project.env |= gateway.env
    source = 'parallel over i in range(40) { ask "{i}" -> string } catch e { e.code }'
    broken = failure(500, retry_after=0)
    gateway.respond = lambda request: broken if request.prompt in ("3", "11") else "ok"
    assert project.run(source).value == [
        "PROVIDER_REQUEST" if i in (3, 11) else "ok" for i in range(40)
    ]
    gateway.script(*["ok"] * 10, broken)
    project.fails(source, "PROVIDER_UNAVAILABLE")
