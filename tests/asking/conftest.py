from tests.support.asking import desk  # noqa: F401
