"""Telling whether a file has changed since it was read."""

import os
import time
from contextvars import ContextVar

LOOKED_AT = ContextVar[set[object] | None]("looked_at", default=None)
"""Set while many modules are refreshed together, so that what they share is looked at once."""
_Stamp = tuple[int, int, int, int]


class Watched:
    """A file's content as it was read, or None if it could not be.

    Two writes within one tick of the file system's clock can leave the same `stat`, so the
    content itself is compared until the last write is more than a tick old.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._trusted, self.content = self._read()

    def changed(self) -> bool:
        if self._trusted is not None and self._trusted == self._stamp():
            return False
        trusted, content = self._read()
        if content != self.content:
            return True
        self._trusted = trusted
        return False

    def _stamp(self) -> _Stamp | None:
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino

    def _read(self) -> tuple[_Stamp | None, bytes | None]:
        now, stamp = time.time_ns(), self._stamp()
        if stamp is not None:
            tick = 50_000_000 if stamp[0] % 1_000_000_000 else 2_000_000_000
            stamp = stamp if now - stamp[0] > tick else None
        try:
            with open(self.path, "rb") as file:
                return stamp, file.read()
        except OSError:
            return None, None
