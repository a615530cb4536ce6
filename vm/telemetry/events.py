"""Events, the spans that make them, and the recorder that hands them to each sink."""

from collections.abc import Callable
from itertools import count
from time import perf_counter, time
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from luma.core.errors import LumaError

if TYPE_CHECKING:
    from luma.vm.fiber import Fiber

EventType = Literal[
    "llm", "validation", "tool", "agent", "http", "query", "command", "parallel_over", "op"
]


class Event(Struct, gc=False):
    """`start` is in seconds since 1970. An event is sent when it ends, so after its children."""

    type: EventType
    name: str
    ok: bool
    error: str | None
    id: str
    parent_id: str | None
    run_id: str
    start: float
    duration_ms: float
    source: str
    metadata: dict[str, Any]


class Recorder:
    """Exists only while something listens."""

    def __init__(
        self, run_id: str, sinks: list[Callable[[Event], object]], redact: Callable[[Any], Any]
    ) -> None:
        self.run_id, self.sinks, self.redact = run_id, sinks, redact
        self.next_id = map("{:016x}".format, count(1)).__next__

    def send(self, event: Event) -> None:
        if event.error:
            event.error = self.redact(event.error)
        for sink in self.sinks:
            sink(event)


class Span:
    """The span of a run that nobody watches. It is false: `if span:` guards costly metadata."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False

    def __enter__(self) -> "Span":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        pass

    def note(self, **metadata: Any) -> None:
        """Add JSON metadata that cannot hold a secret or a user's data."""

    def content(self, **metadata: Any) -> None:
        """Add prompts, replies, arguments or results: kept only with `--trace-content`.

        Secrets are removed here. The caller removes `@sensitive` values.
        """

    def fail(self, error: str) -> None:
        """Mark a failure that is not raised through the span."""


UNWATCHED = Span()


class RecordedSpan(Span):
    """While it is open, it is the parent of its fiber's events."""

    __slots__ = ("_began", "_event", "_fiber", "_recorder")

    def __init__(self, recorder: Recorder, fiber: "Fiber", type_: EventType, name: str) -> None:
        self._recorder, self._fiber, self._began = recorder, fiber, perf_counter()
        self._event = new_event(recorder, fiber, type_, name, None, {})

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Span:
        self._fiber.parent_id = self._event.id
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        event = self._event
        self._fiber.parent_id = event.parent_id
        event.duration_ms = round((perf_counter() - self._began) * 1000, 3)
        if isinstance(error, LumaError):
            self.fail(f"{error.code}: {error.message}")
        elif error is not None and event.ok:
            self.fail(repr(error) if isinstance(error, Exception) else "cancelled")
        self._recorder.send(event)

    def note(self, **metadata: Any) -> None:
        self._event.metadata.update(metadata)

    def content(self, **metadata: Any) -> None:
        if self._fiber.run.options.trace_content:
            self._event.metadata.update(self._recorder.redact(metadata))

    def fail(self, error: str) -> None:
        self._event.ok, self._event.error = False, error


def new_event(
    recorder: Recorder,
    fiber: "Fiber",
    type_: EventType,
    name: str,
    error: str | None,
    metadata: dict[str, Any],
) -> Event:
    return Event(
        type_,
        name,
        error is None,
        error,
        recorder.next_id(),
        fiber.parent_id,
        recorder.run_id,
        time(),
        0.0,
        str(fiber.place),
        metadata,
    )
