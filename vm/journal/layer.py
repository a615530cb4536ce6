"""The journal as a layer: what it stores of each effect, and what it gives back on a rerun."""

from collections.abc import Awaitable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from luma.core.codes import Code
from luma.core.effects import Access, Effect
from luma.core.errors import LumaError
from luma.core.values import encode, encode_sorted
from luma.vm.fiber import Fiber, Layer
from luma.vm.journal import doubt
from luma.vm.journal.answers import Answers
from luma.vm.journal.file import JournalFile, remove
from luma.vm.journal.steps import Step, Steps
from luma.vm.usage import Spending, Spent

if TYPE_CHECKING:
    from luma.vm.execution import Run


def journal_path(run: "Run", inputs: dict[str, Any]) -> Path:
    owner = encode_sorted([run.name, inputs, run.context, run.options.run_key])
    return run.state_dir / f"journal-{sha256(owner).hexdigest()[:24]}.sqlite"


class _CarriedSpending(Spending):
    def __init__(self, file: JournalFile) -> None:
        self._file = file
        self._carried = {row[0]: Spent(*row[1:]) for row in file.read("select * from spending")}

    def carried(self, budget: str) -> Spent:
        return self._carried.get(budget, Spent())

    def note(self, budget: str, total: Spent) -> None:
        row = budget, total.calls, total.tokens, total.cost
        self._file.write("insert or replace into spending values (?, ?, ?, ?)", row)


class Journal(Layer):
    """A `replayable` program can make writes that must not repeat, so all its effects are kept."""

    def __init__(self, run: "Run", inputs: dict[str, Any], replayable: bool) -> None:
        self.run, self.replayable, self.succeeded = run, replayable, False
        path, options = journal_path(run, inputs), run.options
        run.lock(path.stem, "the journal of this program, with the same inputs")
        if options.fresh:
            remove(path)
        self.file = JournalFile(path)
        self.steps = Steps(self.file)
        run.enter(self)
        self.decisions = doubt.Decisions(run, self.steps)
        wrote = self.steps.first_write()
        resume = bool(options.resume or options.redo or options.skip)
        if wrote and not resume:
            raise doubt.resume_required(wrote)
        self.decisions.require_for_unsettleable()
        self.wrote, self.replaying = bool(wrote), resume and self.steps.any()
        self.replayable |= self.replaying
        self._begin()
        run.spending = _CarriedSpending(self.file)

    def _begin(self) -> None:
        bytecode = self.run.program.bytecode
        program = sha256(encode([bytecode.compiler, bytecode.sources])).digest()
        earlier = self.file.read("select * from runs order by number").fetchall()
        started = max((number for number, _, replayed in earlier if not replayed), default=0)
        self.edited = any(row[1] != program for row in earlier if row[0] >= started)
        number = self.file.write("insert into runs values (null, ?, ?)", (program, self.replaying))
        if self.replaying:
            self.steps.index()
            if self.edited:
                self.steps.expect_writes()
        elif earlier:
            self.steps.clear()
        pinned_from = started if self.replaying and not self.edited else number
        self.answers = Answers(self.file, number, pinned_from, self.replaying or not self.edited)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        keep = not self.succeeded
        try:
            if keep and isinstance(error, LumaError) and error.origins and self.replayable:
                self.steps.forget_failures(error.origins)
            if keep:
                tables = (f"exists (select 1 from {t})" for t in ("answers", "steps", "spending"))
                keep = self.file.read("select " + " or ".join(tables)).fetchone()[0]
        except LumaError:
            pass  # The run's own error matters more, and the file is as it was.
        self.file.close(keep)

    def perform(self, fiber: Fiber, effect: Effect) -> Awaitable[Any]:
        if self.replayable:
            return self._step(fiber, effect, fiber.position)
        if effect.access is Access.ANSWER:
            return self._answer(fiber, effect, fiber.position, effect.digest())
        return effect.perform()

    async def _answer(self, fiber: Fiber, effect: Effect, position: str, request: bytes) -> Any:
        for stored in self.answers.take(request, position) if self.answers.held else ():
            try:
                result = effect.restore(stored)
            except LumaError as error:
                if not error.catchable:
                    raise
            else:
                self.run.usage.reused += effect.kind == "ask"
                return result
        # Effects within this one take positions under it, so reusing it moves no later position.
        outer = fiber.path, fiber.ordinal, fiber.held
        fiber.path, fiber.ordinal = position + ":", 0
        if fiber.held is None and self.replayable:
            fiber.held = []
        try:
            result = await effect.perform()
        finally:
            fiber.path, fiber.ordinal, fiber.held = outer
        if effect.keeps(result):
            self.answers.add((request, position, encode(effect.store(result))))
            await self.file.saved()
        elif fiber.held is not None:
            fiber.held.append((request, position, encode(effect.store(result))))
        return result

    async def _step(self, fiber: Fiber, effect: Effect, position: str) -> Any:
        request, once = effect.digest(), effect.access is Access.WRITE
        step = Step(0, position, request, once, f"{effect.kind} {effect.name} at {fiber.place}")
        if self.replaying and (recorded := await self._recorded(fiber, effect, step)):
            if recorded.state == "skipped":
                return None
            return effect.restore(self.steps.outcome(recorded))
        try:
            if effect.access is Access.ANSWER:
                return await self._answer(fiber, effect, position, request)
            if once and effect.defers_intent:
                effect.intent = partial(self._intend, fiber, effect, step)
            elif once:
                await self._intend(fiber, effect, step, None, None)
            result = await effect.perform()
        except LumaError as error:
            # An ask's turn that failed is asked again, as is whatever would hit every row alike.
            if error.catchable and effect.kind != "round":
                told = [error.code, *self.run.redact([error.message, error.help, error.notes])]
                self.steps.fail(step, told)
                await self.file.saved()
            elif step.id and error.code is not Code.WRITE_IN_DOUBT:
                self.steps.drop(step)
            elif error.code is Code.WRITE_IN_DOUBT and step.id:
                error.help = doubt.advice([step])
            raise
        if once or effect.keeps(result):
            self.steps.finish(step, effect.store(result))
            await self.file.saved()
        return result

    async def _intend(
        self, fiber: Fiber, effect: Effect, step: Step, token: str | None, result: Any
    ) -> None:
        # The turns that led the model to this write must replay, even those that were invalid.
        while fiber.held:
            self.answers.add(fiber.held.pop(0))
        step.token, step.detail = token, self.run.redact(effect.detail())
        step.value = encode(effect.store(result)) if effect.defers_intent else None
        self.steps.save(step)
        await self.file.saved(durable=True)

    async def _recorded(self, fiber: Fiber, effect: Effect, step: Step) -> Step | None:
        """The record that stands in for this effect; None if it has to be performed."""
        found = self.steps.at(step.position)
        if found and found.request != step.request:
            made = found.once and found.state != "failed"
            if made or (self.wrote and effect.access in (Access.WRITE, Access.IDEMPOTENT)):
                raise doubt.diverged(step.label, found.label)
            self.steps.drop(found)
            found = None
        if found is None:
            if self.edited and step.once and (label := self.steps.passed_over(step.position)):
                raise doubt.diverged(step.label, label)
            return None
        if self.edited and found.once:
            self.steps.met(found)
        if found.state == "intent" and not await self.decisions.happened(fiber, effect, found):
            self.steps.drop(found)
            return None
        return found
