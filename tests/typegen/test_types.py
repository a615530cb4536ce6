"""`lumac types`: mypy and tsc accept the output and right uses of it, and refuse wrong ones."""

import re
import sys

import pytest

from tests.support.project import REPOSITORY, require_program

PROGRAM = r"""
schema Line @desc("One */ of an\norder") { sku: string @desc("type: ignore"), quantity: int = 1 }
schema Order { id: int, lines: Line[], status: enum["open", "say \"é😀\""], note: string? }
schema Odd {
  "Unit Price": float, in: int, str: string, __x: bool, "": null, pair: tuple<int, string>
  extra: json, text: json<Line>, by: map<(int | string)[]>
}
schema Tree { children: Tree[], parent: Tree?, leaf: Leaf? }
schema Leaf { owner: Tree | Leaf | null }
schema Nest = int | Nest[]
schema Invoice { total: float }
schema Receipt { reference: string }
schema Document = Invoice | Receipt tagged by kind
schema Page<T> { items: T[] }
schema Result { pages: Page<Document> }
schema Json { a: int }
schema Promise { a: int }
schema LineInput { a: int }
schema Empty {}

input order: Order
input limit: int = 10
context user: string

tool look_up(id: int, deep: bool = false) -> Order { description: "Finds an order" }
tool odd(from: string, self: int) -> Odd?  { side_effects: "none" }
tool list() -> Tree[] { side_effects: "none" }

return {order, limit, nested: [{ok: true}]}
"""
PYTHON = """
import luma_types as t

def look_up(id: int, deep: bool) -> t.LookUpResult:
    return {"id": id, "lines": [{"sku": "a"}], "status": "open"}

async def with_context(id: int, deep: bool, ctx: t.ToolContext) -> t.Order:
    return {"id": id, "lines": [], "status": "open", "note": ctx.context["user"]}

def wrong(id: str, deep: bool) -> t.LookUpResult:
    return {"id": 1, "lines": [], "status": "shut"}  # wrong

def use(result: t.Result_, odd: t.Odd, document: t.Document) -> float:
    inputs: t.Inputs = {"order": result["order"]}
    inputs = {"limit": 1}  # wrong
    result["order"]["note"].upper()  # wrong
    total = document["total"] if document["kind"] == "Invoice" else 0
    return odd["Unit Price"] + odd["text"]["quantity"] + result["nested"][0]["ok"] + total

a: t.LookUpTool = look_up
b: t.LookUpTool = with_context
c: t.LookUpTool = wrong  # wrong
nest: t.Nest = [1, [2]]
"""
TYPESCRIPT = """
import type * as t from "./luma_types.js";

export const look_up: t.LookUpTool = async ({ id }, ctx) =>
  ({ id, lines: [{ sku: ctx.context.user }], status: "open" });
export const wrong: t.LookUpTool = ({ id }) => ({ id, lines: [], status: "shut" }); // wrong

export function use(result: t.Result_, odd: t.Odd, document: t.Document): number {
  let inputs: t.Inputs = { order: result.order };
  inputs = { limit: 1 }; // wrong
  result.order.note.length; // wrong
  const total = document.kind === "Invoice" ? document.total : 0;
  return odd["Unit Price"] + odd.pair[0] + odd.text.quantity + total;
}
export const nest: t.Nest = [1, [2]];
"""


def generate(project, language, name, file="main.luma"):
    project.write("main.luma", PROGRAM)
    outcome = project.cli("lumac", "types", file, "--lang", language)
    assert outcome.status == 0, outcome.err
    return project.write(name, outcome.out.encode()).read_text()


def assert_only_wrong_lines_fail(outcome, name, source):
    found = {
        (file, int(n)) for file, n in re.findall(r"^(\S+?)[:(](\d+).*error", outcome.out, re.M)
    }
    wrong = {(name, n) for n, line in enumerate(source.split("\n"), 1) if line.endswith(" wrong")}
    assert found == wrong, outcome.out + outcome.err


def test_mypy_holds_tools_and_callers_to_the_program(project):
    generate(project, "python", "luma_types.py")
    project.write("use.py", PYTHON)
    assert project.cli(sys.executable, "use.py").err == ""
    checked = project.cli(sys.executable, "-m", "mypy", "--strict", "use.py")
    assert_only_wrong_lines_fail(checked, "use.py", PYTHON)


def test_tsc_holds_tools_and_callers_to_the_program(project):
    tsc = require_program("tsc")
    generate(project, "typescript", "luma_types.ts")
    project.write("use.ts", TYPESCRIPT)
    flags = ["--strict", "--noEmit", "--target", "es2022", "--module", "nodenext"]
    assert_only_wrong_lines_fail(project.cli(tsc, *flags, "use.ts"), "use.ts", TYPESCRIPT)


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_an_artifact_gives_the_same_types_as_its_source(project, language):
    from_source = generate(project, language, "a")
    assert project.cli("lumac", "build", "main.luma").status == 0
    assert generate(project, language, "b", "main.lumac") == from_source


def test_a_broken_program_gets_its_diagnostics(project):
    project.write("main.luma", "schema A { b: Missing }")
    project.cli("lumac", "types", "main.luma", "--lang", "python").fails("UNKNOWN_NAME", 3)


@pytest.mark.parametrize(("language", "suffix"), [("python", "py"), ("typescript", "ts")])
def test_the_manuals_tool_runs_beside_its_types(project, language, suffix):
    require_program("node")
    page = (REPOSITORY / "docs/types.md").read_text()
    project.write(f"desk.{suffix}", re.search(f"```{language}\n(.*?)```", page, re.S)[1])
    source = f"""
        schema Ticket {{ id: int, status: enum["open", "closed"] }}
        tool look_up(id: int) -> Ticket {{ module: "./desk.{suffix}" }}
        tool look_up({{id: 3}})
    """
    project.write("main.luma", source)
    types = project.cli("lumac", "types", "main.luma", "--lang", language)
    project.write(f"luma_types.{suffix}", types.out.encode())
    assert project.run(source).value == {"id": 3, "status": "open"}
