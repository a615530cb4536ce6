"""One row of the benchmark's table, and the timing that most rows share."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Row(Struct, frozen=True):
    """Luma beside a baseline, both measured in this run. The target bounds `luma / baseline`."""

    measure: str
    luma: float
    baseline: float
    unit: str
    against: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.luma / self.baseline

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or self.ratio)

    def markdown(self) -> str:
        target = f"≤ {self.at_most:.3g}" if self.at_most else ""
        target = f"≥ {self.at_least:.3g}" if self.at_least else target
        cells = (
            self.measure,
            self._figure(self.luma),
            f"{self._figure(self.baseline)}, {self.against}",
            f"{self.ratio:.2f}",
            target + ("" if self.met else " **missed**"),
        )
        return f"| {' | '.join(cells)} |"

    def _figure(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"


def check(actual: Any, expected: Any) -> None:
    """A timing counts only if the answer was right."""
    if actual != expected:
        raise SystemExit(f"wrong answer: {actual!r:.300} in place of {expected!r:.300}")


def cpu_seconds(*works: Callable[[], Any], rounds: int = 3) -> list[float]:
    """This process's least CPU time for each work, taking turns. All must give the same answer."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        answers = []
        for index, work in enumerate(works):
            start = time.process_time()
            answers.append(work())
            best[index] = min(best[index], time.process_time() - start)
            check(answers[-1], answers[0])
    return best
