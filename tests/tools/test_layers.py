"""Tools under a test's mocks, a plan, a recording and a resumed run, and on each provider."""

import json

import pytest

from tests.support.gateway import calls

TOOLS = """
    import pathlib

    HERE = pathlib.Path(__file__).parent

    def _count(name):
        with (HERE / "calls").open("a") as log:
            log.write(name + " ")

    def lookup(order):
        _count("lookup")
        if order == 13:
            raise LookupError("no such order")
        return {"total": order * 10}

    def refund(order, ctx):
        _count("refund")
        if order == 13:
            raise PermissionError(f"{ctx.credential} was refused")
        return f"refund-{order}"

    def ready():
        if not (HERE / "ready").exists():
            raise OSError("not yet")
"""
DESK = """
    schema Order { total: int [0..] }
    tool lookup(order: int [1..]) -> Order { module: "./tools.py", side_effects: "read" }
    tool refund(order: int) -> string { module: "./tools.py", credential: "PAY_TOKEN" }
    tool ready() -> null { module: "./tools.py", side_effects: "none" }
    agent Desk {
      tools: [lookup, refund]
      tool_policy: "approval"
      fn help() -> Order { ask "Help" -> Order }
      fn settle(order: int) -> string { tool refund({order}) }
    }
"""
DIRECT = DESK + "[tool lookup({order: 7}), Desk().settle(7)]"
TOKEN = "pay-7c1d09"


@pytest.fixture
def made(project, gateway):
    project.write("tools.py", TOOLS)
    project.env |= gateway.env | {"PAY_TOKEN": TOKEN}
    log = project.write("calls", "")
    return lambda: sorted(log.read_text().split())


def converse(gateway, *pairs):
    def respond(request):
        return calls(*pairs) if len(request.turns) == 1 else {"total": 70}

    gateway.respond = respond


def test_mocks_are_validated_and_nothing_real_runs(project, made):
    tests = """
        test "mocked" {
          mock tool lookup {total: 5}
          mock tool refund "r"
          order = tool lookup({order: 1})
          assert order.total == 5 && Desk().settle(1) == "r"
        }
        test "invalid" { mock tool lookup json.parse("{\\"total\\": -1}"); tool lookup({order: 1}) }
        test "unmocked" { tool refund({order: 1}) }
    """
    del project.env["PAY_TOKEN"]
    project.write("main.luma", DESK + tests)
    outcome = project.cli("lumac", "test", "main.luma")
    said = outcome.out + outcome.err
    assert outcome.status == 1 and made() == []
    assert all(text in said for text in ("1 passed", "VALIDATION_FAILED", "no mock left")), said


def test_a_plan_reads_and_neither_writes_nor_asks_for_approval(project, made):
    del project.env["PAY_TOKEN"]
    plan = project.run(DIRECT, plan=True, approve=lambda *_: pytest.fail("asked")).value
    assert made() == ["lookup"] and "refund" in json.dumps(plan)


def test_a_recording_replays_calls_failures_and_denials(project, gateway, made):
    converse(gateway, ("lookup", {"order": 7}), ("lookup", {"order": 13}), ("refund", {"order": 7}))
    x = "x = try { Desk().settle(1) } catch e { e.code }\n[Desk().help(), x]"
    source, tape = DESK + x, project.root / "tape"
    for approve, ending in (((), "TOOL_DENIED"), (["refund"], "refund-1")):
        expected = [{"total": 70}, ending]
        assert project.run(source, record=tape, approve=approve).value == expected
        before = made(), len(gateway.requests)
        assert project.run(source, replay=tape).value == expected
        assert (made(), len(gateway.requests)) == before


def test_a_recording_holds_no_credential(project, made):
    tape = project.root / "tape"
    source = DESK + "try { tool refund({order: 13}) } catch e { e.message }"
    message = project.run(source, record=tape).value
    assert "[redacted] was refused" in message and TOKEN.encode() not in tape.read_bytes()
    del project.env["PAY_TOKEN"]
    assert project.run(source, replay=tape).value == message


def test_resume_repeats_no_write_of_the_programs_or_the_models(project, gateway, made):
    converse(gateway, ("refund", {"order": 1}), ("refund", {"order": 2}), ("lookup", {"order": 7}))
    source = DESK + "a = Desk().settle(3)\nb = Desk().help()\ntool ready()\n[a, b]"
    project.fails(source, "TOOL_FAILED", "not yet", run_key="k", approve=["refund"])
    project.write("ready", "")
    project.fails(source, "RESUME_REQUIRED", run_key="k")
    assert project.run(source, run_key="k", resume=True).value == ["refund-3", {"total": 70}]
    assert (made(), len(gateway.requests)) == (["lookup", *["refund"] * 3], 2)


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_parallel_calls_each_get_their_own_answer(project, gateway, made, provider, stream):
    pairs = [("lookup", {"order": n}) for n in (1, 0, 13, 2)]
    converse(gateway, *pairs, ("refund", {"order": 13}), ("refund", {"order": 5}), ("nope", {}))
    desk = DESK.replace("tools: [", f"stream: {stream}\ntools: [")
    source = gateway.model("Default", provider) + desk + "Desk().help()"
    result = project.run(source, approve=lambda tool, args, context: args["order"] == 13)
    assert (result.value, made()) == ({"total": 70}, [*["lookup"] * 3, "refund"])
    told = json.dumps(gateway.requests[1]).replace("\\", "").replace('": ', '":')
    answers = ['"total":10', "VALIDATION_FAILED", "no such order", '"total":20']
    answers += ["[redacted] was refused", "not approved", "there is no tool"]
    assert sorted(answers, key=told.index) == answers and TOKEN not in told


def test_a_helper_function_is_no_way_around_the_gate(project, made):
    source = (
        DESK
        + """
        io fn sneak() -> string { tool refund({order: 1}) }
        agent Clerk { tools: [lookup]; fn go() -> string[] { parallel over _ in [1] { sneak() } } }
        Clerk().go()
    """
    )
    project.fails(source.replace("]; fn", "]\n fn"), "TOOL_DENIED", "refund")
    assert made() == []


def test_a_run_says_once_that_nobody_could_approve_the_models_writes(project, gateway, made):
    converse(gateway, ("refund", {"order": 1}), ("refund", {"order": 2}))
    project.write("main.luma", DESK + "Desk().help()")
    outcome = project.cli("lumavm", "run", "main.luma")
    assert (outcome.value, made()) == ({"total": 70}, [])
    assert outcome.err.count("--approve refund") == 1
