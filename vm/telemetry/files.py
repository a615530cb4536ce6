"""Trace files, written as the run goes. In every format an event has a line of its own, so a file
that a kill cut short can still be read."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any

import msgspec

from luma.core.codes import Code
from luma.core.errors import LumaError
from luma.core.values import encode
from luma.vm.telemetry.events import Event

if TYPE_CHECKING:
    from luma.vm.execution import Run

FORMAT = 1
_FLUSH_BYTES, _FLUSH_SECONDS = 1 << 16, 0.25
_encode_into = msgspec.json.Encoder().encode_into


def summary(run: "Run", started: float, error: BaseException | None) -> dict[str, Any]:
    usage = run.usage
    told = f"{error.code}: {error.message}" if isinstance(error, LumaError) else "cancelled"
    return {
        "format": FORMAT,
        "program": run.program.bytecode.sources[0].path,
        "run_id": run.id,
        "ok": error is None,
        "error": None if error is None else run.redact(told),
        "start": started,
        "duration_ms": round((time() - started) * 1000, 3),
        "llm_calls": usage.calls,
        **{name: getattr(usage, name) for name in usage.__struct_fields__ if name != "calls"},
    }


def open_trace(run: "Run", path: Path) -> "JsonLines":
    by_name = "jsonl" if path.suffix.lower() in (".jsonl", ".ndjson") else "json"
    kinds = {"json": Json, "jsonl": JsonLines, "otel": Otlp}
    return kinds[run.options.trace_format or by_name](run, path)


class JsonLines:
    """An event a line, then a line of type `summary`."""

    between = b"\n"

    def __init__(self, run: "Run", path: Path) -> None:
        self.run, self.path, self.started = run, path, time()
        self._buffer, self._count = bytearray(self.head()), 0
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._fault: OSError | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Prompts and replies are the user's data.
            mode = 0o600 if run.options.trace_content else 0o666
            self._file = open(path, "wb", opener=lambda name, how: os.open(name, how, mode))  # noqa: SIM115
        except OSError as error:
            message = f"cannot write the trace to {path}: {error.strerror}"
            raise LumaError(Code.USAGE, message) from None

    def head(self) -> bytes:
        return b""

    def record(self, event: Event) -> Any:
        return event

    def tail(self, totals: dict[str, Any]) -> bytes:
        return encode({"type": "summary", **totals}) + b"\n"

    def add(self, event: Event) -> None:
        buffer = self._buffer
        _encode_into(self.record(event), buffer, -1)
        buffer += self.between
        if len(buffer) > _FLUSH_BYTES:
            self._flush()
        elif self._timer is None:
            self._timer = self._loop.call_later(_FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        """A trace that cannot be written is reported at the end; paid work goes on meanwhile."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            if not self._fault:
                self._file.write(self._buffer)
                self._file.flush()
        except OSError as fault:
            self._fault = fault
        self._buffer.clear()

    def __enter__(self) -> Callable[[Event], None]:
        self._flush()
        return self.add

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._buffer += self.tail(summary(self.run, self.started, error))
        self._flush()
        try:
            self._file.close()
        except OSError as fault:
            self._fault = fault
        if self._fault:
            self.run.print(f"warning: the trace {self.path} is cut short: {self._fault.strerror}")


class Json(JsonLines):
    """`{"events": […], "summary": {…}}`. A comma leads each event but the first."""

    def head(self) -> bytes:
        return b'{"events":[\n'

    def add(self, event: Event) -> None:
        if self._count:
            self._buffer += b","
        self._count += 1
        super().add(event)

    def tail(self, totals: dict[str, Any]) -> bytes:
        return b'],"summary":' + encode(totals) + b"}\n"


class Otlp(JsonLines):
    """One OTLP/JSON export request. Its last span is the run's."""

    between = b",\n"

    def __init__(self, run: "Run", path: Path) -> None:
        from luma.vm.telemetry import otlp

        self._otlp = otlp
        super().__init__(run, path)

    def head(self) -> bytes:
        return self._otlp.opening(self.run) + b"\n"

    def record(self, event: Event) -> Any:
        return self._otlp.span(event)

    def tail(self, totals: dict[str, Any]) -> bytes:
        return encode(self._otlp.run_span(totals)) + b"\n" + self._otlp.CLOSING + b"\n"
