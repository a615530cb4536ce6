"""Direct calls: where a tool's code comes from, its two checks, and its secrets."""

import json

import pytest

from luma.vm import Runtime

TOOLS = """
    import pathlib

    def lookup(order, detail):
        with pathlib.Path(__file__).with_name("calls").open("a") as log:
            log.write("x")
        return {"total": order * 10, "detail": detail, "internal": True}

    def leak(person, ctx):
        raise RuntimeError(f"{ctx.credential} cannot see {person['ssn']!r} of {person['name']}")
"""
LOOKUP = """
    schema Order { total: int @max(100), detail: bool }
    tool lookup(order: int [1..], detail: bool = false) -> Order {
      module: "./tools.py"
      side_effects: "read"
    }
"""
BARE = 'tool double(n: int) -> int { side_effects: "none" }\ntool double({n: 4})'


@pytest.fixture(autouse=True)
def tools(project):
    project.write("tools.py", TOOLS)


def test_defaults_are_filled_and_unknown_fields_of_the_result_dropped(project):
    assert project.run(LOOKUP + "tool lookup({order: 7})").value == {"total": 70, "detail": False}


def test_bad_arguments_never_reach_the_tool(project):
    source = LOOKUP + "input n: int\ntool lookup({order: n})"
    project.fails(source, "VALIDATION_FAILED", "order", inputs={"n": 0})
    assert not (project.root / "calls").exists()


def test_a_bad_result_names_the_tool_and_the_field(project):
    project.fails(LOOKUP + "tool lookup({order: 11})", "VALIDATION_FAILED", "lookup", "total")


def test_the_rules_of_both_checks_are_traced(project):
    events = []
    project.fails(LOOKUP + "tool lookup({order: 11})", "VALIDATION_FAILED", hooks=events.append)
    rules = {(e.metadata["path"], e.ok) for e in events if e.type == "validation"}
    assert {("order", True), ("total", False)} <= rules


def test_a_flagged_value_cannot_be_passed(project):
    source = """
        schema Note { text: string @maxLength(2) @severity("warn") }
        tool send(note: Note) -> null { side_effects: "none" }
        input raw: json
        tool send({note: raw as Note})
    """
    options = {"inputs": {"raw": {"text": "long"}}, "tools": {"send": lambda note: None}}
    project.fails(source, "FLAGGED_VALUE", "text", **options)


@pytest.mark.parametrize(
    ("declared", "code", "mention"),
    [
        ('lookup(order: int) -> json { module: "./missing.py" }', "TOOL_NOT_FOUND", "missing.py"),
        ('lokup(order: int) -> json { module: "./tools.py" }', "TOOL_NOT_FOUND", "`lookup`"),
        ('lookup(order: int) -> json { module: "./tools.py" }', "TOOL_FAILED", "detail"),
        ('leak(order: int) -> json { module: "./tools.py" }', "TOOL_FAILED", "leak(person, ctx)"),
        ("lookup(order: int) -> json {}", "TOOL_NOT_FOUND", "--tools"),
        ('lookup(order: int) -> json { credential: "NOT_SET_7" }', "ENV_MISSING", "NOT_SET_7"),
    ],
)
def test_what_cannot_work_is_found_before_anything_runs(project, declared, code, mention):
    name, printed = declared.partition("(")[0], []
    source = f'tool {declared}\nprint("began")\ntool {name}({{order: 1}})'
    error = project.fails(source, code, mention, on_print=printed.append)
    assert printed == [] and error.place.line == 1


def test_a_javascript_function_that_takes_its_arguments_one_by_one_is_refused(project):
    project.write("add.mjs", "export function add(a, b) { return a + b }")
    source = 'tool add(a: int, b: int) -> int { module: "./add.mjs" }\ntool add({a: 1, b: 2})'
    project.fails(source, "TOOL_FAILED", "add({ a, b }, ctx)")


def test_a_tool_that_is_never_used_needs_no_code(project):
    assert project.run('tool f() -> int { credential: "NOT_SET_7" }\nreturn 1').value == 1


def test_functions_may_be_passed_in(project):
    async def double(n):
        return n * 2

    class Tripler:
        async def __call__(self, n):
            return n * 3

    assert project.run(BARE, tools=[double]).value == 8
    assert project.run(BARE, tools={"double": Tripler()}).value == 12


def test_a_passed_function_replaces_the_module(project):
    fake = {"lookup": lambda order, detail: {"total": 1, "detail": detail}}
    assert project.run(LOOKUP + "tool lookup({order: 7})", tools=fake).value["total"] == 1


def test_the_tools_option_supplies_what_it_has(project):
    project.write("more.py", "def double(n):\n    print('noise')\n    return n * 2")
    source = LOOKUP + BARE.replace("{n: 4}", "{n: order.total}")
    project.write(
        "main.luma", source.replace("\ntool d", "\norder = tool lookup({order: 1})\ntool d")
    )
    outcome = project.cli("lumavm", "run", "main.luma", "--tools", "more.py")
    assert outcome.value == 20 and "noise" in outcome.err


def test_a_tool_gets_the_context(project):
    source = """
        context user: string
        tool who() -> string { side_effects: "none" }
        tool who()
    """
    tools = {"who": lambda ctx: ctx.context["user"]}
    assert project.run(source, tools=tools, context={"user": "ann"}).value == "ann"


@pytest.mark.parametrize("traced", [False, True])
def test_credentials_and_sensitive_values_stay_out_of_errors_and_traces(project, traced):
    project.write(".env", "PAY_TOKEN=pay-123456")
    source = """
        schema Person { name: string, ssn: string @sensitive }
        tool leak(person: Person) -> int { module: "./tools.py", credential: "PAY_TOKEN" }
        try { n = tool leak({person: {name: "Ann", ssn: "078-05-1120"}}); "{n}" }
        catch e { e.message }
    """
    trace = project.root / "trace.json"
    message = project.run(source, trace_file=trace if traced else None, trace_content=traced).value
    assert message == "tool `leak` raised RuntimeError: [redacted] cannot see '[sensitive]' of Ann"
    if traced:
        [event] = [e for e in json.loads(trace.read_text())["events"] if e["type"] == "tool"]
        assert event["metadata"]["arguments"] == {"person": {"name": "Ann", "ssn": "[sensitive]"}}
        assert "078" not in event["error"] and "pay-123456" not in event["error"]


def test_a_runtime_keeps_a_module_until_it_is_edited(project):
    project.write("count.py", "seen = []\ndef count(): seen.append(1); return len(seen)")
    program = project.build('tool count() -> int { module: "./count.py" }\ntool count()')
    with Runtime() as runtime:
        assert [runtime.run(program).value for _ in range(2)] == [1, 2]
        project.write("count.py", "def count(): return 0")
        assert runtime.run(program).value == 0
