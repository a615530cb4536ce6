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


def test_a_syntax_error_hides_no_other_mistake_and_causes_none():
    source = """\
        schema Row { id int, name: string }
        total = (1 +
        pure fn f(row: Row) -> int { row.id + }
        print(total, f({id: 1}), nope)
    """
    with pytest.raises(CompileError) as caught:
        compile_text(source)
    found = [(each.place.line, each.code) for each in caught.value.diagnostics]
    assert found == [*((line, "SYNTAX_ERROR") for line in (1, 2, 3)), (4, "UNKNOWN_NAME")]
