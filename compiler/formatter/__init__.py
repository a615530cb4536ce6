"""From a syntax tree back to text."""

from luma.compiler.formatter.printer import spell

__all__ = ["spell"]
