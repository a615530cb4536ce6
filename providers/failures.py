"""Tells one provider's error from another, and words what a user is told of each."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.limits import Limits
from luma.providers.faults import Fault, Kind, passing_fault
from luma.providers.messages import Reply

_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|billing_error"
    r"|_spend_limit_(exceeded|reached)|organization_usage_limit_exceeded"
    r"|credit balance is too low|API usage limits|\"quotaId\": *\"[^\"]*PerDay"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|authentication_error")
_TOO_LONG = re.compile(
    r"context_length_exceeded|maximum context length|prompt is too long|input token count"
    r"|exceed_context_size|exceeds? (the )?(available )?context|context window|maximum model length"
    r"|request_too_large|string_above_max_length",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"\"content_filter\"|content_policy_violation|\"flagged_input\"")
_TOO_COMPLEX = re.compile(
    r"schema is too complex|compiled grammar is too large|too many states for serving",
    re.IGNORECASE,
)
_RETRY_DELAY = re.compile(r"\"retryDelay\": *\"(\d+(?:\.\d+)?)s\"")
_STATUSES = {
    429: re.compile(r"rate_limit|slow_down|RESOURCE_EXHAUSTED"),
    400: re.compile(r"invalid_request|INVALID_ARGUMENT|not_found"),
    403: re.compile(r"permission_error|PERMISSION_DENIED"),
}
"""What an error that came inside a 200 would have had."""
_SHOWN = 500
_HELP = {
    Code.PROVIDER_AUTH: "check the variable that the model's `api_key` reads",
    Code.PROVIDER_QUOTA: "add credit or raise the quota, then run the same command again",
    Code.CONTEXT_OVERFLOW: "shorten the prompt, as string.chunk can, or use a larger model",
    Code.PROVIDER_RATE_LIMIT: "run the same command again later, or set `requests_per_minute`",
    Code.PROVIDER_UNAVAILABLE: "check `base_url` and the server, then run the same command again",
}


class SchemaTooComplex(Exception):
    """The provider cannot compile this schema, which therefore has to go in the prompt."""

    def __init__(self, error: LumaError) -> None:
        self.error = error


class Failures:
    """The errors of one model. None of them holds any of its `secrets`."""

    def __init__(self, name: str, secrets: list[str]) -> None:
        self._subject = f"model `{name}`"
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def of_response(self, status: int, headers: Mapping[str, str], body: bytes) -> Exception:
        """A Fault if a retry could help, else the final error. A status of 200 says nothing."""
        text = body[: 1 << 16].decode(errors="replace")
        said, inner_status = _explanation(body, text)
        message = f"{status}: {said}" if status != 200 else f"an error inside a 200: {said}"
        message = self._clean(message.removesuffix(": "))
        if status == 200:
            named = (status for status, words in _STATUSES.items() if words.search(text))
            status = inner_status or next(named, 500)
        code = _permanent(status, text)
        if not code and (fault := passing_fault(status, headers, f"it answered {message}")):
            if fault.wait is None and (delay := _RETRY_DELAY.search(text)):
                fault.wait = float(delay[1])
            return fault
        # A missing model or route is the same for every row, so `catch` must not take it.
        error = self._error(
            code or Code.PROVIDER_REQUEST, f"answered {message}", status in (404, 405)
        )
        if status in (404, 405):
            error.help = "check the model's `base_url` and `model`"
        elif not code and re.search(r"response_format|json_schema", text):
            error.help = (
                'if it cannot enforce a schema, set `capabilities: ["json_object"]` or `[]`'
            )
        return SchemaTooComplex(error) if status == 400 and _TOO_COMPLEX.search(text) else error

    def of_outcome(self, reply: Reply, max_tokens: int | None) -> Exception:
        detail = self._clean(reply.detail)
        match reply.outcome:
            case "truncated":
                limit = f"its limit of {max_tokens:,} tokens" if max_tokens else "the token limit"
                error = self._error(Code.OUTPUT_TRUNCATED, f"was cut off at {limit} ({detail})")
                error.help = "raise the agent's `max_tokens`, or ask for less at a time"
                return error
            case "refused":
                return self._error(Code.MODEL_REFUSED, f"refused: {detail}")
            case "filtered":
                return self._error(
                    Code.MODEL_REFUSED, f"was stopped by a content filter ({detail})"
                )
        fault = Fault(Kind.SERVER, f"its reply cannot be used ({detail})")
        fault.alone = reply.outcome == "garbled"
        return fault

    def of_cut_prompt(self, read: int) -> LumaError:
        error = self._error(Code.CONTEXT_OVERFLOW, f"read only {read:,} tokens of a longer prompt")
        error.help = "shorten the prompt, or raise the server's context (OLLAMA_CONTEXT_LENGTH)"
        return error

    def of_fault(self, fault: Fault, limits: Limits) -> LumaError:
        if fault.kind is Kind.OVERSIZE:
            return limits.exceeded("reply_bytes", f"the reply of {self._subject}")
        tries = f" after {fault.attempts} attempts" if fault.attempts > 1 else ""
        cause = f"{tries}: {self._clean(fault.message)}"
        match fault.kind:
            case Kind.THROTTLED:
                return self._error(Code.PROVIDER_RATE_LIMIT, f"is rate limited{cause}")
            case Kind.TIMEOUT:
                error = self._error(Code.TIMEOUT, f"timed out{cause}")
                error.help = "raise the model's `timeout`, or --limit request_seconds=VALUE"
                return error
            case Kind.PERMANENT:
                return self._error(Code.PROVIDER_REQUEST, f"cannot be asked{cause}", fatal=True)
        if fault.alone:
            return self._error(Code.PROVIDER_REQUEST, f"failed on this request{cause}")
        return self._error(Code.PROVIDER_UNAVAILABLE, f"is unavailable{cause}")

    def _error(self, code: Code, predicate: str, fatal: bool = False) -> LumaError:
        message = f"{self._subject} {predicate}"
        return LumaError(code, message, help=_HELP.get(code, ""), fatal=fatal)

    def _clean(self, text: str) -> str:
        """A server's words on one short line, without keys or terminal controls."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
        return text if len(text) <= _SHOWN else text[: _SHOWN - 1] + "…"


def _permanent(status: int, text: str) -> Code | None:
    unpaid = "FAILED_PRECONDITION" in text and "billing" in text.lower()
    if status == 402 or unpaid or _NO_MONEY.search(text):
        return Code.PROVIDER_QUOTA
    if status in (400, 403) and _FILTERED.search(text):
        return Code.MODEL_REFUSED
    if status in (401, 403, 407) or _BAD_KEY.search(text):
        return Code.PROVIDER_AUTH
    if status == 429:
        return Code.CONTEXT_OVERFLOW if "Request too large for" in text else None
    return Code.CONTEXT_OVERFLOW if status == 413 or _TOO_LONG.search(text) else None


def _explanation(body: bytes, text: str) -> tuple[str, int | None]:
    """The message in an error's body, and the status that it names. A proxy may send HTML."""
    try:
        found: Any = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", text), None
    if isinstance(found, list) and found:
        found = found[0]
    if isinstance(found, dict):
        found = found.get("error") or found
    if not isinstance(found, dict):
        return str(found), None
    code = found.get("code")
    status = code if type(code) is int and 400 <= code < 600 else None
    return str(found.get("message") or found.get("detail") or text), status
