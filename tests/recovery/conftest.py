import pytest

from tests.support.world import World


@pytest.fixture
def world(project, gateway):
    return World(project, gateway)
