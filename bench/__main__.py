"""Runs the benchmarks and prints their table. A module takes part by having `measure()`."""

import argparse
from importlib import import_module
from pathlib import Path

import msgspec

AREAS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef measure(" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(AREAS))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    args = parser.parse_args()
    if unknown := set(args.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    print("| Measure | Luma | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    rows = []
    for area in args.areas or AREAS:
        for row in import_module(f"bench.{area}").measure():
            print(row.markdown(), flush=True)
            rows.append(row)
            if args.json:
                args.json.write_bytes(msgspec.json.encode(rows))


main()
