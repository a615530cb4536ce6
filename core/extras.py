"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from luma.core.codes import Code
from luma.core.errors import LumaError


def install_command(extra: str) -> str:
    """The command that adds `extra`, from wherever this copy of Luma was installed."""
    import json
    import shlex
    from importlib.metadata import distributions

    for distribution in distributions(name="luma-lang"):
        if text := distribution.read_text("direct_url.json"):
            origin = json.loads(text)
            prefix = "git+" if "vcs_info" in origin else ""
            return f"pip install {shlex.quote(f'luma-lang[{extra}] @ ' + prefix + origin['url'])}"
    return f"pip install '.[{extra}]' in Luma's checkout"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an extra: `with needs_extra("duckdb", "a DuckDB datasource"):`."""
    try:
        yield
    except ImportError as error:
        raise LumaError(
            Code.CAPABILITY_MISSING,
            f"{purpose} needs Luma's `{extra}` extra ({error})",
            help=f"run {install_command(extra)}",
            fatal=True,
        ) from error
