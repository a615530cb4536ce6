"""The options of a run. Each option of `lumavm run` is the keyword of the same name."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from luma.core.diagnostics import Place
from luma.core.limits import Limits

if TYPE_CHECKING:
    from luma.vm.telemetry.events import Event

PathName = str | PathLike[str]
Approver = Callable[[str, dict[str, Any], dict[str, Any]], bool | Awaitable[bool]]
"""Given a tool's name, its arguments and the context, says whether the write may run."""


class TextChunk(Struct, frozen=True):
    """A piece of a streamed reply, not yet validated.

    `ask` tells concurrent replies apart. `first` marks the start of a reply: if an earlier one came
    for the same `ask`, it was broken or invalid, and this one replaces it.
    """

    text: str
    ask: str
    first: bool


class Hooks(Struct, frozen=True):
    """Functions that watch a run. One that is not set costs nothing."""

    on_event: "Callable[[Event], object] | None" = None
    on_op: Callable[[str, Place], object] | None = None
    """Called before each instruction, with its opcode's name and its place."""
    on_text: Callable[[TextChunk], object] | None = None


class Options(Struct, frozen=True, kw_only=True):
    inputs: Mapping[str, Any] = {}
    input_file: Mapping[str, PathName] = {}
    context: Mapping[str, Any] = {}
    root: PathName | None = None
    state_dir: PathName | None = None
    tools: PathName | Mapping[str, Callable[..., Any]] | Sequence[Callable[..., Any]] | None = None
    """A module's path, or the functions themselves."""
    approve: Approver | Sequence[str] = ()
    """A function, or the names of the tools whose writes are approved."""
    hooks: "Hooks | Callable[[Event], object]" = Hooks()
    """A bare function is `on_event`."""
    trace_file: PathName | None = None
    trace_format: Literal["json", "jsonl", "otel"] | None = None
    trace_content: bool = False
    trace_ops: bool = False
    profile: bool = False
    max_cost: float | None = None
    timeout: float | str | None = None
    limit: Limits | Mapping[str, float | str] = {}
    plan: bool = False
    resume: bool = False
    fresh: bool = False
    redo: Sequence[str] = ()
    skip: Sequence[str] = ()
    no_journal: bool = False
    record: PathName | None = None
    replay: PathName | None = None
    executor: Literal["local", "ray"] = "local"
    quiet: bool = False

    # These have no flag.
    run_key: str | None = None
    """Gives an embedded run a journal, which runs with the same key, inputs and context share."""
    environment: Mapping[str, str] | None = None
    """Replaces the process's variables and the root's `.env`."""
    on_print: Callable[[str], object] | None = None
    """Takes what the program prints, in place of standard error."""
    host: Any = None
    """For lma scripts: what the install offers, and to whom."""
    test: int | None = None
    """Runs this one of the program's tests in place of its top-level code."""
