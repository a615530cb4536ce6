"""Strict reading of JSON that comes from outside."""

from typing import Any

import msgspec

from luma.core.limits import DEFAULT_LIMITS, Limits
from luma.core.values import encode, preview

_decode = msgspec.json.Decoder().decode


class InvalidJson(ValueError):
    """The text is not JSON. Callers word the error, since they know where the text came from."""


def parse(text: str | bytes, limits: Limits = DEFAULT_LIMITS) -> Any:
    """Read one JSON value, refusing NaN, infinity, a repeated key and too deep a nesting."""
    try:
        data = text.encode() if isinstance(text, str) else text
        value = _decode(data)
    except ValueError as error:
        raise InvalidJson(str(error).removeprefix("JSON is malformed: ")) from None
    except RecursionError:
        raise limits.exceeded("nesting", "the JSON's nesting") from None
    if len(data) > 2 * limits.nesting and data.count(b"[") + data.count(b"{") > limits.nesting:
        check_nesting(value, limits)
    # A dropped duplicate takes its colon with it, so most texts need no second, slower reading.
    colons = data.count(b":")
    if colons > 1 and (colons != encode(value).count(b":") or b"\\u003" in data):
        import json

        json.loads(data, object_pairs_hook=_refuse_repeats)
    return value


def check_nesting(value: Any, limits: Limits) -> None:
    level = [value] if type(value) in (list, dict) else []
    for _ in range(limits.nesting):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent if type(parent) is list else parent.values())
            if type(child) is list or type(child) is dict
        ]
    if level:
        raise limits.exceeded("nesting", "the JSON's nesting")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise InvalidJson(f"the key {preview(key)} is repeated")
        seen.add(key)
