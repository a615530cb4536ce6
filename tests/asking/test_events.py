"""What a trace says of an `ask`, and what it never says."""

import msgspec
import pytest

from luma.vm import LumaError
from tests.support.asking import BAD, agent
from tests.support.gateway import KEY, Answer, calls, failure

IBAN = "DE89 3704 0044"
ACCOUNT = "schema Account { iban: string @sensitive, bank: string @maxLength(4) }\n"


def of_type(events, type_):
    return [event for event in events if event.type == type_]


def text_of(events):
    return msgspec.json.encode(events).decode()


def test_an_event_for_every_request_and_every_rule(desk, gateway):
    gateway.script(failure(500, retry_after=0), "no", BAD, {"n": 1})
    model = gateway.model("M", extra="price: {input: 1, output: 5}")
    events = desk.traced(model + agent('model: M, description: "Picks"') + 'D().go("private")')
    requests, [call] = of_type(events, "llm"), of_type(events, "agent")
    assert [(e.ok, e.metadata["attempt"], e.metadata["cost"]) for e in requests] == [
        (False, 1, 0),
        *((True, attempt, 0.0002) for attempt in (2, 3, 4)),
    ]
    assert requests[-1].metadata["request_id"] == "req_4"
    assert (call.name, call.metadata["description"]) == ("D.go", "Picks")
    rules = of_type(events, "validation")
    assert [e.metadata["rule"] for e in rules if not e.ok] == ["json", "max"]
    assert {e.metadata["rule"] for e in rules if e.ok} >= {"min", "max"}
    assert {(e.parent_id, e.metadata["ask"]) for e in requests} == {(call.id, requests[0].id)}
    assert [e.parent_id for e in rules if not e.ok] == [e.id for e in requests[1:3]]
    assert "private" not in text_of(events)


def test_content_is_traced_on_request_without_secrets(desk, gateway):
    gateway.script(f"The key is {KEY}")
    [event] = of_type(desk.traced('ask "Hello" -> string', trace_content=True), "llm")
    assert event.metadata["messages"] == [{"role": "user", "content": "Hello"}]
    assert event.metadata["reply"] == "The key is [redacted]"


LEAKS = {
    "in the answer": ('ask "Read {text}" -> Account', {"iban": IBAN, "bank": IBAN}),
    "in a broken reply": ('ask "x" -> Account', f'{{"{IBAN}": 1, "{IBAN}": 2}}'),
    "echoed from the prompt": ('ask "Check {account.iban}" -> N', {"n": IBAN}),
    "in a refusal": ('ask "Check {account}" -> N', Answer(f"Not {IBAN}", outcome="refused")),
    "in a provider's error": ('ask "Check {account}" -> N', failure(400, f"bad: {IBAN}")),
    "from the role": (agent('role: "Serve {owner}"') + 'D().go("x")', {"n": IBAN}),
    "from an override": (agent() + 'D({role: account.iban}).go("x")', {"n": IBAN}),
    "from memory": (
        """agent M { memory: "call"
          fn go(a: Account) -> N { ask "{a.iban}" -> json; ask "And?" -> N } }
        M().go(account)""",
        {"n": IBAN},
    ),
}


@pytest.mark.parametrize(("source", "reply"), LEAKS.values(), ids=LEAKS)
def test_a_sensitive_value_is_in_no_event_or_error(desk, gateway, source, reply):
    gateway.script(reply)
    account, events = {"iban": IBAN, "bank": "x"}, []
    with pytest.raises(LumaError) as end:
        desk.run(
            ACCOUNT
            + "input text: string\ninput account: Account\ncontext owner: Account\n"
            + source,
            inputs={"text": IBAN, "account": account},
            context={"owner": account},
            hooks=events.append,
            trace_content=True,
        )
    assert of_type(events, "llm") and " 3704" not in text_of(events) + str(end.value)


def test_nor_is_one_that_a_tool_gave(desk, gateway):
    gateway.script(calls(("account", {})), f"It is {IBAN}")
    source = ACCOUNT + 'tool account() -> Account { side_effects: "read" }\n'
    tools = {"account": lambda: {"iban": IBAN, "bank": "x"}}
    source += agent("tools: [account]", "string") + 'D().go("x")'
    events = desk.traced(source, tools=tools, trace_content=True)
    assert IBAN in gateway.requests[1].text and " 3704" not in text_of(events)
