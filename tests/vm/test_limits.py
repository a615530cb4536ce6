"""Each limit from both sides, in a process with a cap on its memory and its CPU time.

The defaults are used, but for those that need gigabytes or minutes.
"""

import json
import resource
import time

import pytest

from luma.core.limits import DEFAULT_LIMITS, Limits
from tests.support.gateway import Raw

MB = 1 << 20
DATA = 'schema Row { n: int, text: string }\ndatasource Db { url: "sqlite:///:memory:" }\n'
ROWS = """
    query rows(count: int, width: int) -> Row[] {
      datasource: Db
      sql: "with recursive s(n) as (select 1 union all select n + 1 from s where n < :count) select n, printf('%.*c', :width, 'x') as text from s"
    }
    input count: int
    input width: int = 1
    len(query rows({count, width}))
"""


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1536 * MB, 1536 * MB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.fixture
def run(project):
    def capped(source, *options, **inputs):
        project.write("main.luma", source)
        given = [f"--input={name}={value}" for name, value in inputs.items()]
        return project.cli("lumavm", "run", "main.luma", *options, *given, preexec_fn=_cap)

    return capped


def test_the_defaults():
    assert (
        Limits(
            source_bytes=10 * MB,
            nesting=200,
            call_depth=1000,
            reply_bytes=16 * MB,
            file_bytes=256 * MB,
            value_bytes=1024 * MB,
            query_rows=1_000_000,
            query_bytes=1024 * MB,
            request_seconds=600,
        )
        == DEFAULT_LIMITS
    )


def test_source_bytes(run):
    source = b'len("%b")' % (b"x" * (10 * MB - 7))
    assert run(source).value == 10 * MB - 7
    run(source + b" ").fails("LIMIT_EXCEEDED", 3, "source_bytes")


def test_nesting_of_source(run):
    assert run("[" * 200 + "]" * 200).out == "[" * 200 + "]" * 200 + "\n"
    run("[" * 201 + "]" * 201).fails("LIMIT_EXCEEDED", 3, "nesting")


@pytest.mark.parametrize("source", ["input j: json\nj", "input j: string\njson.parse(j)"])
def test_nesting_of_json(run, source):
    assert run(source, j="[" * 200 + "]" * 200).out == "[" * 200 + "]" * 200 + "\n"
    for depth in (201, 60_000):
        run(source, j="[" * depth + "]" * depth).fails("LIMIT_EXCEEDED", 1, "nesting")


@pytest.mark.parametrize("use", ["x", "x == [x]", '"{x}"', "collections.unique([x])"])
def test_a_value_built_too_deep_is_refused(run, use):
    source = f"x: json = 1\nfor _ in range(200000) {{ x = [x] }}\n{use}"
    run(source).fails("LIMIT_EXCEEDED", 1, "nesting")


def test_call_depth(run):
    source = "pure fn f(n: int) -> int { n == 1 ? 1 : 1 + f(n - 1) }\ninput n: int\nf(n)"
    assert run(source, n=1000).value == 1000
    run(source, n=1001).fails("LIMIT_EXCEEDED", 1, "call_depth")


def test_reply_bytes(run, project, gateway):
    project.env |= gateway.env
    choice = {"index": 0, "message": {"role": "assistant", "content": "@"}, "finish_reason": "stop"}
    head, tail = json.dumps({"choices": [choice]}).encode().split(b"@")
    room = 16 * MB - len(head + tail)
    gateway.script(*(Raw(200, head + b"x" * size + tail) for size in (room, room + 1)))
    source = 'reply = ask "x" -> string\nlen(reply)'
    assert run(source).value == room
    run(source).fails("LIMIT_EXCEEDED", 1, "reply_bytes")
    assert len(gateway.requests) == 2


def test_file_bytes(run, project):
    source = 'len(io.readText("big.txt"))'
    with (project.root / "big.txt").open("wb") as file:
        file.writelines([b"x" * MB] * 256)
        file.flush()
        assert run(source).value == 256 * MB
        file.write(b"x")
    run(source).fails("LIMIT_EXCEEDED", 1, "file_bytes")
    (project.root / "big.txt").unlink()


def test_an_http_body(run, project, gateway):
    project.env |= gateway.env
    source = f'len(http.get("{gateway.url}/models").body as string)'
    gateway.models = Raw(200, iter([b"x" * MB]), {"Content-Type": "text/plain"})
    assert run(source, "--limit", "file_bytes=1MB").value == MB
    gateway.models = Raw(200, iter([b"x" * MB, b"x"]), {"Content-Type": "text/plain"})
    run(source, "--limit", "file_bytes=1MB").fails("LIMIT_EXCEEDED", 1)


def test_value_bytes(run):
    source = 'input n: int\nlen(string.repeat("x", n))'
    assert run(source, "--limit", "value_bytes=64MB", n=64 * MB).value == 64 * MB
    run(source, "--limit", "value_bytes=64MB", n=64 * MB + 1).fails("LIMIT_EXCEEDED", 1)


@pytest.mark.parametrize(
    "source",
    [
        'len(string.repeat("x", 1GB + 1))',
        "len(range(134217729))",
        "x: json = 1\nfor _ in range(60) { x = [x, x] }\nx",
        'x: json = 1\nfor _ in range(60) { x = [x, x] }\nlen("{x}")',
    ],
)
def test_a_value_past_the_default_is_refused_before_it_is_made(run, source):
    run(source).fails("LIMIT_EXCEEDED", 1, "value_bytes")


def test_query_rows(run):
    limit = "--limit", "query_rows=20000"
    assert run(DATA + ROWS, *limit, count=20_000).value == 20_000
    run(DATA + ROWS, *limit, count=20_001).fails("LIMIT_EXCEEDED", 1, "query_rows")


def test_query_bytes(run):
    limit = "--limit", "query_bytes=10MB"
    assert run(DATA + ROWS, *limit, count=9, width=MB).value == 9
    run(DATA + ROWS, *limit, count=11, width=MB).fails("LIMIT_EXCEEDED", 1, "query_bytes")


def test_request_seconds(run, project, gateway):
    project.env |= gateway.env
    gateway.respond = lambda request: time.sleep(0.6) or "ok"
    assert run('ask "x" -> string', "--limit", "request_seconds=30s").value == "ok"
    run('ask "x" -> string', "--limit", "request_seconds=300ms").fails("TIMEOUT", 75)
