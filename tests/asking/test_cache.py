import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.asking import BAD, agent
from tests.support.gateway import calls
from tests.support.project import REPOSITORY

GO = 'D().go("x").n'


@pytest.fixture(autouse=True)
def counting(gateway):
    gateway.respond = lambda request: {"n": len(gateway.requests)}


def test_a_repaired_answer_is_kept_under_its_first_request(desk, gateway):
    gateway.script(BAD, {"n": 1}, {"n": 2})
    desk.run(agent("cache: true") + GO)
    events = []
    result = desk.run(agent("cache: true") + GO, hooks=events.append)
    assert (result.value, result.usage.calls) == (1, 0)
    assert [event.metadata["cache_hit"] for event in events if event.type == "llm"] == [True]


@pytest.mark.parametrize("change", ["model: B", 'role: "x"', "seed: 1"])
def test_the_whole_request_is_the_key(desk, change):
    assert desk.run(agent("cache: true") + GO).value == 1
    assert desk.run(agent(f"cache: true, {change}") + GO).value == 2


def test_memory_is_part_of_the_key(desk):
    source = agent('cache: true, memory: "persistent", memory_key: "k"') + GO
    assert [desk.run(source).value, desk.run(source).value] == [1, 2]


def test_an_answer_expires(desk):
    assert desk.run(agent("cache: 1h") + GO).value == 1
    time.sleep(0.02)
    assert desk.run(agent("cache: 1h") + GO).value == 1
    assert desk.run(agent("cache: 10ms") + GO).value == 2


def test_a_hit_is_validated_again(desk):
    source = """
        input least: int
        agent D { cache: true
          fn go(least: int) -> N { ask "x" -> N where value.n >= least } }
        D().go(least).n
    """
    assert [desk.run(source, inputs={"least": n}).value for n in (1, 2, 1)] == [1, 2, 2]


def test_equal_rows_in_flight_are_bought_once(desk):
    source = agent("cache: true") + f"parallel over _ in range(20) {{ {GO} }}"
    assert desk.run(source).value == [1] * 20


def test_a_flagged_answer_is_not_kept(desk, gateway):
    source = 'schema W { n: int @min(2) @severity("warn") }\n' + agent("cache: true, retry: 0", "W")
    assert [desk.run(source + GO).value for _ in range(3)] == [1, 2, 2]


def test_an_answer_that_used_a_tool_is_not_kept(desk, gateway):
    made = desk.tools()
    for _ in range(2):
        gateway.script(calls(("lookup", {"order": 1})), {"n": 1})
        desk.run(agent("cache: true, tools: [lookup]") + GO)
    assert len(made()) == 2


def test_format_1_opens(desk):
    """The sample gets this gateway's key, which depends on its port."""
    source = agent("cache: true") + GO
    desk.run(source)
    path = desk.project.root / ".luma/reply-cache.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        key = db.execute("select key from results").fetchone()
        db.execute("drop table results")
        db.executescript((REPOSITORY / "tests/formats/reply-cache-1.sql").read_text())
        db.execute("update results set key = ?", key)
    assert desk.run(source).value == 7
