"""aiohttp's response parser, without the rest of aiohttp.

`import aiohttp` loads the whole client and reads the certificate store twice, which is most of a
cold start. So the package's own module runs only when something first asks for one of its names.
"""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any


def _import_lazily(name: str) -> None:
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.loader is None:
        return
    package, loader = module_from_spec(spec), spec.loader

    def finish(attribute: str) -> Any:
        if attribute == "hdrs":  # `from . import hdrs` asks before it imports the submodule.
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish
    sys.modules[name] = package


_import_lazily("aiohttp")

from aiohttp.http_parser import HttpResponseParser, RawResponseMessage  # noqa: E402
from aiohttp.streams import StreamReader  # noqa: E402

__all__ = ["HttpResponseParser", "RawResponseMessage", "StreamReader"]
