"""The `llm` and `validation` events. This is imported only while something listens."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from luma.core.errors import LumaError
from luma.core.host import Problem
from luma.core.values import Media, to_text
from luma.providers.messages import Assistant, Message, Reply, Results, User
from luma.vm.asking.form import WITHHELD, Form
from luma.vm.fiber import Fiber

if TYPE_CHECKING:
    from luma.providers.client import Request
    from luma.vm.asking.conversation import Conversation
    from luma.vm.asking.models import Model
    from luma.vm.asking.question import Question

_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "reasoning")


class RequestSpan:
    """The event of one HTTP request."""

    def __init__(self, conversation: "Conversation", request: "Request") -> None:
        self._conversation, form, model = conversation, conversation.form, conversation.model
        self._span = span = conversation.attempt.fiber.span("llm", model.name).__enter__()
        span.note(**_about(form, model), attempt=conversation.sent, cache_hit=False)
        if request.site.max_tokens is not None:
            span.note(max_tokens=request.site.max_tokens)
        if form.run.options.trace_content:
            span.content(messages=_listed(transcript(form, request)))

    def end(self, reply: Reply, error: BaseException | None) -> None:
        conversation, span, usage = self._conversation, self._span, reply.usage
        span.note(
            input_tokens=usage and usage.input_tokens,
            output_tokens=usage and usage.output_tokens,
            cached_tokens=usage and usage.cached_tokens,
            reasoning_tokens=usage and usage.reasoning_tokens,
            cost=usage and usage.cost,
            request_id=reply.request_id,
            outcome="failed" if error and reply.outcome == "done" else reply.outcome,
        )
        if conversation.run.options.trace_content and (text := _spoken(reply.turn)):
            span.content(reply=WITHHELD if conversation.form.sensitive else text)
        shown = conversation.fit_to_show(error) if isinstance(error, LumaError) else error
        span.__exit__(None, shown, None)


def report_cache_hit(question: "Question", raw: Any) -> None:
    form, model = question.form, question.form.solver.models[0]
    with question.fiber.span("llm", form.solver.name) as span:
        span.note(**_about(form, model), attempt=1, cache_hit=True, request_id=None)
        span.note(input_tokens=0, output_tokens=0, cost=0.0)
        if form.run.options.trace_content:
            messages = _listed(transcript(form, question.first))
            span.content(messages=messages, reply=WITHHELD if form.sensitive else to_text(raw))


def report_rules(
    fiber: Fiber, form: Form, tested: list[tuple[str, str, bool, Problem | None]]
) -> None:
    for path, rule, warns, problem in tested:
        severity = "warn" if warns else "error"
        metadata = {"rule": rule, "path": form.run.redact(path), "severity": severity}
        error = form.fit_to_show(problem).message if problem else None
        fiber.event("validation", form.name, error, metadata)


def transcript(form: Form, request: "Request") -> list[tuple[str, str]]:
    """Each message's role and text. Attachments are named, not copied."""
    said = [("system", request.site.system)] if request.site.system else []
    said += [line for message in request.messages for line in _lines(message)]
    return [(role, WITHHELD if form.sensitive else text) for role, text in said]


def _about(form: Form, model: "Model") -> dict[str, Any]:
    profile, settings = form.profile, form.profile.settings
    optional = {key: getattr(settings, key) for key in _SAMPLING} | {
        "agent": profile.name or None,
        "policy": None if form.solver is model else form.solver.name,
    }
    return {
        "model": form.run.redact(model.client.model),
        "provider": model.client.provider,
        "type": form.name,
        **{key: value for key, value in optional.items() if value is not None},
    }


def _listed(lines: list[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in lines]


def _lines(message: Message) -> Iterable[tuple[str, str]]:
    match message:
        case User(Media(parts)):
            named = (p if isinstance(p, str) else f"[{p.media_type}: {p.name}]" for p in parts)
            return [("user", "".join(named))]
        case Assistant():
            return [("assistant", _spoken(message))]
        case Results(results):
            return [("tool", result.content) for result in results]
    return [("user", str(message.content))]


def _spoken(turn: Assistant) -> str:
    calls = [f"{call.name}({call.arguments})" for call in turn.calls]
    return "\n".join(filter(None, [turn.text, *calls]))
