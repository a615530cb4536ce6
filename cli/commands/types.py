"""Print a program's types for Python or TypeScript."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a program, or its .lumac")
    parser.add_argument("--lang", choices=("python", "typescript"), required=True)


def main(args: Namespace) -> int:
    from luma.cli.typegen.python import PythonWriter
    from luma.cli.typegen.typescript import TypeScriptWriter
    from luma.compiler import build
    from luma.vm import load

    program = load(args.file) if args.file.suffix == ".lumac" else build(args.file)
    writer = PythonWriter if args.lang == "python" else TypeScriptWriter
    sys.stdout.buffer.write(writer(program.bytecode).render().encode())
    return 0
