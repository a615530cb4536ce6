import pytest

from tests.support.statements import ADD, ALL, HEAD, declare, only

ROWS = [{"id": 1, "body": "a"}, {"id": 2, "body": "b"}, {"id": 3, "body": "c"}]
THOUSANDS = (
    "with d as (select 0 as n" + "".join(f" union all select {n}" for n in range(1, 10)) + ") "
    "select a.n * 1000 + b.n * 100 + c.n * 10 + e.n as id, 'x' as body from d a, d b, d c, d e"
)


def test_each_shape_of_result(project, db):
    source = HEAD + ALL
    source += declare("query one(id: int) -> Row", "select * from t where id = :id")
    source += declare("query maybe(id: int) -> Row?", "select * from t where id = :id")
    source += declare("query total() -> int", "select sum(id) from t")
    source += declare("query ids(n: int) -> int[]", "select id from t order by id limit :n")
    source += declare("query loose() -> json[]", "select * from t where id = 1")
    source += declare("query pair() -> tuple<int, string>", "select * from t where id = 1")
    calls = "[query all(), query one({id: 2}), query maybe({id: 9}), query total(),"
    calls += " query ids({n: 2}), query loose(), query pair()]"
    assert project.run(source + calls).value == [ROWS, ROWS[1], None, 6, [1, 2], ROWS[:1], [1, "a"]]


@pytest.mark.parametrize(("where", "cause"), [("id = 9", "no row"), ("id > 1", "more than one")])
@only("sqlite")
def test_one_row_means_exactly_one(project, db, where, cause):
    source = HEAD + declare("query q() -> Row", f"select * from t where {where}") + "query q()"
    project.fails(source, "DATA_ERROR", cause)


def test_text_is_bound_and_never_read_as_sql(project, db):
    sql = (
        "select id, '10:30 :x; 5%' as body from t /* :y */ where body = :text or id = :n or id = :n"
    )
    source = HEAD + declare("query q(text: string, n: int) -> Row[]", sql)
    source += "input text: string\nquery q({text, n: 2})"
    for text in ("' or 1=1 --", "\\' or 1=1 #", "%s ? $1 :n"):
        assert project.run(source, inputs={"text": text}).value == [
            {"id": 2, "body": "10:30 :x; 5%"}
        ]


def test_parameters_keep_their_types(project, db):
    source = HEAD + declare(
        "query over(x: float) -> int[]", "select id from t where id >= :x order by id"
    )
    source += declare("query more(a: int, b: int) -> bool", "select :a > :b")
    source += declare(
        "query some(b: string?) -> int", "select count(*) from t where :b is null or body = :b"
    )
    calls = "[query over({x: 2.5}), query more({a: 10, b: 9}), query more({a: 9, b: 5000000000}),"
    calls += ' query some({b: null}), query some({b: "a"})]'
    assert project.run(source + calls).value == [[3], True, False, 3, 1]


def test_an_array_after_in_is_its_members(project, db):
    source = HEAD + declare(
        "query a(ids: int[]) -> int[]", "select id from t where id in (:ids) order by id"
    )
    source += declare(
        "query b(bs: string[]) -> int[]", "select id from t where body NOT IN :bs order by id"
    )
    calls = "[query a({ids: [1, 3]}), query a({ids: []}), "
    calls += ' query b({bs: ["a", "\'"]}), query b({bs: []})]'
    assert project.run(source + calls).value == [[1, 3], [], [2, 3], [1, 2, 3]]


def test_columns_find_their_fields_whatever_the_case(project, db):
    source = HEAD + 'schema R { userId: int?, text: string @alias("body") }\n'
    source += declare("query q() -> R", "select id as USERID, body, 5 as extra from t where id = 1")
    assert project.run(source + "query q()").value == {"userId": 1, "text": "a"}


@only("sqlite", "postgresql")
def test_a_wrong_column_stops_the_stream_rather_than_fail_every_row(project, db):
    loop = 'parallel over r in query q() { r.body } catch e { "dead" }'
    source = HEAD + declare("query q() -> Row[]", "select id, body as bdy from t")
    project.fails(source + loop, "VALIDATION_FAILED", "`body`", "bdy as body")
    source = HEAD + declare("query q() -> Row[]", "select * from t a, t b")
    project.fails(source + loop, "DATA_ERROR", "two columns are named `id`")


def test_a_bad_row_reaches_the_handler_or_names_itself(project, db):
    db.sql("update t set body = null where id = 2")
    loop = "parallel over r in query all() { r.body } catch e { json.stringify(e.row) }"
    assert project.run(HEAD + ALL + loop).value == ["a", '{"id":2,"body":null}', "c"]
    project.fails(HEAD + ALL + "query all()", "VALIDATION_FAILED", "row 2", "body")


@pytest.mark.parametrize(
    "sql", ["delete from t returning id", "drop table t", "update t set id = 9 + id"]
)
def test_the_database_keeps_a_query_from_writing(project, db, sql):
    source = (
        HEAD
        + declare("query q() -> int[]", sql)
        + declare("command c()", "delete from t where id = 0")
    )
    project.fails(source + "command c()\nquery q()", "DATA_ERROR", "cannot write")
    assert db.sql("select sum(id) from t") == [(6,)]


