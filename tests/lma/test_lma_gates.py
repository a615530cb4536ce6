import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from luma.vm.planes.host import Caller, Host
from luma.vm.planes.meter import StoredMeter
from luma.vm.planes.scope import PLANES, Scope, qualified, qualified_pattern
from tests.support.project import REPOSITORY

REFS = ["a.x", "a.xy", "ab.x", "action:a", "mcp:a.x", "cap:a.x"]
PATTERNS = st.lists(st.sampled_from([*REFS, *PLANES, "*", "a.*", "a*", "a.x*", "mcp:a.*"]))


@given(PATTERNS, PATTERNS)
def test_two_scopes_allow_just_what_both_do(first, second):
    a, b = (Scope(qualified_pattern(p, PLANES) for p in side) for side in (first, second))
    for ref in map(qualified, REFS):
        assert (a & b).allows(ref) == (a.allows(ref) and b.allows(ref))


def test_what_is_out_of_scope_looks_as_if_it_were_not_there(install):
    ann = Caller("ann", ["kit.Echo"])
    install.write("page.py", "def (")
    assert install.shows("PLANES\nDISCOVER", ann)[1:] == [
        "  tool    1 verb",
        "  action  0 verbs",
        "  mcp     0 verbs",
        "  cap     0 verbs",
        "--- discover: 1 verb ---",
        "  kit.Echo  Give the arguments back.",
    ]
    assert install.shows("DISCOVER capitals", ann) == ["--- discover: 0 verbs ---"]
    for statement in ("USE", "DESCRIBE"):
        errors = {
            str(install.fails(f"{statement} {ref}", "TOOL_NOT_FOUND", caller=ann)).replace(ref, "")
            for ref in ("kit.Upper", "kit.Uppr", "action:page", "cap:email.send", "no.such")
        }
        assert len(errors) == 1


def test_using_narrows_and_never_widens(install):
    assert install.run("USING kit.*, action\nUSING tool\nUSE kit.Echo -> r\nRETURN r") == {}
    install.fails("USING kit.Upper\nUSING *\nUSE kit.Echo", "TOOL_NOT_FOUND")
    install.fails("USING kit.*\nUSE kit.Echo", "TOOL_NOT_FOUND", caller=Caller("a", ["action"]))
    install.fails("USE kit.Echo", "TOOL_NOT_FOUND", caller=Caller("a", []))
    install.fails("USING actions", "RUNTIME_ERROR", "did you mean `action`?")
    assert install.run("WHEN no THEN USING cap\nUSE kit.Echo -> r\nRETURN r") == {}


def test_fifty_calls_and_no_more(install):
    script = "USE kit.Echo\nEACH x IN xs USE kit.Echo\n"
    install.fails(script, "BUDGET_EXCEEDED", "51 calls", xs=[0] * 50)
    assert install.calls == 1
    install.fails(script + "USE kit.Echo", "BUDGET_EXCEEDED", "script.lma:3", xs=[0] * 49)
    assert install.calls == 51


@pytest.mark.parametrize("tool", ["Block", "Wait"])
def test_the_time_is_for_the_whole_script(install, tool):
    install.run("PLANES")
    install.host.seconds = 1
    started = time.monotonic()
    install.fails(f'USE kit.{tool} {{"seconds": 0.1}}\nUSE kit.{tool} {{"seconds": 60}}', "TIMEOUT")
    assert time.monotonic() - started < 20
    assert [call.ok for call in install.trace] == [True, False]


def test_a_runs_own_timeout_replaces_the_hosts(install):
    install.host.seconds = 0.001
    assert (
        install.run('USE kit.Wait {"seconds": 0.05} -> r\nRETURN r', options={"timeout": 60})
        == 0.05
    )


@pytest.mark.parametrize("line", ["DISCOVER\n", "SET a = 1\n"])
def test_a_script_without_calls_can_be_timed_out(install, line):
    install.run("PLANES")
    install.host.seconds = 0.01
    install.fails(line * 10_000, "TIMEOUT")


def test_the_most_specific_price_is_charged_on_every_plane(install):
    install.configure('[prices]\n"tool:*" = 1\n"tool:kit.*" = 2\n"tool:kit.Echo" = 0')
    ann = Caller("ann", credits=3)
    install.run('USE kit.Echo\nUSE kit.Upper {"text": ""}\nUSE action:page {"who": 1}\nTRACE', ann)
    assert [line.endswith(" · metered") for line in install.output[1:]] == [False, True, True]
    with closing(sqlite3.connect(install.project.root / ".luma/meter.db")) as db:
        assert db.execute("select * from charges").fetchall() == [
            ("ann", "tool:action:page", 1, 1_000_000),
            ("ann", "tool:kit.Upper", 1, 2_000_000),
        ]


def test_the_meter_charges_first_and_exactly(install):
    install.configure('[prices]\n"tool:kit.*" = 0.1')
    ann = Caller("ann", credits=0.3)
    install.fails("USE kit.Missing", "TOOL_NOT_FOUND", caller=ann)
    install.fails("USE kit.Fail", "TOOL_FAILED", caller=ann)
    install.fails("USE kit.Echo\n" * 3, "BUDGET_EXCEEDED", "ann has 0 left", caller=ann)
    assert install.calls == 2
    install.run("USE kit.Echo", Caller("bob", credits=0.3))
    install.run("USE kit.Echo", Caller("ann", credits=0.4))


def test_meters_that_share_a_file_cannot_overdraw(tmp_path):
    ann = Caller("ann", credits=100)

    def spend(_):
        meter = StoredMeter(tmp_path)
        return sum(meter.charge(ann, "tool:a.b", 1) for _ in range(40))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(4))) == 100


def test_the_stored_format_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "meter.db")) as db:
        db.executescript((REPOSITORY / "tests/formats/meter-1.sql").read_text())
    meter = StoredMeter(tmp_path)
    assert meter.charge(Caller("reporting", credits=10), "tool:a-text.Slug", 1)
    assert meter.left("reporting", 10) == 6.5


def test_an_embedding_program_replaces_the_meter(install):
    charged = []

    async def meter(caller, target, price):
        charged.append((caller.name, target, price))
        return len(charged) < 2

    install.host = Host(install.project.root, meter=meter)
    install.configure('[prices]\n"tool:kit.Echo" = 2')
    script = 'USE action:page {"who": 1}\nUSE kit.Echo'
    install.fails(script, "BUDGET_EXCEEDED", caller=Caller("ann"))
    assert charged == [("ann", "tool:action:page", 0), ("ann", "tool:kit.Echo", 2)]
    assert install.calls == 0
    assert not (install.project.root / ".luma").exists()


def test_a_plan_calls_nothing(install):
    install.fails("USE kit.Echo", "USAGE", options={"plan": True})
    assert install.calls == 0
