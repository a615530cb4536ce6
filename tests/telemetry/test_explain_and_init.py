"""`lumac explain`, the page of errors, and `lumac init`."""

import re

import pytest

from luma.cli.explanations import explanations, page
from luma.core.codes import WARNING, Code
from tests.support.project import REPOSITORY


def test_every_code_is_explained():
    assert explanations().keys() == set(Code)


def test_the_page_is_current():
    stale = "run: python -m luma.cli.explanations docs/errors.md"
    assert (REPOSITORY / "docs/errors.md").read_text("utf-8") == page(), stale


@pytest.mark.parametrize("code", [code for code in Code if code.exit_status == WARNING])
def test_the_example_of_a_warning_gives_it(project, code):
    source = re.search(r"```luma\n(.*?)```", explanations()[code].rest, re.S)[1]
    found = project.build(source).warnings or project.run(source).warnings
    assert [warning.code for warning in found] == [code]


def test_a_code_is_found_as_people_type_it(project):
    for typed in ("EFFECT_VIOLATION", "effect-violation", "error[EFFECT_VIOLATION]:"):
        out = project.cli("lumac", "explain", typed).out
        assert "    pure fn title" in out and "```" not in out and "expect" not in out
    project.cli("lumac", "explain", "TIMEOUTS").fails("USAGE", 2, "did you mean TIMEOUT?")
    listing = project.cli("lumac", "explain").out
    assert set(re.findall(r"(?m)^  (\w+)", listing)) == set(Code)


def test_a_new_project_passes_its_test_and_runs(project, gateway):
    assert "lumavm run main.luma" in project.cli("lumac", "init", "new/shop").out
    project.root /= "new/shop"
    for command in ("lumac check", "lumac fmt --check", "lumac test", "lumavm run --plan"):
        outcome = project.cli(*command.split(), "main.luma")
        assert outcome.status == 0 and "warning" not in outcome.err, outcome
    settings = (project.root / ".env.example").read_text()
    for name, value in gateway.env.items():
        settings = re.sub(f"(?m)^{name}=.*", f"{name}={value}", settings)
    assert "openai.com" not in settings
    project.write(".env", settings)
    gateway.script({"topic": "battery", "sentiment": "positive"})
    assert project.cli("lumavm", "run", "main.luma").value == {"positive": 3}
    assert (project.root / "labelled.csv").read_text().count(",battery,positive") == 3


def test_nothing_is_overwritten(project):
    mine = [project.write(name, "mine") for name in (".gitignore", "taken/reviews.csv", "file")]
    assert "kept .gitignore" in project.cli("lumac", "init").out
    project.cli("lumac", "init").fails("USAGE", 2, "main.luma already exists")
    project.cli("lumac", "init", "taken").fails("USAGE", 2, "reviews.csv already exists")
    project.cli("lumac", "init", "file").fails("USAGE", 2, "not a folder")
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (project.root / "taken/main.luma").exists()


def test_the_manual_of_testing_has_tests_that_pass(project):
    manual = (REPOSITORY / "docs/testing.md").read_text("utf-8")
    project.write("main.luma", re.search(r"```luma\n(.*?)```", manual, re.S)[1])
    assert "2 passed, 0 failed" in project.cli("lumac", "test").out
