import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.gateway import gateway  # noqa: F401
from tests.support.project import Project, require_program

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("LUMA_TEST_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_live_endpoints(monkeypatch):
    """A developer's own endpoint, keys and collector are never reached by a test."""
    for name in list(os.environ):
        if name.startswith(("LUMA_BASE_URL", "LUMA_MODEL", "LUMA_API_KEY", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)


@pytest.fixture(scope="module")
def browser():
    chromium = require_program("chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With LUMA_TEST_NO_SKIP set, as in CI, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("LUMA_TEST_NO_SKIP"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
