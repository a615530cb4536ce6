"""aiohttp's response parser, without the rest of aiohttp.

`import aiohttp` loads the whole client and reads the certificate store twice, which is most of a
cold start. So the package's own module runs only when something first asks for one of its names.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from threading import RLock
from typing import Any


def _import_lazily(name: str) -> None:
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.loader is None:
        return
    package, loader = module_from_spec(spec), spec.loader
    lock, begun = RLock(), False

    def finish(attribute: str) -> Any:
        nonlocal begun
        # aiohttp's own modules ask for these two kinds of name while they are half imported.
        if attribute == "__version__":
            return import_module("importlib.metadata").version(name)
        if not attribute.startswith("__") and find_spec(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        with lock:
            if not begun:
                begun = True
                loader.exec_module(package)
        if attribute not in vars(package):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return vars(package)[attribute]

    vars(package)["__getattr__"] = finish
    sys.modules[name] = package


_import_lazily("aiohttp")

from aiohttp.http_parser import HttpResponseParser, RawResponseMessage  # noqa: E402
from aiohttp.streams import StreamReader  # noqa: E402

__all__ = ["HttpResponseParser", "RawResponseMessage", "StreamReader"]
