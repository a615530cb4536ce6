"""Each file in `diagnostics/` ends with what the compiler says of it, on lines that start `//|`.

After changing a message, run this with UPDATE_SNAPSHOTS=1 and read the difference.
"""

import os
from pathlib import Path

import pytest

from luma.compiler import compile_text
from luma.core.errors import CompileError

SNAPSHOTS = sorted((Path(__file__).parent / "diagnostics").glob("*.luma"))


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_snapshot(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = path.read_text(encoding="utf-8").partition("\n//|")[0].rstrip() + "\n"
    try:
        found = compile_text(source).warnings
    except CompileError as error:
        found = error.diagnostics
    assert found
    lines = "\n\n".join(diagnostic.render() for diagnostic in found).splitlines()
    snapshot = source + "\n" + "".join(f"//| {line}".rstrip() + "\n" for line in lines)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(snapshot, encoding="utf-8", newline="\n")
    assert snapshot == path.read_text(encoding="utf-8")
