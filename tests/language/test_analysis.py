"""What an editor is told."""

from luma.compiler.analysis import analyse
from luma.core.diagnostics import Source

TEXT = """\
schema Base { id: int }  // Anything stored.
schema Ticket extends Base { body: string? @desc("What was written") }
input ticket: Ticket

// Shouts.
// Twice.
pure fn loud(text: string) -> string { string.upper(text) }
agent Desk { retry: 1, fn go() -> int { 1 } }

body = ticket.body
if body != null { ask "{ticket.id}: {loud(body)}" -> string }
Desk().go()
"""


def look(text, marker):
    """The index, the source, and the offset of the `|` in `marker`."""
    source = Source("main.luma", text)
    return analyse(source).index, source, text.index(marker.replace("|", "")) + marker.index("|")


def meaning(marker):
    index, source, offset = look(TEXT, marker)
    found = index.at(source, offset)[1]
    return found.detail, found.doc, found.definition and found.definition.place.line


def test_each_kind_of_name_has_a_meaning():
    assert meaning("loud(bo|dy") == ("body: string", "", 10)
    assert meaning("{lo|ud") == ("pure fn loud(text: string) -> string", "Shouts.\nTwice.", 7)
    assert meaning("ticket.b|ody") == ("body: string?", "What was written", 2)
    assert meaning("{ticket.i|d") == ("id: int", "Anything stored.", 1)
    assert meaning("().g|o") == ("fn go() -> int", "", 8)
    assert meaning("= tic|ket") == ("ticket: Ticket", "", 3)
    assert meaning("re|try")[0] == "retry: int"
    assert meaning(".up|per")[0] == "pure fn string.upper(text: string) -> string"


def members(text, marker):
    index, source, offset = look(text, marker)
    found = index.members(source, offset)
    return found and [each.name for each in found]


def test_members_follow_a_bare_dot():
    assert members(TEXT + 'ask "See {ticket.}" -> string', "{ticket.|}") == ["id", "body"]
    assert "upper" in members(TEXT + "print(string.)", "string.|)")
    assert members(TEXT, "().|go") == ["go"]
    assert members(TEXT, "if bo|dy") is None


def test_names_are_those_in_scope():
    def names(marker):
        index, source, offset = look(TEXT, marker)
        return {each.name for each in index.names(source, offset)}

    assert {"text", "loud", "Ticket", "len", "math"} <= (inside := names("upper(|text"))
    assert not {"ticket", "body", "go"} & inside
    assert {"ticket", "body"} <= (top := names("if |body")) and "text" not in top
    assert "go" in names("{ |1 }")


def test_an_import_is_read_through_the_editor():
    def read(path, limits):
        return Source(str(path), "const A = nope")

    [found] = analyse(Source("dir/main.luma", 'import "./lib.luma"\nA'), read).diagnostics
    assert str(found.place) == "dir/lib.luma:1:11"
