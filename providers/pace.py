"""The rate that a server allows, learnt from which requests it refuses."""

from math import inf

_FIRST_RATE, _SLOWEST, _FASTEST = 100.0, 0.5, 100_000.0
_EVIDENCE = 3
"""Refusals that make one measurement."""


class Pace:
    """Requests a second. It creeps up, ever faster, and drops to what was seen to get through."""

    def __init__(self, sent: int) -> None:
        self.rate = _FIRST_RATE
        self._known = inf
        """A rate that worked lately: below it, the pace recovers quickly."""
        self._changed_at = sent
        self._refusals: list[int] = []
        self._calm = 0

    def quicken(self) -> None:
        """One more request has left, which this pace had held back."""
        self._calm += 1
        if self._known == inf:
            growth = 0.05
        elif self.rate < self._known:
            growth = min(0.3, self._known / self.rate - 1)
        else:
            growth = min(0.00003 * self._calm, 0.05)
        self.rate = min(self.rate * (1 + growth), _FASTEST)

    def refused(self, number: int, sent: int) -> bool:
        """Take in a refusal of request `number`. True if the server now refuses every request."""
        if number <= self._changed_at:
            return False
        self._refusals.append(number)
        if len(self._refusals) < _EVIDENCE:
            return False
        passed = 1 - (_EVIDENCE - 1) / (max(self._refusals) - min(self._refusals))
        self.rate = max(self.rate * max(passed, 0.4) * 0.97, _SLOWEST)
        self._known = self.rate if passed or self._known == inf else self._known * 0.97
        self._changed_at, self._refusals, self._calm = sent, [], 0
        return not passed
