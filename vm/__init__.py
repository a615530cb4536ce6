"""Runs a Program. These names are the Python API; each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from luma.core.errors import LumaError
    from luma.vm.artifact import load
    from luma.vm.execution import Result
    from luma.vm.options import Hooks
    from luma.vm.program import Program
    from luma.vm.runtime import Runtime, run, run_async

__all__ = ["Hooks", "LumaError", "Program", "Result", "Runtime", "load", "run", "run_async"]
_HOMES = {
    "Hooks": "vm.options",
    "LumaError": "core.errors",
    "Program": "vm.program",
    "Result": "vm.execution",
    "load": "vm.artifact",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"luma.{_HOMES.get(name, 'vm.runtime')}"), name)
