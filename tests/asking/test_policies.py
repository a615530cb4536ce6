import threading
import time

import pytest

from luma.vm import LumaError
from tests.support.asking import BAD, agent
from tests.support.gateway import calls, failure

DOWN, NO_KEY = failure(503, retry_after=0), failure(401)


def policy(strategy, more="", models="[A, B, C]", then='D().go("Pick").n', settings=""):
    declared = f'run_policy P {{ strategy: "{strategy}", models: {models}\n {more} }}\n'
    return declared + agent(f"run_policy: P, retry: 0\n{settings}") + then


CAUGHT = 'try { n = D().go("Pick").n; "{n}" } catch e { e.code }'
CANDIDATES = 'v = D().go("Pick")\n[v.n, map(agent.candidates(v), c => c.n)]'
EVERY = {
    **dict.fromkeys(["fallback", "round_robin", "race", "parallel", "vote", "combo"], ""),
    "fusion": "judge: C",
    "escalate": "accept: v => v.n > 0",
}


def test_fallback_stops_at_the_first_valid_answer(desk):
    desk.by_model(A=NO_KEY, B=2, C=3)
    assert (desk.run(policy("fallback")).value, desk.asked) == (2, "AB")


def test_round_robin_takes_turns_and_moves_on(desk):
    desk.by_model(A=1, B=BAD, C=3)
    source = policy(
        "round_robin", then='parallel over _ in range(4) concurrency 1 { D().go("x").n }'
    )
    assert (desk.run(source).value, desk.asked) == ([1, 3, 3, 1], "ABCCA")


def test_a_race_cancels_its_losers_and_counts_them(desk):
    all_sent = threading.Barrier(3, timeout=10)
    desk.by_model(
        A=lambda _: (all_sent.wait(), time.sleep(20)),
        B=lambda _: (all_sent.wait(), BAD)[1],
        C=lambda _: (all_sent.wait(), time.sleep(0.1), 3)[2],
    )
    events = []
    result = desk.run(policy("race"), hooks=events.append, timeout=10)
    assert (result.value, result.usage.calls, result.usage.cost) == (3, 3, None)
    assert {e.name: e.error for e in events if e.type == "llm"}["A"] == "cancelled"


def test_parallel_awaits_all_and_keeps_declared_order(desk):
    desk.by_model(A=BAD, B=lambda _: (time.sleep(0.1), 2)[1], C=3)
    assert desk.run(policy("parallel", then=CANDIDATES)).value == [2, [2, 3]]


def test_equal_answers_keep_their_own_candidates(desk):
    desk.by_model(A=1, B=lambda request: int(request.prompt))
    then = """
        all = parallel over i in range(5) { D().go("{i}") }
        parallel over v in all { agent.candidates(v)[1].n }
    """
    assert desk.run(policy("parallel", models="[A, B]", then=then)).value == list(range(5))


def test_a_value_that_no_ask_gave_has_no_candidates(desk):
    desk.fails("agent.candidates({n: 1})", "RUNTIME_ERROR", "not the answer")


def test_candidates_come_back_from_the_journal(desk):
    desk.by_model(A=1, B=2, C=3)
    desk.fails(policy("parallel", then='D().go("Pick")\nfail "stop"'), "FAILED", run_key="k")
    assert desk.run(policy("parallel", then=CANDIDATES), run_key="k").value == [1, [1, 2, 3]]
    assert len(desk.asked) == 3


def test_a_failed_policy_keeps_no_answer(desk):
    desk.by_model(A=1, B=2, C=3)
    desk.fails(policy("vote"), "POLICY_FAILED", "needs 2 votes", run_key="k")
    desk.by_model(A=4, B=4, C=3)
    assert desk.run(policy("vote"), run_key="k").value == 4


@pytest.mark.parametrize(
    ("more", "replies", "expected"),
    [
        ("", (1, 2, 2), "2"),
        ("", (DOWN, 2, 2), "2"),
        ("quorum: 3", (1, 2, 2), "POLICY_FAILED"),
        ("quorum: 1", (1, 2, BAD), "POLICY_FAILED"),
        ("", (1, DOWN, 3), "POLICY_FAILED"),
    ],
)
def test_vote(desk, more, replies, expected):
    desk.by_model(**dict(zip("ABC", replies, strict=True)))
    assert desk.run(policy("vote", more, then=CAUGHT)).value == expected


def test_a_vote_by_one_field(desk):
    desk.by_model(**{m: {"n": n, "why": m} for m, n in zip("ABC", (1, 2, 2), strict=True)})
    declared = 'run_policy P { strategy: "vote", models: [A, B, C], by: "n" }\n'
    source = "schema W { n: int, why: string }\n" + declared + agent("run_policy: P", "W")
    assert desk.run(source + 'D().go("x")').value == {"n": 2, "why": "B"}
    other = source.replace("run_policy: P", "").replace('by: "n"', 'by: "m"')
    with pytest.raises(LumaError, match="`m`"):
        desk.run(other + 'D({run_policy: P}).go("x")')
    assert len(desk.asked) == 3


