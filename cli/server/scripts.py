"""Runs the lma scripts that requests bring."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

from luma.cli.server.messages import Report, Script
from luma.compiler.lma.compile import compile_lma
from luma.core.diagnostics import Source
from luma.core.errors import LumaError
from luma.core.limits import BYTES, Limits
from luma.vm.execution import Run
from luma.vm.linkage import Linkage
from luma.vm.options import Options
from luma.vm.planes.host import Visit
from luma.vm.program import Program
from luma.vm.runtime import Runtime

LIMITS = Limits(source_bytes=512 * BYTES["KB"], value_bytes=32 * BYTES["MB"])
_NAME = "script.lma"
_SMALL = 4096
"""A script this short compiles in a millisecond or two, and is worth keeping."""


def _compile(text: str) -> Program:
    """Also lays the code out, which for a long script must not wait for the event loop's thread."""
    program = Program(compile_lma(Source(_NAME, text), LIMITS))
    program.derived(Linkage, partial(Linkage, program)).layout(program.bytecode.main)
    return program


class LmaScripts:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._small = lru_cache(maxsize=256)(_compile)
        self._compiler = ThreadPoolExecutor(1, "compile")

    async def run(self, script: Script, visit: Visit, *, check_only: bool) -> Report:
        report, text, host = Report(trace=visit.trace), script.source, visit.host
        visit.patient = False
        try:
            if len(text) <= _SMALL:
                program = self._small(text)
            else:
                program = await asyncio.wrap_future(self._compiler.submit(_compile, text))
            if not check_only:
                options = Options(
                    inputs=script.inputs or {},
                    root=host.root,
                    limit=LIMITS,
                    environment=host.variables,
                    on_print=report.output.append,
                    host=visit,
                )
                run = Run(self._runtime, program, options)
                run.root = host.root  # Resolving it again would be a tenth of a request's time.
                report.result = (await run.execute()).value
        except LumaError as error:
            report.fail(error, _NAME)
        return report

    async def close(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)
