import pytest
from hypothesis import given
from hypothesis import strategies as st

from luma.core.values import equal
from luma.vm import run

ROW = "schema Row { n: int, s: string? }\n"
LINES = '{"n": 1, "s": "a\u2028b"}\n{"n": 2.0, "extra": 0}\n'
ROWS = [{"n": 1, "s": "a\u2028b"}, {"n": 2, "s": None}]
SAVED = {
    "clean": LINES,
    "windows": "\ufeff" + LINES.replace("\n", "\r\n"),
    "old mac": LINES.replace("\n", "\r"),
    "blank lines and no last end": "\n" + LINES.replace("\n", "\n \n").rstrip(),
}
BROKEN = {
    '{\n"n": 1,\n}': "line 3: not valid JSON: trailing comma",
    '// note\n{"n": 1}': "line 1: not valid JSON: JSON has no comments",
    '{"n": NaN}': "no NaN",
    "{'n': 1}": "double quotes",
    '{"n": 1, "n": 2}': "repeated",
    '{"n": 1': "ends too soon",
    LINES: "io.readJsonl",
    " \n": "empty",
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_json_lines_give_the_clean_result(project, name):
    project.write("in.jsonl", SAVED[name].encode())
    assert project.run(ROW + 'io.readJsonl("in.jsonl", Row)').value == ROWS


@pytest.mark.parametrize("text", BROKEN)
def test_broken_json_is_explained(project, text):
    project.write("in.json", text.encode())
    project.fails('io.readJson("in.json")', "IO_ERROR", "in.json", BROKEN[text])


def test_json_from_powershell_needs_its_encoding(project):
    project.write("in.json", '{"n": 1}\r\n'.encode("utf-16"))
    project.fails(ROW + 'io.readJson("in.json", Row)', "IO_ERROR", "utf-16")
    assert project.run(ROW + 'io.readJson("in.json", Row, {encoding: "utf-16"}).n').value == 1


@pytest.mark.parametrize("text", ['[{"n": 1}]', '[\n{"n": 1}\n]', '{\n"n": 1\n}'])
def test_one_document_is_not_a_file_of_bad_rows(project, text):
    project.write("in.jsonl", text)
    source = ROW + 'parallel over r in io.readJsonl("in.jsonl", Row) { r.n } catch e { 0 }'
    project.fails(source, "IO_ERROR", "io.readJson")


def test_bad_lines_reach_the_handler_or_stop_the_read(project):
    project.write("in.jsonl", '{"n": 1}\n\n{"n": \n{"n": "x"}\n{"n": 4}\n')
    source = ROW + 'parallel over r in io.readJsonl("in.jsonl", Row) { r.n } catch e { e.row }'
    assert list(project.run(source).value) == [1, '{"n": ', {"n": "x"}, 4]
    project.fails(ROW + 'io.readJsonl("in.jsonl", Row)', "VALIDATION_FAILED", "in.jsonl line 3")


def test_text_is_read_as_if_it_were_saved_cleanly(project):
    project.write("a.txt", "\ufeffé\r\nb\r\n".encode())
    source = '[io.readText("a.txt"), io.readText("a.txt", {raw: true})]'
    assert project.run(source).value == ["é\nb\n", "é\r\nb\r\n"]
    project.fails('io.readText("a.txt", {encoding: "hex"})', "IO_ERROR", "not an encoding")


def test_what_is_written_reads_back(project):
    program = project.build("""
        input rows: json[]
        [io.readJsonl(io.writeJsonl("a.jsonl", rows)), io.readJson(io.writeJson("a.json", rows))]
    """)
    numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
    values = st.recursive(
        st.none() | st.booleans() | numbers | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )

    @given(st.lists(values, max_size=4))
    def round_trip(rows):
        assert equal(run(program, inputs={"rows": rows}).value, [rows, rows])

    round_trip()
