"""Takes the wrapping off a reply. What is inside is never repaired or guessed at."""

import re
from typing import Any

from luma.core.json_text import InvalidJson, parse
from luma.core.limits import Limits

_THINK, _THOUGHT = "<think>", "</think>"
_BRACKETS = "{}[]"


class Unusable(ValueError):
    """The reply holds no one answer. The message is worded for the model."""


def unwrap_text(reply: str) -> str:
    """The reply without a leading `<think>` block."""
    if not reply.lstrip().startswith(_THINK):
        return reply
    _, closed, answer = reply.partition(_THOUGHT)
    if not closed:
        raise Unusable(f"the reply opens {_THINK} and never closes it, so it has no answer")
    return answer.lstrip()


def unwrap_json(reply: str, limits: Limits) -> Any:
    """The one JSON value in the reply: alone, in a code fence, or with prose around it."""
    try:
        return parse(reply, limits)
    except InvalidJson:
        text = unwrap_text(reply).strip()
    if not text:
        raise Unusable("the reply is empty")
    if fence := re.fullmatch(r"```(?:[A-Za-z]\w*\s)?(.*)```", text, re.DOTALL):
        text = fence[1]
    try:
        return parse(text, limits)
    except InvalidJson:
        return _among_prose(text, limits)


def _among_prose(text: str, limits: Limits) -> Any:
    # The usual case needs no walk over the value: it runs from the first bracket to the last.
    start = min((at for mark in _BRACKETS if (at := text.find(mark)) >= 0), default=0)
    try:
        if end := max(map(text.rfind, _BRACKETS)) + 1:
            return parse(text[start:end], limits)
    except InvalidJson:
        pass
    match [span for span in _bracketed(text) if not _is_aside(span)]:
        case []:
            raise Unusable("the reply is not JSON")
        case [span]:
            try:
                return parse(span, limits)
            except InvalidJson as error:
                raise Unusable(f"the reply is not valid JSON: {error}") from None
        case spans:
            raise Unusable(f"the reply holds {len(spans)} JSON values, and must hold exactly one")


def _bracketed(text: str) -> list[str]:
    """The outermost bracketed spans. One that doesn't close is a broken value, never prose."""
    outside = re.compile(r"[\[\]{}]")
    inside = re.compile(r'[\[\]{}]|"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
    spans, start, at, depth = [], 0, 0, 0
    while token := (inside if depth else outside).search(text, at):
        at, mark = token.end(), text[token.start()]
        if mark in "{[":
            start = start if depth else token.start()
            depth += 1
        elif mark in "}]":
            if not depth:
                raise Unusable(f"the reply is not valid JSON: a `{mark}` closes nothing")
            depth -= 1
            if not depth:
                spans.append(text[start:at])
    if depth:
        raise Unusable(f"the reply is not valid JSON: a `{text[start]}` is never closed")
    return spans


def _is_aside(span: str) -> bool:
    """Whether the span is words in brackets, such as a link's text, and no attempt at JSON."""
    return bool(re.fullmatch(r""".(?!true\b|false\b|null\b)[^\W\d][^"':,\[{]*+""", span))
