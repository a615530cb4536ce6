"""Source to bytecode: `build` a file, or `compile_text`."""

from luma.compiler.build import build, compile_text

__all__ = ["build", "compile_text"]
