"""One connection: it writes a request, and feeds what comes back to aiohttp's parser."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, cast

from msgspec import Struct

from luma.providers.faults import Fault, Kind
from luma.providers.parser import HttpResponseParser, RawResponseMessage, StreamReader

Sink = Callable[[bytes], bool]
"""Takes each piece of an event stream, and says whether that was the last that matters."""

_PIECE_BYTES = 1 << 16
"""A compressed body is inflated in pieces of about this size, so that its limit holds."""
_HEADER_BYTES = 1 << 16
_IDLE_SECONDS = 30.0
_LINGER_SECONDS = 1.0
"""How long a stream may stay open after its last event."""


class Response(Struct, gc=False):
    """`headers` ignores letter case. `body` is empty if a sink took it."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection(asyncio.Protocol):
    """Tells `on_free` when it can take another request, and `on_lost` when it has closed.

    It has no timer: its owner calls `expire` once `deadline` has passed.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        origin: str,
        on_free: Callable[["Connection"], None],
        on_lost: Callable[["Connection"], None],
    ) -> None:
        self._loop, self._origin, self._on_free, self._on_lost = loop, origin, on_free, on_lost
        self._parser = HttpResponseParser(
            cast(Any, self),
            loop,
            _PIECE_BYTES,
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
            read_until_eof=True,
        )
        self.transport: asyncio.Transport
        self.deadline = monotonic() + _IDLE_SECONDS
        self.waiter: asyncio.Future[Response] | None = None
        self.head_only = False
        """Stop at the headers, as for HEAD and CONNECT, and never offer the connection again."""
        self.single_use = False
        self._head: RawResponseMessage | None = None
        self._payload: StreamReader | None = None
        self._pieces: list[bytes] = []
        self._sink: Sink | None = None
        self._room = 0
        self._used = self._heard = False

    def send(
        self, request: bytes, deadline: float, max_bytes: int, sink: Sink | None
    ) -> "asyncio.Future[Response]":
        self.waiter = waiter = self._loop.create_future()
        self.deadline, self._room, self._sink, self._heard = deadline, max_bytes, sink, False
        self.transport.write(request)
        return waiter

    def expire(self) -> None:
        self.fail(Fault(Kind.TIMEOUT, f"{self._origin} did not finish its reply in time"))

    def fail(self, error: Exception | None) -> None:
        """Close at once, and give `error` to whoever waits."""
        waiter, self.waiter, self._payload, self._sink = self.waiter, None, None, None
        if waiter and error and not waiter.done():
            waiter.set_exception(error)
        self._pieces = []
        self.transport.abort()
        self._on_lost(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.waiter is None and self._payload is None:
            return self.fail(None)  # Nobody asked: it could pass for the next request's reply.
        self._heard = True
        # The parser stops whenever it has a piece ready, and goes on when it is fed nothing.
        while self._parse(data) and (self._drain() or data) and self._payload is not None:
            data = b""

    def connection_lost(self, exc: Exception | None) -> None:
        if self._payload is not None and exc is None:
            try:
                self._parser.feed_eof()
            except Exception as error:
                exc = error
            else:
                self.data_received(b"")
        when = "before its reply was complete" if self._heard else "without a reply"
        message = f"{self._origin} closed the connection {when}"
        self.fail(Fault(Kind.NETWORK, message, stale=self._used and not self._heard))

    def pause_reading(self) -> None:
        """Called by aiohttp's reader when it holds a full piece."""
        self._parser.pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """Called by aiohttp's reader. `data_received` resumes the parser itself."""

    def _parse(self, data: bytes) -> bool:
        try:
            for head, payload in self._parser.feed_data(data)[0]:
                if self._payload is not None:
                    raise ValueError("two replies to one request")
                if head.code >= 200:
                    self._head, self._payload = head, payload
                    if self._sink and not _is_event_stream(head):
                        self._sink = None
            if self._payload is not None and (problem := self._payload.exception()):
                raise problem
        except Exception as error:
            message = f"{self._origin} sent a reply that is not valid HTTP ({type(error).__name__})"
            self.fail(Fault(Kind.NETWORK, message))
        return self._payload is not None

    def _drain(self) -> bool:
        """Take what the parser has read of the body; false if there was nothing."""
        head, payload = self._head, self._payload
        assert head is not None and payload is not None
        piece = payload.read_nowait()
        if piece and self.waiter:
            if self._sink:
                try:
                    if self._sink(piece):
                        self._answer(head)
                        self.deadline = monotonic() + _LINGER_SECONDS
                except Exception as error:
                    self.fail(error)
                    return False
            else:
                self._pieces.append(piece)
                self._room -= len(piece)
                if self._room < 0:
                    self.fail(Fault(Kind.OVERSIZE, f"the reply from {self._origin} is too large"))
                    return False
        if self.head_only:
            self._payload = None
            self._answer(head)
        elif payload.is_eof():
            self._payload = self._head = None
            self._answer(head)
            if head.should_close or self.single_use or self.transport.is_closing():
                self.fail(None)
            else:
                self._used, self.deadline = True, monotonic() + _IDLE_SECONDS
                self._on_free(self)
        return bool(piece)

    def _answer(self, head: RawResponseMessage) -> None:
        waiter, self.waiter, self._sink = self.waiter, None, None
        if waiter and not waiter.done():
            waiter.set_result(Response(head.code, head.headers, b"".join(self._pieces)))
        self._pieces.clear()


def _is_event_stream(head: RawResponseMessage) -> bool:
    return head.code == 200 and "event-stream" in head.headers.get("content-type", "").lower()
