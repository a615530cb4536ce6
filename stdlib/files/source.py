"""A file that a program reads, whole or line by line."""

import codecs
import errno
import stat
from collections.abc import Iterator
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import TextIO

from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.limits import Limits
from luma.core.values import preview

_CHUNK = 1 << 16
_BINARY = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), 'save the sheet as "CSV UTF-8"'),
    **dict.fromkeys((".gz", ".zip"), "unpack it first"),
    ".parquet": "query it through a DuckDB datasource",
    ".pdf": "give it to a model with io.pdf",
}
"""Advice for files that no encoding would make readable."""


class SourceFile:
    """`name` is the path as the program wrote it. The caller words any OSError."""

    def __init__(self, name: str, path: Path, limits: Limits, encoding: str | None = None) -> None:
        self.name, self.path, self.limits = name, path, limits
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise OSError(errno.EINVAL, f"it is {kind}")
        self._size, self._encoding = status.st_size, encoding or "UTF-8"

    def error(self, line: int | None, cause: str, help: str = "") -> LumaError:
        where = f"{self.name} line {line}" if line else self.name
        return LumaError(Code.IO_ERROR, f"{where}: {cause}", help=help)

    def check_size(self) -> None:
        """Refuse a file that is too large to hold."""
        if self._size > self.limits.file_bytes:
            raise self.limits.exceeded("file_bytes", f"{self.name}, at {self._size:,} bytes,")

    def data(self) -> bytes:
        self.check_size()
        return self.path.read_bytes()

    def text(self) -> str:
        self.check_size()
        return "".join(self._chunks())

    def lines(self) -> Iterator[str]:
        """Each line with its end, which may be LF, CRLF or CR."""
        return chain.from_iterable(StringIO(chunk, newline="") for chunk in self._chunks())

    def _open(self, errors: str) -> TextIO:
        try:
            codec = codecs.lookup(self._encoding).name
            codec = "utf-8-sig" if codec == "utf-8" else codec
            return self.path.open(encoding=codec, errors=errors, newline="")
        except (LookupError, ValueError):
            raise self.error(
                None,
                f"{preview(self._encoding)} is not an encoding",
                help='the usual ones are "utf-8", "cp1252", "latin-1" and "utf-16"',
            ) from None

    def _chunks(self) -> Iterator[str]:
        longest = self.limits.file_bytes
        with self._open("strict") as file:
            try:
                while chunk := file.read(_CHUNK):
                    rest = file.readline(longest + 1)
                    if len(rest) > longest:
                        raise self.limits.exceeded("file_bytes", f"a line of {self.name}")
                    yield chunk + rest
            except UnicodeError:
                raise self._not_text() from None

    def _not_text(self) -> LumaError:
        if advice := _BINARY.get(suffix := self.path.suffix.lower()):
            return self.error(None, f"a {suffix} file is not text", advice)
        return self.error(
            self._undecodable_line(),
            f"the text is not {self._encoding}",
            help='name its encoding: {encoding: "cp1252"} for what Excel saves as CSV on'
            ' Western Windows, {encoding: "utf-16"} for "Unicode text" and PowerShell',
        )

    def _undecodable_line(self) -> int | None:
        with self._open("replace") as file:
            try:
                return next((n for n, line in enumerate(file, 1) if "\ufffd" in line), None)
            except UnicodeError:
                return None
