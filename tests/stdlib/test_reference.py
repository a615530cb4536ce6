import json

import pytest

from luma.core.values import equal
from luma.stdlib.reference import meaning_and_example, render
from luma.stdlib.registry import MODULES, find, members
from luma.stdlib.signature import parse_signature
from tests.support.project import REPOSITORY

FUNCTIONS = [entry for module in ("", *MODULES) for entry in members(module)]


@pytest.mark.parametrize("entry", FUNCTIONS, ids=lambda entry: entry.name)
def test_each_function_has_a_meaning_and_an_example_that_holds(project, entry):
    meaning, example = meaning_and_example(entry)
    assert meaning.endswith(".") and f"{entry.name}(" in example
    assert all(parse_signature(text).result for text in entry.signatures)
    _, has_result, expected = example.partition("// expect: ")
    if has_result:
        value = project.run(example).value
        assert equal(value, json.loads(expected)), value
    else:
        project.build(example)


def test_a_lazy_twin_is_called_as_its_function_is():
    pairs = [(entry, find(entry.lazy)) for entry in FUNCTIONS if entry.lazy]
    assert {entry.name for entry, _ in pairs} >= {"range", "io.readCsv", "io.readJsonl"}
    for entry, twin in pairs:
        assert twin.hidden and twin.signatures == entry.signatures
        assert (twin.access, twin.takes_host) == (entry.access, entry.takes_host)


def test_the_reference_is_current():
    page = (REPOSITORY / "docs/library.md").read_text(encoding="utf-8")
    current = page == render()
    assert current, "run `python -m luma.stdlib.reference docs/library.md`"
