"""Verbs as people look for them: searched by name and description, with readable parameters."""

import re
from collections.abc import Iterable
from heapq import nsmallest
from typing import Any

from msgspec import Struct

from luma.core.values import preview
from luma.vm.planes.scope import Scope
from luma.vm.tools.runner import Function

_MOST_WORDS = 12
_FILLERS = frozenset({"a", "an", "and", "as", "for", "from", "in", "of", "on", "the", "to", "with"})


class Parameter(Struct, frozen=True):
    name: str
    type: str
    required: bool
    description: str


class Verb(Struct, frozen=True):
    """`ref` is qualified. `provider` is the connector that would serve a capability."""

    ref: str
    function: Function
    provider: str | None = None

    @property
    def shown(self) -> str:
        return self.ref.removeprefix("tool:")

    @property
    def parameters(self) -> list[Parameter]:
        schema = self.function.parameters
        properties, required = schema.get("properties"), schema.get("required")
        return [
            Parameter(
                name, _spell(field), type(required) is list and name in required, _note(field)
            )
            for name, field in (properties.items() if type(properties) is dict else ())
        ]


class Listing:
    """The verbs of one module or server, kept until they change."""

    def __init__(self, verbs: Iterable[Verb]) -> None:
        self.verbs = sorted(verbs, key=lambda verb: verb.ref)
        self.names = [verb.shown.casefold() for verb in self.verbs]
        self.texts = [
            f"{name}\n{verb.function.description.casefold()}"
            for name, verb in zip(self.names, self.verbs, strict=True)
        ]
        self.whole = "\n".join(self.texts)

    def visible(self, scope: Scope) -> list[Verb]:
        return self.verbs if scope.whole else [v for v in self.verbs if scope.allows(v.ref)]


def search(listings: list[Listing], query: str, scope: Scope, most: int) -> tuple[list[Verb], int]:
    """The best matches, and how many there are in all. An empty query matches everything.

    More of the query's words is better; then a word in the name beats one in the description, and
    a name that ends with the query beats both. Among equals the shorter name comes first.
    """
    query = query[:500].strip().casefold()
    if query in ("", "*"):
        verbs: list[Verb] = []
        total = 0
        for listing in listings:
            total += len(visible := listing.visible(scope))
            verbs += visible[: most - len(verbs)]
        return verbs, total
    words = _words(query)
    ranks: list[tuple[int, str, Verb]] = []
    for listing in listings:
        scores: dict[int, int] = {}
        names = listing.names
        for word in words:
            if word in listing.whole:
                for index in [i for i, text in enumerate(listing.texts) if word in text]:
                    scores[index] = scores.get(index, 0) + (
                        1_100_000 if word in names[index] else 1_000_000
                    )
        ranks += [
            (len(name) - score - 50_000 * name.endswith(query), verb.ref, verb)
            for index, score in scores.items()
            for name, verb in [(names[index], listing.verbs[index])]
            if scope.whole or scope.allows(verb.ref)
        ]
    return [rank[2] for rank in nsmallest(most, ranks)], len(ranks)


def _words(query: str) -> list[str]:
    """A plural is searched for as its singular, which it contains."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", query)))
    words = [word for word in words if word not in _FILLERS] or words
    return [word.removesuffix("s") if len(word) > 3 else word for word in words[:_MOST_WORDS]]


def _spell(schema: Any, depth: int = 0) -> str:
    """A JSON Schema's type in a few words. A server may send anything at all for one."""
    if type(schema) is not dict or depth > 4:
        return "any"
    if type(values := schema.get("enum")) is list:
        return " | ".join(map(preview, values))
    if type(members := schema.get("anyOf") or schema.get("oneOf")) is list:
        return " | ".join(_spell(member, depth + 1) for member in members)
    kind = schema.get("type") or str(schema.get("$ref", "any")).rpartition("/")[2]
    if kind == "array":
        item = _spell(schema.get("items"), depth + 1)
        return f"({item})[]" if " " in item else f"{item}[]"
    return " | ".join(map(str, kind)) if type(kind) is list else str(kind)


def _note(schema: Any) -> str:
    if type(schema) is not dict:
        return ""
    default = f"(default {preview(schema['default'])})" if "default" in schema else ""
    return f"{schema.get('description') or ''} {default}".strip()
