import pytest

from tests.support.project import require_program
from tests.support.statements import ADD, ALL, declare

DRIVERS = {
    "driver.py": """
        import sqlite3

        db = sqlite3.connect(":memory:")
        db.row_factory = sqlite3.Row
        db.execute("create table t (id integer primary key, body text)")

        def query(sql, params):
            return db.execute(sql, params)

        def command(sql, params):
            rows = params if isinstance(params, list) else [params]
            with db:
                return db.executemany(sql, rows).rowcount
    """,
    "driver.mjs": """
        const rows = new Map();
        export const query = async (sql, params) => [...rows.values()].sort((a, b) => a.id - b.id);
        export function command(sql, params) {
          const given = [params].flat();
          if (!sql.includes(":id") || given.some(({ id }) => rows.has(id))) throw Error("UNIQUE");
          given.forEach((row) => rows.set(row.id, row));
          return { affected: given.length };
        }
    """,
}


def head(project, name, code):
    project.write(name, code)
    return f'datasource Db {{ module: "./{name}" }}\nschema Row {{ id: int, body: string }}\n'


@pytest.mark.parametrize("name", DRIVERS)
def test_a_module_serves_queries_and_commands(project, name):
    if name.endswith("js"):
        require_program("node")
    source = head(project, name, DRIVERS[name]) + ALL + ADD
    source += """
        both = command add([{id: 0}, {id: 1}])
        each = parallel over id in range(1, 40) { command add({id}); "ok" } catch e { e.code }
        [both.affected, each[0], each[1], parallel over r in query all() { r.id }]
    """
    assert project.run(source).value == [2, "DATA_ERROR", "ok", list(range(40))]


def test_python_values_are_read_as_their_declared_types(project):
    code = """
        import datetime, decimal

        async def query(sql, params):
            yield {"id": decimal.Decimal(1), "body": datetime.date(2026, 1, 2)}
            yield {"id": 2}
    """
    source = head(project, "driver.py", code) + ALL
    source += "parallel over r in query all() { r.body } catch e { e.code }"
    assert project.run(source).value == ["2026-01-02", "VALIDATION_FAILED"]


@pytest.mark.parametrize(
    ("code", "error", "cause"),
    [
        ("def qury(sql, params): ...", "TOOL_NOT_FOUND", "`query`"),
        ("def query(sql, params): return [(1, 'a')]", "DATA_ERROR", "not an object"),
        ("def query(sql, params): raise KeyError('boom')", "DATA_ERROR", "boom"),
        ("def query(sql, params): raise ConnectionError('down')", "DATA_UNAVAILABLE", "down"),
        ("def query(sql, params):\n  while 1: yield {'id': 1, 'body': ''}", "LIMIT_EXCEEDED", "50"),
    ],
)
def test_a_drivers_mistakes_are_named(project, code, error, cause):
    source = head(project, "driver.py", code) + declare("query q() -> Row[]", "all", "max_rows: 50")
    project.fails(source + "query q()", error, cause)


def test_a_write_with_no_answer_is_in_doubt(project):
    code = "import asyncio\nasync def command(sql, params): await asyncio.sleep(60)"
    source = head(project, "driver.py", code)
    project.fails(
        source + declare("command c()", "go", "timeout: 50ms") + "command c()", "WRITE_IN_DOUBT"
    )
    again = declare("command c()", "go", "timeout: 50ms, idempotent: true")
    project.fails(source + again + "command c()", "TIMEOUT")
