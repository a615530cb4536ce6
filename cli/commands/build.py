"""`lumac build`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from luma.cli.arguments import add_limit
from luma.cli.dispatch import confirm, show
from luma.compiler.build import build, build_file
from luma.core.limits import parse_limits


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .luma or .lma file")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="where to write; FILE.lumac by default"
    )
    parser.add_argument("--force", action="store_true", help="build even if nothing has changed")
    add_limit(parser)
    parser.set_defaults(parser=parser)


def main(args: Namespace) -> int:
    if args.file.is_dir():
        args.parser.error(f"{args.file} is a folder; name the program's main file")
    output = args.output or args.file.with_suffix(".lumac")
    if output.is_dir():
        args.parser.error(f"-o: {output} is a folder; name a file, such as {output / 'main.lumac'}")
    limits = parse_limits(dict(args.limit))
    program, written = build_file(args.file, output, args.force, limits)
    if program.bytecode.has_warnings and not written:
        program = build(args.file, limits=limits)
    show(program.warnings)
    confirm(f"built {output}" if written else f"{output} is up to date")
    return 0
