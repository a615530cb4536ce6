"""What a trace adds to a call, and what it takes to read a large one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bench.clients import Client, cpu_per_call, luma_client
from bench.gateway import serving
from bench.report import Row, check

_CALLS, _MANY = 10_000, 100_000
_EVENTS_PER_CALL = 9
"""The request, the shape and seven rules."""


def _traced(plain: Client, *options: str) -> Client:
    return Client(lambda n, c: [*plain.command(n, c), "--trace-file", *options], plain.folder)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, serving() as gateway:
        folder = Path(scratch)
        plain = luma_client(folder, "job")
        lines, otel = _traced(plain, "t.jsonl"), _traced(plain, "o.json", "--trace-format", "otel")
        cpu = cpu_per_call(gateway, [plain, lines], _CALLS, rounds=5)
        title = "CPU per call with a JSON Lines trace"
        yield Row(title, cpu[1], cpu[0], "µs", "no trace", at_most=1.25)
        cpu = cpu_per_call(gateway, [plain, otel], _CALLS // 4)
        yield Row("CPU per call with an OTLP trace", cpu[1], cpu[0], "µs", "no trace")
        without, traced = (client.run(gateway, _MANY).megabytes for client in (plain, lines))
        title = f"Peak memory over {_MANY:,} calls with a JSON Lines trace"
        yield Row(title, traced, without, "MB", "no trace", at_most=1.1)
        yield _reading(folder / "t.jsonl")


def _reading(trace: Path) -> Row:
    started = time.perf_counter()
    with trace.open("rb") as file:
        events = sum("id" in msgspec.json.decode(line) for line in file)
    parsed = time.perf_counter()
    check(events, _MANY * _EVENTS_PER_CALL + 1)
    lumavm = Path(sys.executable).with_name("lumavm")
    command = [lumavm, "trace", trace, "--html", trace.with_suffix(".html")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    check(f"{_MANY:,} model calls" in printed, True)
    title = f"`lumavm trace --html` on {_MANY:,} calls"
    return Row(title, time.perf_counter() - parsed, parsed - started, "s", "only parsing it")
