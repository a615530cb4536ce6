"""The layer of `--plan`. Reads are real; asks, writes and paid tools are counted and skipped."""

import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sized
from contextlib import closing
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from luma.core.codes import Code
from luma.core.diagnostics import Place
from luma.core.effects import Access, Effect
from luma.core.errors import LumaError
from luma.vm.fanout import Body
from luma.vm.fiber import Fiber, Layer
from luma.vm.journal.layer import journal_path
from luma.vm.opcodes import Op
from luma.vm.operations import SKIPPED
from luma.vm.plan.dependence import Dependence
from luma.vm.plan.stand_in import stand_in
from luma.vm.store import storage_errors

if TYPE_CHECKING:
    from luma.vm.execution import Run

_PROMPTS_SHOWN = 3
_MOST_GUESSED_TURNS = 10_000
"""Ends a loop that waits for an answer which no stand-in will ever be."""


class Site(Struct):
    """One effect in the source. `unknown` says what about it depends on an answer."""

    kind: str
    name: str
    source: str
    calls: int = 0
    rows: int | None = None
    unknown: list[str] = []


class AskSite(Site):
    """Each range is the least and the most for the calls that are not `held` by the journal."""

    model: str = ""
    held: int = 0
    input_tokens: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    output_tokens: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    cost: list[float] | None = msgspec.field(default_factory=lambda: [0.0, 0.0])
    prompts: list[list[dict[str, str]]] = []


class Planner(Layer):
    def __init__(self, run: "Run", inputs: dict[str, Any]) -> None:
        self._run = run
        self._reads: dict[Place, Site] = {}
        self._skipped: dict[Place, Site] = {}
        self._asks: dict[tuple[Place, str], AskSite] = {}
        self._dependence = Dependence(run.machine.linkage, ())
        self._guessed = False
        self._stops: dict[str, int] = defaultdict(int)
        self._held: defaultdict[bytes, list[bytes]] = defaultdict(list)
        if (path := journal_path(run, inputs)).exists():
            with storage_errors(path), closing(sqlite3.connect(path)) as db:
                for request, value in db.execute("select request, value from answers"):
                    self._held[request].append(value)

    async def perform(self, fiber: Fiber, effect: Effect) -> Any:
        place = fiber.place
        if (
            self._guessed
            and place in self._dependence.counts
            and fiber.ordinal > _MOST_GUESSED_TURNS
        ):
            raise LumaError(Code.FAILED, "this repeats until an answer ends it", fatal=True)
        if effect.access is Access.ANSWER:
            return self._ask(place, effect)
        if effect.access is Access.READ and not effect.paid:
            if self._guessed and place in self._dependence.arguments:
                raise LumaError(Code.FAILED, "what this reads depends on an answer", fatal=True)
            result = await effect.perform()
            if effect.kind in ("query", "file", "http", "tool"):
                site = self._count(self._reads, place, effect)
                rows = effect.store(result) if effect.kind in ("query", "file") else None
                if isinstance(rows, Sized) and not isinstance(rows, str | dict):
                    site.rows = (site.rows or 0) + len(rows)
            return result
        is_new = place not in self._skipped
        self._count(self._skipped, place, effect)
        if is_new:
            self._dependence = Dependence(self._run.machine.linkage, self._skipped)
        return self._guess(effect)

    def _count(self, sites: dict[Place, Site], place: Place, effect: Effect) -> Site:
        if (site := sites.get(place)) is None:
            site = sites[place] = Site(effect.kind, effect.name, str(place))
        site.calls += 1
        return site

    def _guess(self, effect: Effect) -> Any:
        self._guessed = True
        return stand_in(effect.result_type, self._run.schemas)

    def _ask(self, place: Place, effect: Effect) -> Any:
        preview = effect.preview()
        assert preview
        if (site := self._asks.get((place, preview.model))) is None:
            site = AskSite("ask", effect.name, str(place), model=preview.model)
            self._asks[place, preview.model] = site
        site.calls += 1
        stored = self._held.get(effect.digest()) if self._held else None
        while stored:
            try:
                result = effect.restore(msgspec.json.decode(stored.pop(0)))
            except LumaError:
                continue
            site.held += 1
            return result
        site.input_tokens = _added(site.input_tokens, preview.input_tokens)
        site.output_tokens = _added(site.output_tokens, preview.output_tokens)
        site.cost = site.cost and preview.cost and _added(site.cost, preview.cost)
        if len(site.prompts) < _PROMPTS_SHOWN:
            site.prompts.append([{"role": role, "text": text} for role, text in preview.messages])
        return self._guess(effect)

    async def _until_lost(self, work: Awaitable[Any]) -> Any:
        """A failure after a stand-in says nothing of the real run: the plan just ends there."""
        try:
            return await work
        except Exception as failure:
            error = self._run.machine.locate(failure)
            lost = error.catchable or error.code in (Code.FAILED, Code.RUNTIME_ERROR)
            if not (self._guessed and lost):
                raise error from None
            self._stops[str(error.place)] += 1
            return SKIPPED

    def bound(self, body: Body, fiber: Fiber) -> Callable[..., Awaitable[Any]]:
        """As the run's executor, it lets each element of a fan-out be lost on its own."""
        run_body = body.bound(fiber)
        return lambda *arguments: self._until_lost(run_body(*arguments))

    async def report_on(self, program: Awaitable[Any]) -> Any:
        await self._until_lost(program)
        asks = [*self._asks.items()]
        if self._guessed:
            asks += self._unreached()
            for place, site in [*self._skipped.items(), *((key[0], ask) for key, ask in asks)]:
                site.unknown += ["count"] * (place in self._dependence.counts)
                site.unknown += ["request"] * (place in self._dependence.arguments)
        sites = [site for _, site in asks]
        costs = [site.cost for site in sites if site.cost]
        total = {
            "calls": sum(site.calls - site.held for site in sites),
            "held": sum(site.held for site in sites),
            "input_tokens": _added([0, 0], *(site.input_tokens for site in sites)),
            "output_tokens": _added([0, 0], *(site.output_tokens for site in sites)),
            "cost": _added([0.0, 0.0], *costs) if len(costs) == len(sites) else None,
            "complete": not self._stops and not any(site.unknown for site in sites),
        }
        plan = {
            "reads": list(self._reads.values()),
            "asks": sites,
            "skipped": list(self._skipped.values()),
            "stopped_at": self._stops,
            "total": total,
        }
        return self._run.redact(msgspec.to_builtins(plan))

    def _unreached(self) -> list[tuple[tuple[Place, str], AskSite]]:
        """The asks that another answer than the stand-in might have led to."""
        program, reached = self._run.program, {place for place, _ in self._asks}
        places = {
            program.place(function, instruction)
            for function in program.bytecode.functions
            for instruction in function.code
            if instruction[0] == Op.ASK.code
        }
        unreached = sorted((places & self._dependence.counts) - reached, key=str)
        return [((place, ""), AskSite("ask", "", str(place))) for place in unreached]


def _added(*ranges: Any) -> list[Any]:
    return [sum(bounds) for bounds in zip(*ranges, strict=True)]
