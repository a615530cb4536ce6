"""Writes that started and were never confirmed, and the other reasons why a rerun must stop."""

from itertools import pairwise
from typing import TYPE_CHECKING

from luma.core.codes import Code
from luma.core.effects import Effect
from luma.core.errors import LumaError
from luma.core.json_text import InvalidJson, parse
from luma.vm.fiber import Fiber
from luma.vm.journal.steps import Step, Steps
from luma.vm.opcodes import Op

if TYPE_CHECKING:
    from luma.vm.execution import Run

_FRESH = "--fresh forgets the journal and starts over, repeating those writes"


def resume_required(write: Step) -> LumaError:
    return LumaError(
        Code.RESUME_REQUIRED,
        f"an unfinished run made writes that are not idempotent, such as {write.label}",
        help=f"--resume goes on where it stopped; {_FRESH}",
    )


def diverged(now: str, before: str) -> LumaError:
    return LumaError(
        Code.RESUME_REQUIRED,
        f"this run has come to a different write than the unfinished one: {now}",
        notes=[f"note: the journal has {before}, which may differ only in its arguments"],
        help=f"--resume needs the program that made the journal's writes; {_FRESH}",
    )


def advice(steps: list[Step]) -> str:
    each = "" if len(steps) == 1 else ", for each ID"
    name = steps[0].position if len(steps) == 1 else "ID"
    return (
        f"look at what it writes to, then run again with --resume and --skip {name} if it "
        f"happened, or --redo {name} if it did not{each}"
    )


class Decisions:
    """What `--redo` and `--skip` say of each write in doubt. Its ID is its position."""

    def __init__(self, run: "Run", steps: Steps) -> None:
        self._steps, self._redo = steps, set(run.options.redo)
        self._skip = {
            entry.partition("=")[0]: entry.partition("=")[2] for entry in run.options.skip
        }
        self._open = {step.position: step for step in steps.in_doubt()}
        if both := self._redo & self._skip.keys():
            raise LumaError(Code.USAGE, f"{min(both)} is given to both --redo and --skip")
        for name in sorted({*self._redo, *self._skip} - self._open.keys()):
            if steps.at(name) is None:
                known = ", ".join(self._open) or "none"
                message = f"no write in doubt has the ID {name}"
                raise LumaError(Code.USAGE, message, help=f"the writes in doubt: {known}")

    def _undecided(self) -> list[Step]:
        decided = {*self._redo, *self._skip}
        return [step for name, step in self._open.items() if name not in decided]

    def _error(self) -> LumaError:
        steps = self._undecided()
        writes = "a write was" if len(steps) == 1 else f"{len(steps)} writes were"
        return LumaError(
            Code.WRITE_IN_DOUBT,
            f"{writes} started and never confirmed",
            notes=[f"  {step.position}  {step.label} {step.detail}".rstrip() for step in steps],
            help=advice(steps),
        )

    def require_for_unsettleable(self) -> None:
        """Stop before any effect if a write is in doubt that its database cannot be asked about."""
        if any(not step.token for step in self._undecided()):
            raise self._error()

    async def happened(self, fiber: Fiber, effect: Effect, step: Step) -> bool:
        """Settle `step`. If it happened, it is recorded as done."""
        name = step.position
        if name in self._redo or name in self._skip:
            happened: bool | None = name in self._skip
        else:
            happened = await effect.settle(step.token or "")
        if happened is None:
            raise self._error()
        if happened:
            self._confirm(fiber, effect, step, self._skip.get(name, ""))
        del self._open[name]
        return happened

    def _confirm(self, fiber: Fiber, effect: Effect, step: Step, given: str) -> None:
        if step.value is not None and not given:
            step.state = "done"
            self._steps.save(step)
            return
        try:
            self._steps.finish(step, effect.store(effect.mocked(parse(given or "null"))))
        except (InvalidJson, LumaError) as error:
            if given or _result_is_used(fiber):
                reason = error.message if isinstance(error, LumaError) else str(error)
                raise LumaError(
                    Code.WRITE_IN_DOUBT,
                    f"the program uses the result of {step.label}, which was never recorded",
                    notes=[f"note: {reason}"] if given else [],
                    help=f"give it as JSON: --skip '{step.position}=RESULT'",
                ) from None
            step.state = "skipped"
            self._steps.save(step)


def _result_is_used(fiber: Fiber) -> bool:
    """Whether the instruction that `fiber` is at does more with the result than drop it."""
    program = fiber.run.program
    return not any(
        program.place(function, this) == fiber.place
        and (this[0] == Op.ASK.code or following[0] == Op.POP.code)
        for function in program.bytecode.functions
        for this, following in pairwise(function.code)
    )
