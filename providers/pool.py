"""The open connections: making them, keeping them, timing them out, and the open-file limit."""

import asyncio
import os
import socket
import ssl
import sys
from collections import defaultdict, deque
from contextlib import suppress
from functools import cached_property
from math import inf
from time import monotonic
from typing import Any, cast

from yarl import URL

from luma.providers.connection import Connection
from luma.providers.faults import Fault, Kind, passing_fault
from luma.providers.routes import Route, origin_of, tunnel_request

_CONNECT_SECONDS = 20.0
_ADDRESS_SECONDS = 10.0
_SPARE_FILES = 128
"""Descriptors left for the journal, databases and tools."""


class Pool:
    def __init__(self) -> None:
        self.idle: defaultdict[str, list[Connection]] = defaultdict(list)
        """By `Route.way`, the most recently used last."""
        self.next_sweep = inf
        self._open: dict[Connection, str] = {}
        self._opening = 0
        self._capacity = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._addresses: dict[tuple[str, int], tuple[float, asyncio.Future[Any]]] = {}

    async def connect(self, route: Route, seconds: float, *, fresh: bool) -> Connection:
        """A new connection, or a kept one that came free while no file could be opened."""
        while not self._has_room():
            if not fresh and (idle := self.idle.get(route.way)):
                return idle.pop()
            if spare := next((idle for idle in self.idle.values() if idle), None):
                spare[0].fail(None)
                await asyncio.sleep(0)
                continue
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn
        self._opening += 1
        try:
            async with asyncio.timeout(min(seconds, _CONNECT_SECONDS)):
                connection = await self._establish(route)
        except (OSError, UnicodeError) as error:
            raise _unreachable(route, error) from None
        finally:
            self._opening -= 1
            self._wake()
        if connection.transport.is_closing():
            raise Fault(Kind.NETWORK, f"{route.origin} closed the connection at once", sent=False)
        self._open[connection] = route.way
        return connection

    def sweep_by(self, moment: float) -> None:
        """One timer serves all the deadlines."""
        if self._timer:
            self._timer.cancel()
        now = monotonic()
        wait = min(max(moment - now, 0.01), 1.0)
        self.next_sweep = now + wait
        self._timer = asyncio.get_running_loop().call_later(wait, self._sweep)

    def drop_idle(self, way: str) -> None:
        for connection in self.idle.pop(way, ()):
            connection.fail(None)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.next_sweep = inf
        self.idle.clear()
        for connection in list(self._open):
            connection.fail(Fault(Kind.PERMANENT, "the runtime was closed"))
        await asyncio.sleep(0)

    def _sweep(self) -> None:
        now = monotonic()
        for connection in [each for each in self._open if each.deadline <= now]:
            connection.expire()
        self.next_sweep = inf
        if self._open:
            self.sweep_by(min(each.deadline for each in self._open))

    def _on_free(self, connection: Connection) -> None:
        self.idle[self._open[connection]].append(connection)
        if self._waiting:
            self._wake()

    def _on_lost(self, connection: Connection) -> None:
        way = self._open.pop(connection, "")
        if connection in (idle := self.idle.get(way, [])):
            idle.remove(connection)
        if not idle:
            self.idle.pop(way, None)
        self._wake()

    def _wake(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                return turn.set_result(None)

    def _has_room(self) -> bool:
        wanted = len(self._open) + self._opening + 1
        if wanted > self._capacity:
            self._capacity = _capacity(wanted)
        return wanted <= self._capacity

    async def _establish(self, route: Route) -> Connection:
        loop, url, proxy = asyncio.get_running_loop(), route.url, route.proxy
        connection = await self._dial(proxy or url)
        if not proxy or url.scheme == "http":
            return connection
        try:
            connection.head_only = True
            answer = await connection.send(tunnel_request(url, proxy), inf, 1 << 16, None)
            if answer.status != 200:
                message = f"the proxy answered {answer.status} to a request for {route.origin}"
                passing = passing_fault(answer.status, answer.headers, message)
                raise Fault(Kind.NETWORK if passing else Kind.PERMANENT, message, sent=False)
            inner = Connection(loop, route.origin, self._on_free, self._on_lost)
            secured = await loop.start_tls(
                connection.transport, inner, self._tls, server_hostname=url.raw_host
            )
            inner.connection_made(cast(asyncio.Transport, secured))
        except BaseException:
            connection.fail(None)
            raise
        return inner

    async def _dial(self, url: URL) -> Connection:
        loop, host, secure = asyncio.get_running_loop(), url.raw_host or "", url.scheme == "https"
        options: dict[str, Any] = {"ssl": self._tls, "server_hostname": host} if secure else {}
        if ":" in host or host.replace(".", "").isdigit():
            options |= {"host": host, "port": url.port}
        else:
            from aiohappyeyeballs import start_connection

            addresses = await self._resolve(host, url.port or 0)
            options["sock"] = await start_connection(addresses, happy_eyeballs_delay=0.25)
        connection = Connection(loop, origin_of(url), self._on_free, self._on_lost)
        await loop.create_connection(lambda: connection, **options)
        return connection

    def _resolve(self, host: str, port: int) -> "asyncio.Future[Any]":
        """A fan-out's connections share one look-up."""
        now, known = monotonic(), self._addresses.get((host, port))
        if not known or known[0] < now or (known[1].done() and known[1].exception()):
            self._addresses = {key: held for key, held in self._addresses.items() if held[0] > now}
            lookup = asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            known = (now + _ADDRESS_SECONDS, asyncio.ensure_future(lookup))
            self._addresses[host, port] = known
        return asyncio.shield(known[1])

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        bundles = {os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")}
        for bundle in bundles - {None, "", os.environ.get("SSL_CERT_FILE")}:
            try:
                context.load_verify_locations(bundle)
            except OSError as error:
                message = f"cannot read the certificates in {bundle}: {error.strerror}"
                raise Fault(Kind.PERMANENT, message, sent=False) from None
        context.set_alpn_protocols(["http/1.1"])
        return context


def _capacity(wanted: int) -> int:
    """How many connections may be open, after raising the soft limit on files if need be."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return sys.maxsize
    if wanted + _SPARE_FILES > soft != hard:
        higher = 4 * soft if hard == resource.RLIM_INFINITY else min(4 * soft, hard)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (higher, hard))
            soft = higher
    return soft - min(_SPARE_FILES, soft // 2)


def _unreachable(route: Route, error: Exception) -> Fault:
    place = f"{route.origin} through its proxy" if route.proxy else route.origin
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE can name"
        return Fault(Kind.PERMANENT, f"cannot reach {place}: {reason} its authority", sent=False)
    if isinstance(error, ssl.SSLError | socket.gaierror):
        reason = str(error.strerror)
    elif isinstance(error, OSError) and error.errno:
        reason = os.strerror(error.errno)
    else:
        reason = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
    return Fault(Kind.NETWORK, f"cannot reach {place}: {reason}", sent=False)
