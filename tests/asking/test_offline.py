"""Runs that ask no model: plans, replays and the language's own tests."""

import pytest

from tests.support.asking import agent

VOTE = 'run_policy P { strategy: "vote", models: [A, B, C] }\n'
REMEMBERS = 'memory: "persistent", memory_key: "k"'


@pytest.mark.parametrize("settings", ["", "run_policy: P", "cost_budget: 1, model: A", REMEMBERS])
def test_a_recording_replays_with_no_endpoint_and_no_variable(desk, gateway, settings):
    gateway.respond = lambda request: {"n": int(request.prompt)}
    source = VOTE + agent(settings) + 'd = D()\n[d.go("1").n, d.go("2").n]'
    tape = desk.project.root / "tape"
    assert desk.run(source, record=tape).value == [1, 2]
    desk.project.env, desk.models = {}, desk.models.replace(gateway.origin, gateway.origin + "/x")
    before = len(gateway.requests)
    assert desk.run(source, replay=tape).value == [1, 2] and len(gateway.requests) == before


@pytest.mark.parametrize(("strategy", "least", "most"), [("fallback", 1, 150), ("vote", 3, 150)])
def test_a_plan_counts_each_model_of_a_policy(desk, gateway, strategy, least, most):
    source = VOTE.replace("vote", strategy) + agent("run_policy: P, max_tokens: 50")
    [site] = desk.run(source + 'agent.candidates(D().go("Pick"))', plan=True).value["asks"]
    assert site["output_tokens"] == [least, most] and site["cost"][0] < site["cost"][1]
    assert site["prompts"][0][-1]["text"] == "Pick" and gateway.requests == gateway.gets == []


def test_a_plan_reads_persistent_memory_and_leaves_it_alone(desk, gateway):
    gateway.script({"n": 1})
    source = agent(REMEMBERS) + 'D().go("Pick")'
    desk.run(source)
    for _ in range(2):
        [prompt] = desk.run(source, plan=True).value["asks"][0]["prompts"]
        assert [turn["role"] for turn in prompt].count("user") == 2


def test_a_mocked_answer_is_validated_flagged_and_its_own_candidate(project):
    project.write(
        "main.luma",
        'schema N { n: int [0..9], where n > 1 @severity("warn") }\n'
        + agent(f"{REMEMBERS}, cost_budget: 1")
        + """
        test "mocked" {
          mock ask {n: 1}
          v = D().go("x")
          assert len(schema.findings(v)) == 1
          assert agent.candidates(v) == [{n: 1}]
          mock ask json.parse("{\\"n\\": 10}")
          code = try { D().go("x"); "valid" } catch e { e.code }
          assert code == "VALIDATION_FAILED"
        }
        """,
    )
    outcome = project.cli("lumac", "test", "main.luma")
    assert outcome.status == 0, outcome.out + outcome.err
    assert not (project.root / ".luma/memory.db").exists()
