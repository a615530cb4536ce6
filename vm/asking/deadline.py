"""An agent's `timeout`, which runs from the moment that an `ask`'s first request leaves."""

import asyncio
from typing import TYPE_CHECKING

from luma.core.codes import Code
from luma.core.errors import LumaError

if TYPE_CHECKING:
    from luma.providers.limiter import Limiter


class Deadline:
    """A row that only stands in line for a rate limit or a budget has no time running."""

    def __init__(self, timer: asyncio.Timeout, seconds: float) -> None:
        self._timer, self._seconds = timer, seconds
        self._successes: dict[Limiter, int] = {}
        self._failing_since: dict[Limiter, int] = {}
        self.outage: LumaError | None = None
        """What the last request met, if it would hit every row alike."""

    def began(self, limiter: "Limiter") -> None:
        if not self._successes:
            self._timer.reschedule(asyncio.get_running_loop().time() + self._seconds)
        self._successes.setdefault(limiter, limiter.successes)

    def ended(self, limiter: "Limiter", error: BaseException | None) -> None:
        if error is None:
            self.outage = None
        elif isinstance(error, LumaError):
            own = error.code is Code.PROVIDER_UNAVAILABLE and self._fails_alone(limiter)
            self.outage = None if own or error.catchable else error

    def _fails_alone(self, limiter: "Limiter") -> bool:
        """It fails again, though a later request has passed, or all those beside it have."""
        since = self._failing_since.setdefault(limiter, limiter.sent)
        others_passed = limiter.successes > self._successes[limiter]
        the_only_one = others_passed and since < limiter.sent and len(limiter.troubled) == 1
        return the_only_one or limiter.newest_success > since
