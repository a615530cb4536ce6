import json
from xml.etree import ElementTree

import pytest

from luma.cli import lumac, lumavm
from luma.core import VERSION


@pytest.mark.parametrize(
    ("program", "commands"), [("lumac", lumac.COMMANDS), ("lumavm", lumavm.COMMANDS)]
)
def test_every_command_has_help_and_a_version(project, program, commands):
    listing = project.cli(program, "--help").out
    assert project.cli(program, "--version").out == f"{program} {VERSION}\n"
    for command, purpose in commands.items():
        told = project.cli(program, command, "--help")
        assert (
            told.status == 0
            and purpose in listing
            and purpose in told.out
            and "--version" in told.out
        )


def test_a_wrong_command_or_file_is_named(project):
    project.cli("lumac", "biuld").fails("USAGE", 2, "lumac build")
    project.cli("lumavm", "main.luma").fails("USAGE", 2, "lumavm run main.luma")
    project.cli("lumavm", "run", "nothing.lumac").fails("USAGE", 2, "nothing.lumac")
    project.cli("lumavm", "run", "nothing.luma").fails("USAGE", 2, "nothing.luma")


def test_check_gives_json_for_tools(project):
    project.write("main.luma", "unused = 1\nreturn nope")
    outcome = project.cli("lumac", "check", ".", "--format", "json")
    found = {
        (d["severity"], d["code"], d["line"], d["column"], d["end_column"])
        for d in json.loads(outcome.out)
    }
    assert outcome.status == 3 and ("error", "UNKNOWN_NAME", 2, 8, 12) in found


def test_schema_in_full_and_as_sent(project):
    project.write("main.luma", "schema Page<T> { items: T[] @unique }\ninput p: Page<int>\np")
    full = project.cli("lumac", "schema", "main.luma", "Page<int>").value
    sent = project.cli("lumac", "schema", "main.luma", "Page_int", "--provider", "openai").value
    assert ["uniqueItems" in schema["properties"]["items"] for schema in (full, sent)] == [
        True,
        False,
    ]
    project.cli("lumac", "schema", "main.luma", "Pgae_int").fails("USAGE", 2, "Page_int")


def test_a_listing_reads_like_the_source(project):
    project.write("main.luma", "input n: int\nif n > 1 { n * 2 } else { 0 }")
    words = [
        line.split()[2] for line in project.cli("lumac", "dis", "main.luma").out.splitlines()[1:]
    ]
    assert " ".join(words) == "LOAD CONST GT IF LOAD CONST MUL_INT RETURN ELSE CONST RETURN END"


TESTED = """
schema Row { id: int [1..] }
datasource Db { url: getEnv("UNSET_URL") }
query rows() -> Row[] { datasource: Db, sql: "select id from t" }
command save(id: int) { datasource: Db, sql: "insert into t values (:id)" }
tool pay(id: int) -> int { credential: "UNSET_TOKEN" }
fn step() -> int[] {
  parallel over r in query rows() { command save({id: r.id}); tool pay({id: r.id}) + state.increment("n") }
}
test "mocks queue up" {
  mock query rows [{id: 1}]
  mock command save
  mock tool pay 10
  assert step() == [11]
}
test "both <sides> show" { assert [1 + 1] == [3] }
test "a mock is validated" { mock query rows json.parse("[\\{\\"id\\": 0}]"); step() }
test "nothing real is called" { try { step() } catch e { [] } }
"""


def test_tests_report_on_the_terminal_and_as_junit(project):
    project.write("main.luma", TESTED)
    outcome = project.cli("lumac", "test", "--junit", "out/junit.xml")
    assert outcome.status == 1 and "4 tests: 1 passed, 3 failed" in outcome.out, outcome
    for text in ("left: [2]", "right: [3]", "must be at least 1", "query rows has no mock left"):
        assert text in outcome.out
    cases = ElementTree.parse(project.root / "out/junit.xml").iter("testcase")
    assert [(case.get("name"), len(case)) for case in cases][:2] == [
        ("mocks queue up", 0),
        ("both <sides> show", 1),
    ]
    assert (
        project.cli("lumac", "test", "-k", "QUEUE").status == 0
        and not (project.root / ".luma").exists()
    )
    project.cli("lumac", "test", "-k", "absent").fails("USAGE", 2, "absent")
