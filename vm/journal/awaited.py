"""The recorded writes that a replay has yet to come to.

An edit can move a program's effects to other positions, where no record would stop them from being
repeated. So a new write is refused while one that should have come first is still awaited.

A position is `ordinal`, or `ordinal.element.` and then a position within that element or branch.
The effects within an `ask` follow its position and a colon.
"""

from collections.abc import Iterator

from luma.vm.journal.file import JournalFile
from luma.vm.journal.steps import MADE

_LAST = "~"
"""Sorts after every character of a position."""


class Awaited:
    def __init__(self, file: JournalFile, replaying: bool) -> None:
        self._file, self._left = file, 0
        if replaying:
            file.write(
                "create temp table awaited (position text primary key, request blob, label text)"
                " without rowid"
            )
            file.write(
                f"insert into awaited select position, request, label from steps where {MADE}"
            )
            self._left = file.read("select count(*) from awaited")[0][0]

    def _delete(self, condition: str, *values: str) -> None:
        if self._left:
            self._left -= self._file.write(
                f"delete from awaited where {condition}", values
            ).rowcount

    def met(self, position: str) -> None:
        self._delete("position = ?", position)

    def ended(self, ask: str) -> None:
        """An `ask` whose outcome is replayed does not go through its tool calls again."""
        self._delete("position >= ? and position < ?", f"{ask}:", f"{ask}:{_LAST}")

    def _between(self, low: str, high: str) -> str | None:
        sql = "select label from awaited where position >= ? and position < ? limit 1"
        found = self._file.read(sql, low, high) if self._left else ()
        return found[0][0] if found else None

    def beside(self, position: str) -> bool:
        """Whether a write is awaited in the same element of an outermost fan-out."""
        element = position.partition(":")[0].split(".", 2)[:-1]
        prefix = ".".join([*element, ""])
        return bool(element and self._between(prefix, prefix + _LAST))

    def passed_over(self, position: str) -> str | None:
        """A write that a faithful replay would have met before a new one at `position`."""
        ranges = _not_concurrent(position) if self._left else ()
        return next(filter(None, (self._between(*bounds) for bounds in ranges)), None)

    def like(self, request: bytes) -> str | None:
        """The same write, at whatever position."""
        if not self._left:
            return None
        self._file.write("create index if not exists awaited_by on awaited (request)")
        found = self._file.read("select label from awaited where request = ? limit 1", request)
        return found[0][0] if found else None


def _not_concurrent(position: str) -> Iterator[tuple[str, str]]:
    """For its fiber and each above it, all but the fan-out or the `ask` that is under way."""
    parts = position.partition(":")[0].split(".")
    for depth in range(0, len(parts), 2):
        fiber = ".".join([*parts[:depth], ""])
        under_way = fiber + parts[depth] + ("." if depth + 1 < len(parts) else ":")
        yield fiber, under_way
        yield under_way + _LAST, fiber + _LAST
