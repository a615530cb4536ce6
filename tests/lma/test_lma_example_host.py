"""The example host, from the command line."""

import shutil

import pytest

from tests.support.project import REPOSITORY, require_program


@pytest.fixture
def example(project):
    ignored = shutil.ignore_patterns(".luma", "outbox")
    shutil.copytree(REPOSITORY / "examples/host", project.root, dirs_exist_ok=True, ignore=ignored)
    require_program("node")
    return project


def test_the_demo_built_and_run(example):
    assert example.cli("lumac", "build", "demo.lma").status == 0
    outcome = example.cli("lumavm", "run", "demo.lumac", "--input", "input=12")
    assert outcome.value == "MTI="
    assert "encoded: MTI=\n--- trace ---\n  ✓ a-text.Base64Encode" in outcome.err
    assert "unavailable" not in outcome.err
    example.cli("lumavm", "run", "demo.lumac").fails("INPUT_INVALID", 2, "demo.lma:6:36")


def test_summarize_rows(example):
    result = example.cli("lumavm", "run", "summarize-rows.lma").value
    assert result["summaries"][0] == "I was charged twice for one order."
    assert result["teams"] == {"billing": 2, "shipping": 1}
    assert "A large refund" in (example.root / "outbox/notices.jsonl").read_text()


def test_four_planes(example):
    inputs = '{"term": "watermark", "to": "ada@example.org"}'
    result = example.cli("lumavm", "run", "four-planes.lma", "--inputs", "-", stdin=inputs).value
    assert result["due"] == "2027-01-13"
    assert "Subject: What watermark means" in (example.root / result["sent"]["via"]).read_text()


def test_the_contract(example):
    example.write("s.lma", 'USE a-money.Split { "cents": 100, "ways": 3 } -> s\nRETURN s')
    assert example.cli("lumavm", "run", "s.lma", "--state-dir", "elsewhere").value == [34, 33, 33]


def test_a_mistake_stops_the_build(project):
    project.write("s.lma", "PRNT x\nUSE")
    project.cli("lumac", "build", "s.lma").fails("SYNTAX_ERROR", 3, "s.lma:1:1", "s.lma:2:4")
