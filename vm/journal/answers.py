"""Model answers, kept by request and handed out once each, so that a rerun does not pay twice."""

from collections.abc import Iterator
from typing import Any

import msgspec

from luma.vm.journal.file import JournalFile

Row = tuple[bytes, str, bytes]
"""A request's digest, the position that asked it, and the answer as JSON."""


class Answers:
    """Each row carries the number of the last run that bought or used it.

    A replay must give each position the answer that it had, since recorded writes came from it. So
    an answer from run `pinned_from` on goes only to its own position; an older one goes to whoever
    next makes its request.
    """

    def __init__(self, file: JournalFile, run: int, pinned_from: int, by_position: bool) -> None:
        self._file, self._run = file, run
        self._pinned_from, self._by_position = pinned_from, by_position
        self.held: int = file.read("select count(*) from answers").fetchone()[0]
        """How many an earlier run left that this one has not taken."""
        if self.held:
            file.write("create index if not exists answers_at on answers (request, position)")
            file.write("create index if not exists answers_by on answers (request, run)")

    def add(self, row: Row) -> None:
        self._file.write("insert into answers values (?1, ?2, ?4, ?3)", (*row, self._run))

    def take(self, request: bytes, position: str) -> Iterator[Any]:
        """The stored answers to `request`, likeliest first. Each that is given is used up."""
        select = "select rowid, value from answers indexed by {} where request = ? and run < ? "
        queries: list[tuple[Any, ...]] = [
            (select.format("answers_at") + "and position = ?", request, self._run, position),
            (select.format("answers_by") + "order by run, rowid", request, self._pinned_from),
        ]
        for sql, *values in queries if self._by_position else queries[1:]:
            while found := self._file.read(sql + " limit 1", *values).fetchone():
                claim = "update answers set run = ?, position = ? where rowid = ?"
                self._file.write(claim, (self._run, position, found[0]))
                self.held -= 1
                yield msgspec.json.decode(found[1])
