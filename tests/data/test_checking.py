from tests.support.statements import ADD, ALL, HEAD, declare, only


def check(project, source):
    project.write("main.luma", HEAD + source)
    return project.cli("lumac", "check", "--db", "main.luma")


def test_statements_are_checked_by_the_database_and_not_run(project, db):
    sound = ALL + ADD + declare("command wipe()", "delete from t")
    sound += declare(
        "query some(ids: int[], n: int) -> Row[]", "select * from t where id in (:ids) limit :n"
    )
    wrong = declare("query typo() -> Row[]", "select id, bdy from t")
    wrong += declare("query short() -> Row[]", "select id from t")
    wrong += declare("query sneaky() -> int[]", "delete from t returning id")
    wrong += declare("command lost(id: int)", "delete from nowhere where id = :id")
    outcome = check(project, sound + wrong)
    outcome.fails("SQL_INVALID", 3, "bdy", "`body`", "cannot write", "nowhere", "main.luma:7")
    assert outcome.err.count("error[") == 4
    assert db.sql("select count(*) from t") == [(3,)]


@only("duckdb", "postgresql")
def test_a_column_of_another_type_is_found(project, db):
    source = declare("query q() -> Row[]", "select body as id, body from t")
    check(project, source).fails("SQL_INVALID", 3, "`id`", "text")


@only("sqlite")
def test_a_sound_program_passes_and_a_missing_file_is_not_made(project, db):
    assert check(project, ALL + ADD).status == 0
    project.env["DB"] = "sqlite:///dta.db"
    check(project, ADD).fails("DATA_ERROR", 1, "dta.db")
    assert not (project.root / "dta.db").exists()
