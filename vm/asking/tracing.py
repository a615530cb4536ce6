"""The `llm` and `validation` events."""

from collections.abc import Iterable
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from luma.core.diagnostics import Place
from luma.core.errors import LumaError
from luma.core.host import Problem
from luma.core.values import Media, to_text
from luma.providers.messages import Assistant, Message, Reply, Results, User
from luma.vm.asking.form import WITHHELD, Form
from luma.vm.telemetry.events import Event, Passed, Recorder, Tested, failure_of
from luma.vm.validation.uniformity import is_uniform

if TYPE_CHECKING:
    from luma.providers.client import Request
    from luma.vm.asking.conversation import Conversation
    from luma.vm.asking.models import Model
    from luma.vm.asking.question import Question

_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "reasoning")
_FROM_THE_REPLY = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "cost",
    "request_id",
)


class Tracer:
    """What is the same in the events of every request that one form makes of one model."""

    def __init__(self, recorder: Recorder, form: Form, model: "Model") -> None:
        self.recorder, self.form, self.model, self.about = (
            recorder,
            form,
            model,
            _about(form, model),
        )
        self.passed: dict[Place, Passed] = {}
        """The rules that any valid answer passes, once one has, if they never vary."""
        self.uniform = is_uniform(form.site.type, form.run.schemas)


class RequestSpan:
    """The event of one HTTP request, and those of the rules that its reply is held to.

    There is one for every call, so it makes its event in one go rather than through a `Span`.
    """

    __slots__ = ("_began", "_fiber", "_request", "_start", "_tracer", "id", "passed")

    def __init__(
        self, recorder: Recorder, conversation: "Conversation", request: "Request"
    ) -> None:
        form, model, fiber = conversation.form, conversation.model, conversation.attempt.fiber
        if (tracer := form.tracers.get(model)) is None:
            tracer = form.tracers[model] = Tracer(recorder, form, model)
        self._tracer, self._fiber, self._request = tracer, fiber, request
        self.id, self.passed = recorder.next_id(), tracer.passed.get(fiber.place)
        self._start, self._began = time(), perf_counter()
        if not conversation.question.first_event:
            conversation.question.first_event = self.id

    def end(self, conversation: "Conversation", reply: Reply, error: BaseException | None) -> None:
        took = int((perf_counter() - self._began) * 1e6) / 1000
        tracer, fiber = self._tracer, self._fiber
        recorder, told = tracer.recorder, tracer.about.copy()
        told["ask"], told["attempt"] = conversation.question.first_event, conversation.sent
        told["request_id"], told["outcome"] = reply.request_id, reply.outcome
        if usage := reply.usage:
            told["input_tokens"], told["output_tokens"] = usage.input_tokens, usage.output_tokens
            told["cached_tokens"], told["cost"] = usage.cached_tokens, usage.cost
            told["reasoning_tokens"] = usage.reasoning_tokens
        elif tracer.model.price == 0:
            told["cost"] = 0.0
        if (cap := self._request.site.max_tokens) is not None:
            told["max_tokens"] = cap
        if fiber.run.options.trace_content:
            told |= recorder.redact(_content(tracer.form, self._request, _spoken(reply.turn)))
        failure = None
        if error:
            shown = conversation.fit_to_show(error) if isinstance(error, LumaError) else error
            failure = failure_of(shown)
            told["outcome"] = "failed" if reply.outcome == "done" else reply.outcome
        recorder.send(
            Event(
                "llm",
                tracer.model.name,
                not error,
                failure,
                self.id,
                fiber.parent_id,
                recorder.run_id,
                self._start,
                took,
                recorder.source(fiber.place),
                told,
            )
        )

    def rules(self, tested: list[Tested]) -> None:
        tracer, form, place = self._tracer, self._tracer.form, self._fiber.place
        if form.sensitive:
            tested = [_discreetly(form, *outcome) for outcome in tested]
        passed = tracer.recorder.rules(form.name, place, self.id, tuple(tested))
        if passed and tracer.uniform:
            tracer.passed[place] = passed

    def all_held(self) -> None:
        """Record `passed` for this reply too."""
        assert self.passed
        self._tracer.recorder.held(self.passed, self.id)


def report_cache_hit(question: "Question", raw: Any) -> None:
    form, model = question.form, question.form.solver.models[0]
    with question.fiber.span("llm", form.solver.name) as span:
        span.note(**_about(form, model))
        span.note(ask=question.fiber.parent_id, cache_hit=True)  # The span's own id.
        span.note(input_tokens=0, output_tokens=0, cost=0.0)
        if form.run.options.trace_content:
            span.content(**_content(form, question.first, to_text(raw)))


def _discreetly(form: Form, path: str, rule: str, warns: bool, problem: Problem | None) -> Tested:
    """The name of an unknown field is the model's own text."""
    return "" if rule == "unknown" else path, rule, warns, problem and form.fit_to_show(problem)


def _content(form: Form, request: "Request", reply: str) -> dict[str, Any]:
    messages = [{"role": role, "content": text} for role, text in transcript(form, request)]
    replied = {"reply": WITHHELD if form.sensitive else reply} if reply else {}
    return {"messages": messages, **replied}


def transcript(form: Form, request: "Request") -> list[tuple[str, str]]:
    """Each message's role and text. Attachments are named, not copied."""
    said = [("system", request.site.system)] if request.site.system else []
    said += [line for message in request.messages for line in _lines(message)]
    return [(role, WITHHELD if form.sensitive else text) for role, text in said]


def _about(form: Form, model: "Model") -> dict[str, Any]:
    """A request's metadata, as it is before anything is known of the request."""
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
        "ask": None,
        "attempt": 1,
        "cache_hit": False,
        "outcome": "done",
        **dict.fromkeys(_FROM_THE_REPLY),
    }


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
