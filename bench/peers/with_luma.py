"""Luma through its Python API. The `run_key` turns the journal on, as it is for `lumavm run`."""

import sys

from luma.vm import load, run

calls, concurrency = map(int, sys.argv[1:])
inputs = {"n": calls, "c": concurrency}
print(run(load("job.lumac"), inputs=inputs, run_key="bench").value)
