"""`lumac build`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from luma.cli.arguments import add_limit
from luma.cli.dispatch import show
from luma.compiler.build import build_file
from luma.core.limits import parse_limits


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .luma or .lma file")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="where to write; FILE.lumac by default"
    )
    parser.add_argument("--force", action="store_true", help="build even if nothing has changed")
    add_limit(parser)


def main(args: Namespace) -> int:
    output = args.output or args.file.with_suffix(".lumac")
    program, _ = build_file(args.file, output, args.force, parse_limits(dict(args.limit)))
    show(program.warnings)
    return 0
