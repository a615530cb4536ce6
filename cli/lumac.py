"""`lumac`, the compiler."""

from luma.cli.start import start

COMMANDS = {
    "build": "Compile a .luma or .lma file to bytecode.",
    "check": "Report every mistake in a program, writing nothing.",
    "test": "Run the `test` blocks of a program.",
    "fmt": "Format source files.",
    "init": "Make a project that runs and has a test.",
    "schema": "Print a schema as JSON Schema.",
    "types": "Print a program's types for Python or TypeScript.",
    "dis": "List a program's bytecode.",
    "explain": "Say what an error code means and what to do.",
    "lsp": "Serve an editor over the Language Server Protocol.",
}


def main() -> int:
    return start("lumac", "Checks and compiles Luma programs; `lumavm` runs them.", COMMANDS)
