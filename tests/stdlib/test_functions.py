"""Edges of the pure modules, through whole programs. Docstrings have the usual cases."""

import pytest

from luma.core.values import equal

VALUES = {
    'x: json = {a: {}, b: "héé", c: [1]}\n[len(x), len(x.a), len(x.b), len(x.c)]': [3, 0, 3, 1],
    'collections.sortBy([[2, "a"], [1, "b"], [1, "a"]], row => row, "desc")[1]': [1, "b"],
    "xs: json[] = [[true], [1]]\n[collections.indexOf(xs, [1]), [1] in xs, [0] in xs]": [
        1,
        True,
        False,
    ],
    'date.format("0987-01-02", "%Y-%m") + date.format("2027-01-02", " %Y%%")': "0987-01 2027%",
    "numeric.round(1.005, 2)": 1.01,
    "numeric.round(-2.675, 2)": -2.68,
    "numeric.round(0.49999999999999994)": 0,
    '"{numeric.round(-0.004, 2)}"': "0.0",
    "numeric.round(1e300, 9000000000)": 1e300,
    "numeric.round(9007199254740993)": 9007199254740993,
    "numeric.approxEqual(1.011, 1, 0.01)": False,
    'numeric.toInt("9223372036854775807")': 2**63 - 1,
    'numeric.toInt("3.0")': 3,
    'map(["nan", "1_0", "١", "", "1e999"], s => numeric.tryFloat(s))': [None] * 5,
    "[numeric.format(1e21), numeric.format(2.0), numeric.format(-0.001, 2)]": [
        "1000000000000000000000",
        "2",
        "0.00",
    ],
    "math.sum([9007199254740993, 2])": 9007199254740995,
    "x: json = 2.5\n[math.abs(x), math.max(x, 1)]": [2.5, 2.5],
    "x: json = [1, 2.5]\n[math.sum(x), len(x)]": [3.5, 2],
    "xs: json[] = [1, true, 1.0, [1], [true], {a: 1}, {a: 1.0}]\ncollections.unique(xs)": [
        1,
        True,
        [1],
        [True],
        {"a": 1},
    ],
    "xs: json[] = [true, 1]\n[collections.indexOf(xs, 1), collections.difference(xs, [1])]": [
        1,
        [True],
    ],
    'collections.sort([1, null, 3], "desc")': [3, 1, None],
    'collections.sortBy(["b2", "a2", "c1"], s => s[1], "desc")': ["b2", "a2", "c1"],
    'collections.sortBy(["bb", "c", "aa"], s => [len(s), s])': ["c", "aa", "bb"],
    "collections.countBy([1, 2, 3], n => n > 1)": {"false": 1, "true": 2},
    "xs = [2, 1]\n[collections.sort(xs), collections.reverse(xs), xs]": [[1, 2], [1, 2], [2, 1]],
    "reduce([1.5, 2], (total, x) => total + x, 0)": 3.5,
    'string.split("a😀", "")': ["a", "😀"],
    'string.split("abc", "", 2)': ["a", "bc"],
    '[string.chunk("", 3), string.chunk("a", 3, 2)]': [[], ["a"]],
    'string.join([1, 2.5, true], "-")': "1-2.5-true",
    'string.join(json.parse("[1, 2.5]"), "-")': "1-2.5",
    'numeric.toInt(json.parse("9007199254740993"))': 9007199254740993,
    'string.removeAccents("한글 が")': "한글 が",
    r'regex.replace("ab cd", r"\b", "|")': "|ab| |cd|",
    r'regex.replace("a", "$", "!")': "a!",
    r'regex.replace("é5", r"(?P<n>\d)", r"é$$$<n>\1\\")': "éé$55\\",
    'regex.split("abc", "")': ["a", "b", "c"],
    'regex.split(",a,", ",")': ["", "a", ""],
    r'regex.findAll("a1b22", r"([a-z])(\d+)")': ["a1", "b22"],
    'date.addDays("2027-01-02T23:30:00-05:00", 1)': "2027-01-04T04:30:00Z",
    'date.diffDays("2027-01-03T00:01:00Z", "2027-01-02T23:59:00Z")': 1,
    'date.format("0987-01-02", "%Y %%Y")': "0987 %Y",
    'date.parse("Sat, 02 Jan 2027 09:30:00 +0100")': "2027-01-02T08:30:00Z",
    'date.parse("12/25/26 12:05 AM")': "2026-12-25T00:05:00Z",
    'date.parse("2nd March 2027")': "2027-03-02",
    "parallel over n in range(3) { n }": [0, 1, 2],
}
REFUSALS = {
    "range(0, 5, 0)": "range: `step` cannot be 0",
    "math.abs(-9223372036854775807 - 1)": "math.abs: the result does not fit",
    "math.sum([9223372036854775807, 1])": "math.sum: the result does not fit",
    "math.sum([1e308, 1e308])": "math.sum: the result is too large",
    "math.floor(1e19)": "math.floor: the result does not fit",
    "math.min(filter([1], n => n > 1))": "math.min: the array is empty",
    "math.mean(filter([1], n => n > 1))": "math.mean: the array is empty",
    "math.sqrt(-1)": "math.sqrt: -1",
    "math.pow(-8, 0.5)": "math.pow",
    "math.pow(10, 400)": "math.pow",
    "math.log(0)": "math.log: 0",
    "math.clamp(1, 5, 2)": "math.clamp: `low` (5) is above",
    'numeric.toInt("1,234")': 'numeric.toInt: "1,234" is not a number',
    'numeric.toInt("3.5")': "not a whole number",
    'numeric.toInt("1e9999")': "does not fit",
    'string.chunk("abc", 0)': "string.chunk: `size` must be at least 1",
    'string.padStart("a", 3, "xy")': "string.padStart: `fill`",
    'p = "(" + "a"\nregex.test("a", p)': "regex.test",
    'regex.replace("a", "a", "$1")': "no such group",
    'date.year("2027-02-29")': 'date.year: "2027-02-29" is not a valid ISO date',
    'date.year("2027-01-02+05:00")': "not a valid ISO date",
    'date.addDays("9999-12-31", 1)': "outside the years",
    'date.addMonths("2027-01-02", 9000000000000)': "outside the years",
    'date.parse("03/04/2026")': 'could be "2026-03-04" or "2026-04-03"',
    'date.parse("4 March", "%d %B")': "has no year",
    'date.format("2027-01-02", "YYYY-MM-DD")': "%d/%m/%Y",
    'xs: json[] = [1, "a"]\ncollections.sort(xs)': "no order between a string and an int",
    "xs: json[] = [2, true]\ncollections.sort(xs)": "no order between a bool and an int",
    "collections.sort([{a: 1}])": "sortBy",
    "collections.indexBy([1, 1], n => n)": 'the key "1" repeats',
    'json.parse("[1,]")': "json.parse: the text is not JSON",
    r'json.parse("{\"a\": 1, \"a\": 2}")': "repeated",
}
GROWTH = {
    "range": "range(math.div(n, 8))",
    "string.repeat": 'string.repeat("a", n)',
    "string.padEnd": 'string.padEnd("a", n)',
    "string.replace": 'string.replace("aaaaaaaa", "a", string.repeat("b", math.div(n, 8)))',
    "regex.replace": 'regex.replace("aaaaaaaa", "a", string.repeat("b", math.div(n, 8)))',
    "string.join": 'string.join(map(range(9), i => ""), string.repeat("b", math.div(n, 8)))',
    "string.split": 'string.split(string.repeat("a", math.div(n, 8)), "")',
    "collections.flatten": "collections.flatten([range(500), range(math.div(n, 8) - 500)])",
    "collections.flatMap": "collections.flatMap([500, math.div(n, 8) - 500], k => range(k))",
    "json.stringify": 'json.stringify([string.repeat("a", 4000), string.repeat("a", n - 4007)])',
}


