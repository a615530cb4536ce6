import pytest

from tests.support.crashes import crash_and_finish
from tests.support.databases import Sqlite, postgres


@pytest.fixture(scope="module")
def server():
    with postgres() as running:
        yield running


@pytest.mark.parametrize("once", [False, True], ids=["idempotent", "exactly once"])
def test_sqlite(project, gateway, once):
    crash_and_finish(project, gateway, Sqlite(project.root / "data.db"), once=once, kills=4, seed=1)


@pytest.mark.parametrize("once", [False, True], ids=["idempotent", "exactly once"])
def test_postgres_settles_every_write_itself(project, gateway, server, once):
    _, settled = crash_and_finish(project, gateway, server.create(), once=once, kills=4, seed=2)
    assert settled == 0
