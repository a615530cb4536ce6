"""The one HTTP transport. It makes single attempts; `retries.persist` repeats them."""

from collections.abc import Mapping
from time import monotonic

from luma.providers.connection import Response, Sink
from luma.providers.faults import Fault, Kind
from luma.providers.limiter import Limiter
from luma.providers.pool import Pool
from luma.providers.routes import Route, parse_url, proxy_for

__all__ = ["Response", "Route", "Transport"]

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_MAX_REDIRECTS = 10


class Transport:
    """Keeps connections between requests. It belongs to the event loop that first uses it."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._limiters: dict[str, Limiter] = {}

    def route(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        *,
        direct: bool = False,
        confined: bool = False,
    ) -> Route:
        """Raises Fault for a bad method, URL or header. A `direct` route takes no proxy."""
        parsed = parse_url(url)
        return Route(method, parsed, headers, None if direct else proxy_for(parsed), confined)

    def limiter(self, origin: str) -> Limiter:
        """The limiter that all plain HTTP requests to `origin` share."""
        if origin not in self._limiters:
            self._limiters[origin] = Limiter()
        return self._limiters[origin]

    async def exchange(
        self,
        route: Route,
        body: bytes,
        seconds: float,
        max_bytes: int,
        sink: Sink | None = None,
        *,
        once: bool = False,
    ) -> Response:
        """Send one request and follow its redirects, or raise Fault.

        An event stream goes to `sink`, which must keep its own limit. A request that may be sent
        only `once` gets a new connection, so that a stale one cannot leave it in doubt.
        """
        pool, hops = self._pool, 0
        while True:
            if not once and (idle := pool.idle.get(route.way)):
                connection = idle.pop()
            else:
                try:
                    connection = await pool.connect(route, seconds, fresh=once)
                except Fault as fault:
                    fault.sent = hops > 0
                    raise
            deadline = monotonic() + seconds
            if deadline < pool.next_sweep:
                pool.sweep_by(deadline)
            connection.head_only, connection.single_use = route.method == "HEAD", once
            waiter = connection.send(route.request(body), deadline, max_bytes, sink)
            try:
                response = await waiter
            except Fault as fault:
                if fault.stale:
                    pool.drop_idle(route.way)
                raise
            finally:
                if connection.waiter is waiter or route.method == "HEAD":
                    connection.fail(None)
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response
            if (hops := hops + 1) > _MAX_REDIRECTS:
                raise Fault(Kind.PERMANENT, f"{route.origin} redirects in a loop")
            seconds = deadline - monotonic()
            route, body = route.redirected(response.status, response.headers["location"], body)

    async def close(self) -> None:
        await self._pool.close()
