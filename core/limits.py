"""The limits that `--limit NAME=VALUE` changes, and how durations and sizes are spelt."""

from msgspec import Struct

from luma.core.codes import Code
from luma.core.errors import LumaError

SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
"""At run time a duration is a float of seconds."""
BYTES = {"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
"""At run time a size is an int of bytes."""
SLOT_BYTES = 8
"""What an array's element counts toward `value_bytes`."""


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    source_bytes: int = 10 * BYTES["MB"]
    nesting: int = 200
    call_depth: int = 1000
    reply_bytes: int = 16 * BYTES["MB"]
    file_bytes: int = 256 * BYTES["MB"]
    value_bytes: int = BYTES["GB"]
    query_rows: int = 1_000_000
    query_bytes: int = BYTES["GB"]
    request_seconds: float = 600.0

    def exceeded(self, name: str, what: str) -> LumaError:
        """The error for `what` having passed the limit called `name`."""
        return LumaError(
            Code.LIMIT_EXCEEDED,
            f"{what} passes the `{name}` limit of {getattr(self, name):,}",
            help=f"if that is intended, raise it with --limit {name}=VALUE",
        )

    def check_size(self, size: int, what: str) -> None:
        """Refuse, before making it, a value of `size` bytes that would be too large."""
        if size > self.value_bytes:
            raise self.exceeded("value_bytes", what)


DEFAULT_LIMITS = Limits()
