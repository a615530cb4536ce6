"""The model's tool loop."""

import asyncio

import pytest

from tests.support.asking import BAD, agent
from tests.support.gateway import calls, failure

GO, NO_MONEY = 'D().go("Help").n', failure(429, "no credit", "insufficient_quota")
WRITER = 'tools: [lookup, refund], tool_policy: "allow"'


def lookup(*orders):
    return calls(*(("lookup", {"order": order}) for order in orders))


@pytest.mark.parametrize(
    "provider", ["openai", "openai-compatible", "azure", "anthropic", "gemini"]
)
def test_calls_then_a_validated_answer(desk, gateway, provider):
    made = desk.tools()
    gateway.script(lookup(0, 7, 8), BAD, {"n": 7})
    result = desk.run(gateway.model("Default", provider) + agent("tools: [lookup]") + GO)
    assert result.value == 7 and sorted(made()) == [["lookup", 7], ["lookup", 8]]
    seen = gateway.requests[1].text
    assert seen.index("at least 1") < seen.index("70") < seen.index("80")
    assert (result.usage.calls, result.usage.retries) == (3, 1)


def test_a_server_that_cannot_have_both_gets_the_schema_last(desk, gateway):
    desk.tools()
    gateway.script("It is seven.", {"n": 7})
    assert desk.run(agent("tools: [lookup], retry: 0") + GO).value == 7
    assert [("tools" in r, "response_format" in r) for r in gateway.requests] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(("setting", "peak"), [("", 3), ("parallel_tools: false", 1)])
def test_the_calls_of_a_round_run_at_once_unless_told_not_to(desk, gateway, setting, peak):
    running, peaks = [], []

    async def lookup_slowly(order):
        running.append(order)
        await asyncio.sleep(0.01)
        peaks.append(len(running))
        return running.pop()

    gateway.script(lookup(1, 2, 3), {"n": 1})
    source = 'tool lookup(order: int) -> int { side_effects: "read" }\n'
    desk.run(source + agent(f"tools: [lookup]\n{setting}") + GO, tools={"lookup": lookup_slowly})
    assert max(peaks) == peak


def test_arguments_that_are_not_json_go_back(desk, gateway):
    made = desk.tools()
    gateway.script(calls(("lookup", '{"order": 1, "order": 2}')), {"n": 1})
    desk.run(agent("tools: [lookup]") + GO)
    assert made() == [] and "repeated" in gateway.requests[1].text


def test_a_forced_choice_holds_for_one_round(desk, gateway):
    desk.tools()
    gateway.script(lookup(1), {"n": 1})
    desk.run(agent('tools: [lookup], tool_choice: "required"') + GO)
    assert [request.get("tool_choice", "auto") for request in gateway.requests] == [
        "required",
        "auto",
    ]


@pytest.mark.parametrize(
    ("provider", "model", "more"),
    [
        ("openai-compatible", "m", ""),
        ("gemini", "gemini-2.5-flash", ""),
        ("anthropic", "claude-opus-5-5", ""),
        ("anthropic", "claude-haiku-4-5", 'reasoning: "low"'),
    ],
)
def test_an_answer_without_the_forced_call_goes_back(desk, gateway, provider, model, more):
    made = desk.tools()
    gateway.script(calls(("refund", {"order": 1})), {"n": 1}, lookup(2), {"n": 2})
    source = gateway.model("Default", provider, model=model)
    source += agent(f'{WRITER}, tool_choice: "lookup"\n{more}') + GO
    assert desk.run(source).value == 2 and made()[-1] == ["lookup", 2]
    assert "Call the tool `lookup`" in gateway.requests[2].prompt
    assert len({request.system for request in gateway.requests}) == 1
    gateway.script({"n": 1})
    desk.fails(source, "VALIDATION_FAILED", "without the required call")


def test_no_tool_runs_under_the_choice_none(desk, gateway):
    made = desk.tools()
    gateway.script(lookup(1), lookup(1), {"n": 1})
    desk.run(agent('tools: [lookup], tool_choice: "none"') + GO)
    assert made() == []


def test_a_choice_of_an_unlisted_tool_is_refused(desk):
    desk.tools()
    source = "context choice: string\n" + agent("tools: [lookup], tool_choice: choice") + GO
    desk.fails(source, "CONFIG_INVALID", '"lookup"', context={"choice": "refund"})


def test_rounds_are_bounded(desk, gateway):
    made = desk.tools()
    gateway.script(lookup(1))
    desk.fails(agent("tools: [lookup], max_tool_rounds: 2") + GO, "LIMIT_EXCEEDED")
    assert len(made()) == 2


def test_a_rerun_reads_afresh_but_buys_no_round_again(desk, gateway):
    made = desk.tools()
    source = agent("tools: [lookup]") + GO
    gateway.script(lookup(1), lookup(2), NO_MONEY, {"n": 3})
    desk.fails(source, "PROVIDER_QUOTA", run_key="k")
    assert desk.run(source, run_key="k").value == 3
    assert len(gateway.requests) == 4 and [order for _, order in made()] == [1, 2, 1, 2]
    assert gateway.requests[3] == gateway.requests[2]


def test_a_resumed_ask_does_not_write_again(desk, gateway):
    made = desk.tools()
    source = agent(WRITER, "string [0..4]") + 'D().go("Help")'
    gateway.script("too long", calls(("refund", {"order": 1})), NO_MONEY, "done")
    desk.fails(source, "PROVIDER_QUOTA", run_key="k")
    assert desk.run(source, run_key="k", resume=True).value == "done"
    assert made() == [["refund", 1]] and len(gateway.requests) == 4


def test_nor_does_it_when_another_model_of_its_policy_is_back(desk):
    made = desk.tools()

    def refund_then(reply):
        return lambda r: (
            reply if r["messages"][-1]["role"] == "tool" else calls(("refund", {"order": 1}))
        )

    source = 'run_policy P { strategy: "fallback", models: [A, B] }\n'
    source += agent(f"{WRITER}, run_policy: P") + GO
    desk.by_model(A=NO_MONEY, B=refund_then(NO_MONEY))
    desk.fails(source, "PROVIDER_QUOTA", run_key="k")
    desk.by_model(A=refund_then(1))
    assert desk.run(source, run_key="k", resume=True).value == 1
    assert made() == [["refund", 1]]