def test_the_judge_sees_the_valid_answers_and_is_validated(desk, gateway):
    desk.by_model(A=1, B=BAD, C=3)
    source = policy("fusion", "judge: C", "[A, B]", CANDIDATES)
    assert desk.run(source).value == [3, [1]]
    assert gateway.requests[2].prompt.startswith("Pick") and "99" not in gateway.requests[2].prompt
    assert '{"n":1}' in gateway.requests[2].prompt
    desk.by_model(A=1, B=2, C=BAD)
    desk.fails(source, "POLICY_FAILED", "judge")


def test_combo_hands_on_the_last_valid_answer(desk, gateway):
    desk.by_model(A=1, B=BAD, C=3)
    assert desk.run(policy("combo")).value == 3
    assert ['{"n":1}' in request.prompt for request in gateway.requests] == [False, True, True]


def test_escalate_starts_with_the_cheapest(desk):
    desk.by_model(A=1, B=2, C=3)
    source = policy("escalate", "accept: v => v.n > 1", "[C, B, A]")
    assert (desk.run(source).value, desk.asked) == (2, "AB")


def test_escalate_never_gives_what_it_does_not_accept(desk):
    desk.by_model(A=1, B=2, C=3)
    desk.fails(policy("escalate", "accept: v => v.n > 5"), "POLICY_FAILED", "3 failed `accept`")


def test_escalate_stays_within_its_max_cost_for_each_ask(desk):
    desk.by_model(A=1, B=2, C=3)
    more, then = "accept: v => v.n > 2, max_cost: 0.0011", f"a = {CAUGHT}\nb = {CAUGHT}\n[a, b]"
    source = policy("escalate", more, then=then, settings="max_tokens: 20")
    assert (desk.run(source).value, desk.asked) == (["POLICY_FAILED"] * 2, "ABAB")


def test_policies_nest(desk):
    desk.by_model(A=1, B=2, C=3)
    inner = 'run_policy Both { strategy: "vote", models: [A, B] }\n'
    assert desk.run(inner + policy("fallback", models="[Both, C]")).value == 3


@pytest.mark.parametrize(("strategy", "more"), EVERY.items())
def test_an_outage_of_every_model_is_not_caught_but_a_bad_row_is(desk, strategy, more):
    desk.by_model(A=NO_KEY, B=DOWN, C=DOWN)
    error = desk.fails(policy(strategy, more, then=CAUGHT), "PROVIDER_UNAVAILABLE", "PROVIDER_AUTH")
    assert error.exit_status == 75
    desk.by_model(A=DOWN, B=BAD, C=BAD)
    assert desk.run(policy(strategy, more, then=CAUGHT)).value == "POLICY_FAILED"


@pytest.mark.parametrize(
    ("source", "replies"),
    [
        (policy("vote", then=CAUGHT), (1, DOWN, DOWN)),
        (policy("fusion", "judge: C", "[A, B]", CAUGHT), (1, 2, DOWN)),
        (policy("escalate", "accept: v => v.n > 2", then=CAUGHT), (1, 2, DOWN)),
    ],
    ids=["no quorum is possible", "the judge", "the last resort"],
)
def test_losing_a_model_that_it_cannot_do_without_is_an_outage(desk, source, replies):
    desk.by_model(**dict(zip("ABC", replies, strict=True)))
    desk.fails(source, "PROVIDER_UNAVAILABLE")


@pytest.mark.parametrize(("strategy", "more"), EVERY.items())
def test_no_policy_hides_a_spent_budget(desk, strategy, more):
    desk.by_model(A=BAD, B=BAD, C=BAD)
    desk.fails(policy(strategy, more, then=CAUGHT, settings="call_budget: 2"), "BUDGET_EXCEEDED")
    assert len(desk.asked) == 2


def test_models_at_once_refuse_write_tools(desk):
    desk.tools()
    writer = 'tools: [refund], tool_policy: "allow"'
    source = policy("race", then="").replace("run_policy: P, retry: 0", writer)
    desk.fails(source + 'D({run_policy: P}).go("x")', "CONFIG_INVALID", "refund")


def test_the_next_model_is_shown_a_write_that_was_made(desk):
    made = desk.tools()

    def refund_once(then):
        return lambda r: (
            then if r["messages"][-1]["role"] == "tool" else calls(("refund", {"order": 1}))
        )

    desk.by_model(A=refund_once(DOWN), B=refund_once(2))
    source = policy("fallback", settings='tools: [refund], tool_policy: "allow"')
    assert (desk.run(source).value, made()) == (2, [["refund", 1]])


def test_a_model_that_is_passed_over_is_reported_once(desk):
    desk.by_model(A=NO_KEY, B=2)
    then = 'parallel over _ in range(5) { D().go("x").n }'
    desk.project.write(
        "main.luma", desk.models + "schema N { n: int }\n" + policy("fallback", then=then)
    )
    outcome = desk.project.cli("lumavm", "run", "main.luma")
    assert outcome.value == [2] * 5 and outcome.err.count("got PROVIDER_AUTH from A") == 1
