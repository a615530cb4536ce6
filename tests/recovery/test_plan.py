import pytest

from tests.support.databases import Sqlite
from tests.support.gateway import failure

HEAD = """
schema Row { id: int, body: string }
schema Note { text: string, urgent: bool, ids: int[] }
datasource Db { url: "sqlite:///data.db" }
query rows() -> Row[] { datasource: Db, sql: "select * from t" }
query one(body: string) -> Row { datasource: Db, sql: "select * from t where body = :body" }
command add(body: string) { datasource: Db, sql: "insert into t (body) values (:body)" }
tool paid() -> int { side_effects: "read", credential: "UNSET_TOKEN" }
"""


@pytest.fixture
def plan(project, gateway):
    database = Sqlite(project.root / "data.db")
    database.sql(
        "create table t (id integer primary key, body text)",
        "insert into t (body) values ('a'), ('b'), ('c')",
    )
    project.env |= gateway.env
    head = (
        HEAD + gateway.model("Default", "openai-compatible", "price: {input: 1, output: 2}") + "\n"
    )

    def planned(source, **options):
        before = len(gateway.requests)
        value = project.run(head + source, plan=True, **options).value
        assert len(gateway.requests) == before and database.sql("select count(*) from t") == [(3,)]
        return value

    planned.head = head
    return planned


def asks(plan):
    return [(site["calls"], site["unknown"]) for site in plan["asks"]]


@pytest.mark.parametrize("loop", ["parallel over", "for"])
def test_it_counts_rows_prompts_and_cost_and_skips_every_write(plan, project, loop):
    report = plan(f"""
        {loop} r in query rows() {{ n = ask "On {{r.body}}" -> Note; command add({{body: n.text}}) }}
        io.writeText("out.txt", "x"); state.increment("n"); tool paid()
        http.post("http://127.0.0.1:1/", {{json: 1}}).status
    """)
    assert [site["rows"] for site in report["reads"]] == [3] and asks(report) == [(3, [])]
    assert [prompt[-1]["text"] for prompt in report["asks"][0]["prompts"]] == [
        "On a",
        "On b",
        "On c",
    ]
    assert [site["kind"] for site in report["skipped"]] == [
        "command",
        "file",
        "state",
        "tool",
        "http",
    ]
    total = report["total"]
    assert total["complete"] and total["cost"] == pytest.approx(
        [
            (i + 2 * o) / 1e6
            for i, o in zip(total["input_tokens"], total["output_tokens"], strict=True)
        ]
    )
    assert sorted(path.name for path in project.root.iterdir()) == ["data.db", "main.luma"]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ('ask "Again" -> string', (1, [])),
        ('ask "Shorten {n.text}" -> string', (1, ["request"])),
        ("again(n.text)", (1, ["request"])),
        ('if n.urgent { again("x") }', (0, ["count"])),
        ('if !n.urgent { return "" }\nagain("x")', (0, ["count"])),
        ('parallel over id in n.ids { ask "Each" -> string }', (1, ["count"])),
        ('for i in range(2) { again("x"); if n.urgent { break } }', (2, ["count"])),
    ],
)
def test_what_depends_on_an_answer_is_marked(plan, then, expected):
    again = "fn again(text: string) -> string { ask text -> string }\n" * ("again(" in then)
    report = plan(again + 'n = ask "Note" -> Note\nprint(n)\n' + then)
    assert asks(report) == [(1, []), expected] and report["total"]["complete"] == (not expected[1])


@pytest.mark.parametrize(
    "rest", ["query one({body: n.text})", "n.ids[5]", 'while !n.urgent { n = ask "More" -> Note }']
)
def test_it_ends_where_it_needs_a_real_answer(plan, rest):
    report = plan('n = ask "Note" -> Note\n' + rest)
    assert list(report["stopped_at"].values()) == [1] and not report["total"]["complete"]


def test_it_counts_the_answers_already_held(plan, project, gateway):
    source = "parallel over r in query rows() concurrency 1 { ask r.body -> string }"
    gateway.script("1", "2", failure(429, "no credit", "insufficient_quota"))
    project.fails(plan.head + source, "PROVIDER_QUOTA", run_key="k")
    total = plan(source, run_key="k")["total"]
    assert (total["held"], total["calls"]) == (2, 1)
