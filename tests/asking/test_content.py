"""What `--trace-content` and errors keep of an `ask` that meets a `@sensitive` field."""

import json

import msgspec
import pytest

from luma.vm import LumaError
from tests.support.asking import agent
from tests.support.gateway import Answer, failure

PERSON = """
    schema Person {
      name: string, ssn: string? @sensitive, note: string = "", mood: enum["calm", "cross"] = "calm"
    }
"""
SSN = "123-45-6789"
ANN = {"name": "Ann", "ssn": SSN}


def told(desk, source, **options):
    """Each request's messages as texts, and its reply."""
    events = desk.traced(PERSON + source, trace_content=True, **options)
    assert "6789" not in json.dumps([[e.error, e.metadata.get("messages")] for e in events])
    return [
        ([message["content"] for message in event.metadata["messages"]], event.metadata["reply"])
        for event in events
        if event.type == "llm"
    ]


def test_what_the_model_wrote_is_hidden_in_any_spacing_and_the_rest_kept(desk, gateway):
    gateway.script(ANN | {"note": "Her number is 123456789."})
    source = agent('role: "Be exact."', "Person").replace("ask p", 'ask "Ann has 123 45 6789."')
    [((system, prompt), reply)] = told(desk, source + 'D().go("")')
    assert system.startswith("Be exact.") and prompt == "Ann has [sensitive]."
    assert json.loads(reply) == {
        "name": "Ann",
        "ssn": "[sensitive]",
        "note": "Her number is [sensitive].",
        "mood": "calm",
    }


def test_digits_go_when_the_model_respelled_a_value(desk, gateway):
    gateway.script(ANN | {"ssn": "1980-03-04"})
    [(messages, _)] = told(desk, 'ask "Ann, born 4 March 1980" -> Person')
    assert messages[-1] == "Ann, born # March ####"


def test_only_the_final_answer_tells_what_to_hide(desk, gateway):
    gateway.script(f"It is {SSN}", {"name": 1, "ssn": "other"}, ANN)
    *failed, (messages, reply) = told(desk, f'ask "Ann has {SSN}" -> Person')
    assert all("withheld" in messages[1] and "withheld" in reply for messages, reply in failed)
    assert messages[1] == "Ann has [sensitive]" and '"Ann"' in reply


def test_a_model_that_was_told_one_shows_only_the_outline_of_its_answer(desk, gateway):
    gateway.script({"name": SSN[::-1], "ssn": None, "note": "six seven", "mood": "cross"})
    source = 'input p: Person\nask "Check {p.ssn} of {p.name}" -> Person'
    [(messages, reply)] = told(desk, source, inputs={"p": ANN})
    assert messages[-1] == "Check [sensitive] of [sensitive]"
    hidden = "[sensitive]"
    assert json.loads(reply) == {"name": hidden, "ssn": None, "note": hidden, "mood": "cross"}


def test_an_ask_that_meets_none_is_shown_whole(desk, gateway):
    gateway.script("Hello, Ann")
    source = 'input p: Person\nask "Greet {p.name}" -> string'
    assert told(desk, source, inputs={"p": ANN}) == [(["Greet Ann"], "Hello, Ann")]


def test_a_role_or_description_made_from_one_is_withheld(desk, gateway):
    gateway.script("ok")
    source = PERSON + "context p: Person\n"
    source += agent('role: "Serve {p.ssn}", description: "For {p.ssn}"', "string") + 'D().go("x")'
    events = desk.traced(source, context={"p": ANN}, trace_content=True)
    assert "withheld" in repr(events) and SSN not in repr(events)


def test_a_cached_answer_is_shown_like_a_bought_one(desk, gateway):
    gateway.script(ANN)
    source = agent("cache: true", "Person").replace("ask p", 'ask "Who?"') + 'D().go("")'
    assert told(desk, source) == told(desk, source) and len(gateway.requests) == 1


ECHOES = {
    "as an unknown field": ({"n": 1, SSN: 1}, "not known"),
    "in a 500": (failure(500, f"cannot read {SSN}", retry_after=0), "answered 500"),
    "in a 429": (failure(429, f"too many of {SSN}", retry_after=500), "answered 429"),
    "in a 403": (failure(403, f"”{SSN}” is forbidden" + "!" * 900), "answered 403"),
    "in a refusal": (Answer(f"Not {SSN}", outcome="refused"), "refused"),
    "in prose": (f"It is {SSN}", "not JSON"),
}


@pytest.mark.parametrize(("reply", "cause"), ECHOES.values(), ids=ECHOES)
def test_an_error_keeps_its_cause_and_drops_the_echo(desk, gateway, reply, cause):
    gateway.script(reply)
    events, source = [], PERSON + 'input p: Person\nask "{p.ssn}" -> N'
    with pytest.raises(LumaError, match=cause) as end:
        desk.run(source, inputs={"p": ANN}, hooks=events.append, trace_content=True)
    assert SSN not in msgspec.json.encode(events).decode() + str(end.value) + repr(end.value)