@pytest.mark.parametrize("source", VALUES)
def test_value(project, source):
    value = project.run(source).value
    assert equal(value, VALUES[source]), value


@pytest.mark.parametrize("source", REFUSALS)
def test_refusal(project, source):
    project.fails(source, "RUNTIME_ERROR", REFUSALS[source], "main.luma:")


@pytest.mark.parametrize("name", GROWTH)
def test_growth_stops_exactly_at_the_limit(project, name):
    source, limit = f"input n: int\nlen({GROWTH[name]})", {"value_bytes": 8000}
    assert project.run(source, inputs={"n": 8000}, limit=limit).value in (1000, 8000)
    project.fails(source, "LIMIT_EXCEEDED", name, inputs={"n": 8008}, limit=limit)


@pytest.mark.parametrize(
    "source",
    [
        "range(-9223372036854775807, 9223372036854775807)",
        'string.repeat("ab", 9223372036854775807)',
        'string.chunk(string.repeat("a", 1000000), 500000, 499999)',
        *(
            "x: json = 1\nfor _ in range(60) { x = [x, x] }\n" + use
            for use in (
                "json.stringify(x)",
                "print(x)",
                'io.writeJson("a", x)',
                'io.writeJsonl("a", [x])',
            )
        ),
    ],
)
def test_an_enormous_value_is_refused_before_it_is_made(project, source):
    project.fails(source, "LIMIT_EXCEEDED", "value_bytes")


@pytest.mark.parametrize("call", ["numeric.toInt", "date.parse", "date.year"])
def test_a_refusal_never_quotes_what_may_be_sensitive(project, call):
    source = f"schema A {{ iban: string @sensitive }}\ninput a: A\n{call}(a.iban)"
    error = project.fails(source, "RUNTIME_ERROR", call, inputs={"a": {"iban": "DE-4711"}})
    assert "4711" not in str(error) + repr(error)


def test_a_lambdas_failure_passes_through(project):
    project.fails("collections.sortBy([1, 0], n => 1 / n)", "RUNTIME_ERROR", "zero")


def test_print_goes_to_the_callers_sink(project):
    lines = []
    project.run('print("a", [1], null)\n1', on_print=lines.append)
    assert lines == ["a [1] null"]
