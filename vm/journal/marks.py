"""Marks that say a write was made, in the moment before its step can say so.

A mark is one store into a mapped file. Any thread can make it at once, it survives a kill, and it
needs no room on a disk that has just filled. Losing one only leaves its write in doubt.
"""

import mmap
import os
import struct
from pathlib import Path

from luma.vm.store import storage_errors

_SLOT = struct.Struct("<q")
_SLOTS = 4096


class Marks:
    """A ring of step ids. No id is used again once it is marked, since such a step is kept."""

    def __init__(self, path: Path, keep: bool) -> None:
        with storage_errors(path):
            flags = os.O_RDWR | os.O_CREAT | (0 if keep else os.O_TRUNC)
            with open(os.open(path, flags, 0o600), "r+b") as file:
                file.write(bytes(_SLOTS * _SLOT.size - file.seek(0, os.SEEK_END)))
                file.flush()
                self._ring = mmap.mmap(file.fileno(), 0)

    def add(self, step: int) -> None:
        _SLOT.pack_into(self._ring, step % _SLOTS * _SLOT.size, step)

    def __contains__(self, step: int) -> bool:
        return bool(_SLOT.unpack_from(self._ring, step % _SLOTS * _SLOT.size)[0] == step)
