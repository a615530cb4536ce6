"""Hands the grammar to SLY. `python -m luma.compiler.syntax.generate` writes `tables.json`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import sly

from luma.compiler.syntax import tables
from luma.compiler.syntax.grammar import PRODUCTIONS, START


def _terminal(symbol: str) -> str | None:
    return symbol[1:-1] if symbol[0] in "'`" else symbol if symbol.isupper() else None


SLY_NAMES = {
    terminal: f"T_{terminal.encode().hex()}"
    for production in PRODUCTIONS
    for symbol in production.split()[2:]
    if (terminal := _terminal(symbol))
} | {"END": "$end"}
"""By token type, a name that SLY accepts."""


def sly_parser(action: Callable[[int, Any], Any] = lambda number, values: None) -> Any:
    """The grammar as a `sly.Parser`, which calls `action` with each production's number."""

    def rule(number: int, production: str) -> Callable[[Any, Any], Any]:
        def reduce(parser: Any, values: Any) -> Any:
            return action(number, values)

        name, _, *symbols = production.split()
        spelt = [SLY_NAMES.get(_terminal(symbol) or "", symbol) for symbol in symbols]
        vars(reduce)["rules"] = [" ".join([name, ":", *spelt])]
        return reduce

    body: dict[str, Any] = {"_": None, "start": START}
    body["tokens"] = sorted(set(SLY_NAMES.values()) - {"$end"})
    for number, production in enumerate(PRODUCTIONS, 1):
        body[f"rule_{number}"] = rule(number, production)
    return type(sly.Parser)("Parser", (sly.Parser,), body)


def make_tables(parser: Any) -> tables.Tables:
    made = parser._lrtable
    types = {name: terminal for terminal, name in SLY_NAMES.items()}
    states = range(len(made.lr_action))
    return tables.Tables(
        [{types[name]: action for name, action in made.lr_action[s].items()} for s in states],
        [made.lr_goto[state] for state in states],
    )


if __name__ == "__main__":
    encoded = msgspec.json.encode(make_tables(sly_parser()), order="sorted")
    Path(tables.PATH).write_bytes(encoded + b"\n")
