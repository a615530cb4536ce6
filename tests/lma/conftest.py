from tests.support.hosting import client, install  # noqa: F401
