"""The edge of the project root. Every path that a program names passes through `locate`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.values import preview

_PRIVATE = re.compile(r"(\.env([._-].*)?|\.envrc|.*\.env|\.luma|\.git)[. ~]*", re.I | re.DOTALL)
_CHOICE = re.compile(r"([^{]*)\{([^{}]*,[^{}]*)\}(.*)", re.DOTALL)


class Boundary:
    def __init__(self, root: Path, state_dir: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self._state_dir = Path(os.path.realpath(state_dir))

    def locate(self, path: str) -> Path:
        """Where `path` really is, with links followed; PATH_DENIED if that is out of bounds."""
        if "\0" in path:
            raise LumaError(Code.IO_ERROR, f"the path {preview(path)} has a NUL in it")
        real = Path(os.path.realpath(self.root / path))
        # At a loop of links, realpath stops following them and only tidies what is left.
        if not real.is_relative_to(self.root) or os.path.realpath(real) != str(real):
            raise LumaError(
                Code.PATH_DENIED,
                f"{preview(path, 200)} leads outside the project root",
                help="move the file under the root, or choose another root with --root",
            )
        named = () if os.path.isabs(path) else Path(path).parts
        parts = (*named, *real.relative_to(self.root).parts)
        if any(map(_PRIVATE.fullmatch, parts)) or self._is_dotenv(real):
            raise LumaError(
                Code.PATH_DENIED,
                f"{preview(path, 200)} is off limits, as are all .env files, .luma/ and .git/",
                help='read a variable with getEnv("NAME")',
            )
        if real.is_relative_to(self._state_dir) and self._state_dir.is_relative_to(self.root):
            raise LumaError(
                Code.PATH_DENIED,
                f"{preview(path, 200)} is in the state folder, which is off limits",
                help="give --state-dir a folder of its own",
            )
        return real

    def _is_dotenv(self, real: Path) -> bool:
        """Whether this is the root's `.env` under another name."""
        with suppress(OSError):
            return real.samefile(self.root / ".env")
        return False

    def list_files(self, folder: str, pattern: str) -> list[str]:
        """The files under `folder` that match, as paths from the root, in natural order."""
        from natsort import natsort_keygen, ns

        steps = [step for step in pattern.split("/") if step not in ("", ".")]
        if pattern.startswith("/") or ".." in steps:
            raise LumaError(
                Code.PATH_DENIED,
                f"the pattern {preview(pattern)} leads outside its folder",
                help="name the folder in the first argument",
            )
        start = self.locate(folder).relative_to(self.root)
        if steps[-1:] == ["**"]:
            steps.append("*")
        natural = natsort_keygen(alg=ns.IGNORECASE)
        found = sorted(
            set(self._matching(start, steps or ["*"])),
            key=lambda path: ([*map(natural, (*path.parent.parts, path.stem, path.suffix))], path),
        )
        return [_as_text(path) for path in found]

    def _matching(self, folder: Path, steps: list[str]) -> Iterator[Path]:
        step, *rest = steps
        if step == "**":
            yield from self._matching(folder, rest)
        with os.scandir(self.root / folder) as listing:
            entries = [entry for entry in listing if _fits(entry.name, step)]
        for entry in entries:
            path = folder / entry.name
            try:
                self.locate(str(path))
            except LumaError:
                continue
            if step == "**":
                if entry.is_dir(follow_symlinks=False):
                    yield from self._matching(path, steps)
            elif rest and os.path.isdir(entry):
                yield from self._matching(path, rest)
            elif not rest and os.path.isfile(entry):
                yield path


def _fits(name: str, step: str) -> bool:
    if name.startswith(".") and not step.startswith("."):
        return False
    choice = _CHOICE.fullmatch(step)
    steps = [choice[1] + one + choice[3] for one in choice[2].split(",")] if choice else [step]
    return any(fnmatchcase(name.lower(), one.lower()) for one in steps)


def _as_text(path: Path) -> str:
    text = path.as_posix()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise LumaError(
            Code.IO_ERROR, f"the name of {text!a} is not UTF-8", help="rename the file"
        ) from None
    return text
