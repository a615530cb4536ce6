"""How strings are written."""

import re

from luma.compiler.formatter.layout import FORCED, SOFT, Doc, Indent
from luma.compiler.syntax.literals import ESCAPES, shared_indent

_ESCAPE_OF = {character: "\\" + letter for letter, character in ESCAPES.items()}


def escaped(text: str) -> str:
    """`text` as it stands between quotes on one line."""
    return re.sub(
        r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029]|\{(?=[^\W\d])',
        lambda match: _ESCAPE_OF.get(match[0]) or f"\\u{ord(match[0]):04x}",
        text,
    )


def as_written(literal: str) -> Doc:
    """A string as its author wrote it. If its quotes have lines to themselves, it is reindented."""
    if "\n" not in literal:
        return literal
    first, *lines, last = literal.split("\n")
    with_text = [line for line in lines if line.strip(" \t")]
    first, last = first.rstrip(" \t"), last.lstrip(" \t")
    if first not in ('"""', 'r"""') or last != '"""' or not with_text:
        return [FORCED, literal]
    indent = shared_indent(with_text)
    return [FORCED, first, Indent([[SOFT, line[indent:]] for line in lines]), SOFT, last]
