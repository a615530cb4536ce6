r"""Regular expressions in RE2's syntax. A match takes linear time, so there is no look-around and
no back-reference. `\d`, `\w` and `\b` are ASCII; `\pL` is any letter. Flags go in the pattern, as
in `(?i)`. Write patterns as raw strings."""

import re
from collections.abc import Iterator
from typing import Any

from luma.core.host import Host
from luma.core.limits import SLOT_BYTES
from luma.core.patterns import InvalidPattern, compile_pattern
from luma.core.values import preview
from luma.stdlib.arguments import refuse
from luma.stdlib.registry import function

_REFERENCE = re.compile(r"(\$\$|\\\\|[$\\][0-9]{1,2}|(?:\$|\\g)<\w{1,99}>)", re.ASCII)
_SPECIAL = {ord(character): "\\" + character for character in r"\.+*?()|[]{}^$-"}


def _compiled(name: str, pattern: str) -> Any:
    try:
        return compile_pattern(pattern)
    except InvalidPattern as error:
        raise refuse(
            name,
            f"{preview(pattern)} is not a valid pattern: {error}",
            help="patterns are RE2's, which has no look-around and no back-references",
        ) from None


def _matches(compiled: Any, text: str) -> Iterator[Any]:
    last = None
    for match in compiled.finditer(text):
        if match.span() != last:  # re2 gives an empty match twice if it had to search for it.
            last = match.span()
            yield match


@function("regex.test", "(text: string, pattern: string) -> bool")
def test(text: str, pattern: str) -> bool:
    r"""Whether the pattern matches anywhere in the text.

    regex.test("INV-204", r"^[A-Z]{3}-\d+$")  // expect: true
    """
    return _compiled("regex.test", pattern).search(text.encode()) is not None


@function("regex.find", "(text: string, pattern: string) -> string?")
def find(text: str, pattern: str) -> str | None:
    r"""The first match, or null.

    regex.find("order 66 of 99", r"\d+")  // expect: "66"
    """
    match = _compiled("regex.find", pattern).search(text)
    return match[0] if match else None


@function("regex.findAll", "(text: string, pattern: string) -> string[]", host=True)
def find_all(host: Host, text: str, pattern: str) -> list[str]:
    r"""Every match, without overlaps.

    regex.findAll("order 66 of 99", r"\d+")  // expect: ["66", "99"]
    """
    found = []
    for match in _matches(_compiled("regex.findAll", pattern), text):
        found.append(match[0])
        host.limits.check_size(len(found) * SLOT_BYTES, "the result of regex.findAll")
    return found


@function("regex.groups", "(text: string, pattern: string) -> string[]?")
def groups(text: str, pattern: str) -> list[str] | None:
    r"""The groups of the first match, or null. A group that took no part is empty.

    regex.groups("12 kg", r"(\d+) (\w+)")  // expect: ["12", "kg"]
    """
    match = _compiled("regex.groups", pattern).search(text)
    return list(match.groups("")) if match else None


@function("regex.namedGroups", "(text: string, pattern: string) -> map<string>?")
def named_groups(text: str, pattern: str) -> dict[str, str] | None:
    r"""The named groups that took part in the first match, or null.

    regex.namedGroups("12 kg", r"(?P<amount>\d+) (?P<unit>\w+)")
    // expect: {"amount": "12", "unit": "kg"}
    """
    match = _compiled("regex.namedGroups", pattern).search(text)
    return {k: v for k, v in match.groupdict().items() if v is not None} if match else None


def _template(compiled: Any, replacement: str) -> list[str | int]:
    """The replacement as plain texts and the numbers of groups."""
    pieces: list[str | int] = []
    for index, piece in enumerate(_REFERENCE.split(replacement)):
        if index % 2 == 0:
            pieces.append(piece)
        elif piece in ("$$", "\\\\"):
            pieces.append(piece[0])
        else:
            name = piece.partition("<")[2][:-1] or piece[1:]
            group = int(name) if name.isdigit() else compiled.groupindex.get(name)
            if group is None or group > compiled.groups:
                raise refuse(
                    "regex.replace",
                    f"the replacement has {piece}, but the pattern has no such group",
                    help="write $$ for a dollar sign",
                )
            pieces.append(group)
    return pieces


@function(
    "regex.replace", "(text: string, pattern: string, replacement: string) -> string", host=True
)
def replace(host: Host, text: str, pattern: str, replacement: str) -> str:
    r"""The text with every match replaced. In `replacement`, `$1` or `\1` is a group, `$<name>` or
    `\g<name>` a named one, and `$$` and `\\` are those characters.

        regex.replace("Lovelace, Ada", r"(\w+), (\w+)", "$2 $1")  // expect: "Ada Lovelace"
    """
    compiled = _compiled("regex.replace", pattern)
    template = _template(compiled, replacement)
    parts, end, size = [], 0, len(text)
    for match in _matches(compiled, text):
        parts.append(text[end : match.start()])
        end = match.end()
        size -= end - match.start()
        for piece in template:
            parts.append(piece if isinstance(piece, str) else match[piece] or "")
            size += len(parts[-1])
            host.limits.check_size(size, "the result of regex.replace")
    return "".join(parts) + text[end:]


@function("regex.split", "(text: string, pattern: string) -> string[]", host=True)
def split(host: Host, text: str, pattern: str) -> list[str]:
    r"""The parts between matches.

    regex.split("a, b;c", r"[,;]\s*")  // expect: ["a", "b", "c"]
    """
    parts, end = [], 0
    for match in _matches(_compiled("regex.split", pattern), text):
        if match.end() > end and match.start() < len(text):
            parts.append(text[end : match.start()])
            end = match.end()
            host.limits.check_size(len(parts) * SLOT_BYTES, "the result of regex.split")
    return [*parts, text[end:]]


@function("regex.escape", "(text: string) -> string", host=True)
def escape(host: Host, text: str) -> str:
    """A pattern that matches exactly this text.

    regex.test("1+1", regex.escape("1+1"))  // expect: true
    """
    size = len(text) + sum(text.count(chr(special)) for special in _SPECIAL)
    host.limits.check_size(size, "the result of regex.escape")
    return text.translate(_SPECIAL)
