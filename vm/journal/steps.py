"""What each read and write gave, by position, for `--resume`."""

from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import Struct

from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.spool import Spool
from luma.core.values import encode
from luma.vm.journal.file import JournalFile

State = Literal["intent", "done", "spooled", "skipped", "failed"]
_COLUMNS = "rowid, position, request, once, label, detail, state, token, value"
_MADE = "once and state != 'failed'"
_CHUNK_LINES = 500


class Step(Struct):
    """`once` marks a write that must not repeat. An intent's `value` is its result to come."""

    id: int
    position: str
    request: bytes
    once: bool
    label: str
    detail: str = ""
    state: State = "intent"
    token: str | None = None
    value: bytes | None = None


class Steps:
    def __init__(self, file: JournalFile) -> None:
        self._file = file

    def _select(self, condition: str, *values: Any) -> list[Step]:
        rows = self._file.read(f"select {_COLUMNS} from steps where {condition}", *values)
        return [Step(*row) for row in rows]

    def any(self) -> bool:
        return bool(self._select("true limit 1"))

    def first_write(self) -> Step | None:
        """A write that must not repeat and that was made, or may have been."""
        return next(iter(self._select(f"{_MADE} limit 1")), None)

    def in_doubt(self) -> list[Step]:
        return self._select("state = 'intent'")

    def index(self) -> None:
        self._file.write("create index if not exists steps_at on steps (position)")

    def at(self, position: str) -> Step | None:
        return next(iter(self._select("position = ?", position)), None)

    def clear(self) -> None:
        self._file.write("delete from steps")
        self._file.write("delete from chunks")

    def save(self, step: Step) -> None:
        fields = msgspec.structs.astuple(step)[1:]
        sql = f"insert or replace into steps ({_COLUMNS}) values (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        step.id = self._file.write(sql, (step.id or None, *fields))

    def drop(self, step: Step) -> None:
        self._file.write("delete from steps where rowid = ?", (step.id,))
        self._file.write("delete from chunks where step = ?", (step.id,))
        step.id = 0

    def finish(self, step: Step, stored: Any) -> None:
        if not isinstance(stored, Spool):
            step.state, step.value = "done", encode(stored)
            self.save(step)
            return
        step.state, lines = "spooled", stored.lines()
        self.save(step)
        while chunk := list(islice(lines, _CHUNK_LINES)):
            row = step.id, len(chunk), b"\n".join(chunk) + b"\n"
            self._file.write("insert into chunks values (?, ?, ?)", row)

    def fail(self, step: Step, told: list[Any]) -> None:
        """`told` is the error's code, message, help and notes."""
        step.state, step.value = "failed", encode(told)
        self.save(step)

    def outcome(self, step: Step) -> Any:
        """What the step stored, or raise what it raised."""
        if step.state == "spooled":
            spool = Spool()
            sql = "select lines, count from chunks where step = ? order by rowid"
            for lines, count in self._file.read(sql, step.id):
                spool.append_lines(lines, count)
            return spool
        stored = msgspec.json.decode(step.value or b"null")
        if step.state == "failed":
            code, message, help, notes = stored
            raise LumaError(Code(code), message, help=help, notes=notes)
        return stored

    def forget_failures(self, positions: list[str]) -> None:
        """The failures that ended a run are tried again; only those that it survived replay."""
        listed = "position in (select j.value from json_each(?) j)"
        sql = f"delete from steps where state = 'failed' and {listed}"
        self._file.write(sql, (encode(positions).decode(),))

    # An edit can move a program's effects to other positions, where no record would stop them.

    def expect_writes(self) -> None:
        self._file.write("create temp table expected (position text primary key, label text)")
        self._file.write(f"insert into expected select position, label from steps where {_MADE}")

    def met(self, step: Step) -> None:
        self._file.write("delete from expected where position = ?", (step.position,))

    def passed_over(self, position: str) -> str | None:
        """A recorded write that a faithful replay would have met before a new one at `position`.

        Only writes of other branches of the same fan-out can still be waiting.
        """
        outer = position.partition(":")[0]
        own, group = outer[: outer.rfind(".") + 1], outer.partition(".")[0] + "."
        for low, high in ((own, own + "~"), ("", group), (group + "~", "~")):
            sql = "select label from expected where position >= ? and position < ? limit 1"
            if found := self._file.read(sql, low, high).fetchone():
                return str(found[0])
        return None