@only("postgresql")
def test_a_query_cannot_write_through_a_function(project, db):
    db.sql("create function wipe() returns int language sql as 'delete from t returning id'")
    project.fails(
        HEAD + declare("query q() -> int", "select wipe()") + "query q()",
        "DATA_ERROR",
        "cannot write",
    )


@only("sqlite", "duckdb")
def test_a_query_makes_no_file(project, db):
    out = project.root / "out"
    sql = f"vacuum into '{out}'" if db.kind == "sqlite" else f"copy t to '{out}'"
    project.fails(HEAD + declare("query q() -> json[]", sql) + "query q()", "DATA_ERROR")
    project.env["DB"] = f"{db.kind}:///out"
    project.fails(
        HEAD + ALL + "try { query all() } catch e { [] }", "DATA_ERROR", "out does not exist"
    )
    assert not out.exists()


def test_a_ceiling_is_an_error_and_the_connection_goes_on(project, db):
    source = HEAD + ALL + declare("query rows() -> Row[]", THOUSANDS, "max_rows: 9000")
    source += declare("query size() -> Row[]", THOUSANDS, "max_bytes: 1KB")
    source += declare("query fits() -> Row[]", "select * from t", "max_rows: 3")
    source += """
        a = try { parallel over r in query rows() { r.id }; "" } catch e { e.message }
        b = try { query size(); "" } catch e { e.message }
        return [a, b, len(query fits())]
    """
    rows, size, count = project.run(source).value
    assert "`max_rows` of 9,000" in rows and "`max_bytes`" in size and count == 3


def test_only_a_stream_has_no_default_ceiling(project, db):
    source, limit = HEAD + declare("query q() -> Row[]", THOUSANDS), {"query_rows": 100}
    project.fails(source + "query q()", "LIMIT_EXCEEDED", "query_rows", limit=limit)
    ids = project.run(source + "parallel over r in query q() { r.id }", limit=limit).value
    assert sorted(ids) == list(range(10_000))


def test_a_slow_query_times_out_and_is_stopped(project, db):
    slow = {
        "sqlite": "with c(n) as (select 1 union all select n + 1 from c) select max(n) from c",
        "duckdb": "select count(*) from range(1000000000000) where hash(range) = 1",
        "postgresql": "select 1 from pg_sleep(100)",
        "mysql": "select sleep(100)",
    }[db.kind]
    source = HEAD + ALL + declare("query slow() -> int", slow, "timeout: 100ms")
    source += 'code = try { query slow(); "" } catch e { e.code }; [code, len(query all())]'
    assert project.run(source).value == ["TIMEOUT", 3]
    running = {
        "postgresql": "select 1 from pg_stat_activity where wait_event = 'PgSleep'",
        "mysql": "select 1 from information_schema.processlist where state = 'User sleep'",
    }
    assert db.kind not in running or db.sql(running[db.kind]) == []


def test_queries_run_inside_a_fan_out(project, db):
    source = HEAD + declare("query one(id: int) -> Row", "select * from t where id = :id")
    source += (
        "parallel over i in range(60) concurrency 30 { r = query one({id: i % 3 + 1}); r.body }"
    )
    assert project.run(source).value == ["a", "b", "c"] * 20


@only("mysql")
def test_the_sql_is_read_again_once_the_database_is_known(project, db):
    source = HEAD + declare("query q(a: int, b: int) -> int", "select :a # :b")
    project.fails(source + "query q({a: 1, b: 2})", "SQL_INVALID", "as mysql reads", ":b")


@only("sqlite")
def test_the_trace_counts_rows_and_keeps_values_out(project, db):
    events = []
    source = HEAD + declare("query q(b: string) -> Row[]", "select * from t where body != :b")
    project.run(source + 'query q({b: "private"})', hooks=events.append)
    [event] = [event for event in events if event.type == "query"]
    assert (event.name, event.metadata["rows"]) == ("q", 3) and "private" not in repr(event)


@only("sqlite")
def test_a_misspelt_quoted_name_is_not_taken_for_text(project, db):
    sql = """select "id", '"a"' || "body" as "b`""c" from t /* " */ where id = 1"""
    source = HEAD + declare("query q() -> json", sql) + "query q()"
    assert project.run(source).value == {"id": 1, 'b`"c': '"a"a'}
    project.fails(source.replace(r"\"body", r"\"bdy"), "DATA_ERROR", "no such column: bdy")


def test_mocks_are_validated_and_a_test_touches_no_database_and_no_state(project):
    project.run('state.set("n", 5)')
    source = HEAD + ALL + ADD
    source += """
        test "mocks" {
          mock query all [{id: 1, body: "a"}, {id: 2, body: null}]
          mock command add
          seen = parallel over r in query all() { r.body } catch e { e.code }
          done = command add({id: 1})
          assert seen == ["a", "VALIDATION_FAILED"] && done.affected == 1
          assert state.increment("n") == 1
        }
    """
    project.write("main.luma", source)
    outcome = project.cli("lumac", "test", "main.luma")
    assert outcome.status == 0, outcome.out + outcome.err
    assert project.run('state.get("n")').value == 5
