"""Deep and long programs compile and run, or are refused; none takes exponential time."""

import pytest

from luma.compiler import compile_text
from luma.core.errors import CompileError
from luma.vm import run


def nested(before, middle, after, depth):
    return before * depth + middle + after * depth


def numbered(line, count):
    return "".join(line.replace("$", str(at)).replace("#", str(at + 1)) for at in range(count))


DEEP = {
    "arrays": ("n = 1\nlen(" + nested("[", "n", "]", 199) + ")", 1),
    "objects": ("n = 1\n" + nested("{a: ", "n", "}", 199) + ".a" * 199, 1),
    "calls": (nested("math.abs(", "-1", ")", 200), 1),
    "lambdas": ("n = 1\n" + nested("map([1], x => ", "n", ")[0]", 150), 1),
    "reductions": (nested("reduce([1], (a, x) => a + ", "0.5", ", 0)", 40), 0.5),
    "branches": ("n = 1\n" + nested("if n > 0 { ", "n", " } else { 0 }", 190), 1),
    "loops": ("n = 0\n" + nested("for _ in [1] { ", "n += 0.5", " }", 190) + "\nn", 0.5),
    "tries": (nested("try { ", "1", " } catch _ { 0 }", 190), 1),
    "fan-outs": ("len(" + nested("parallel over _ in [1] { ", "1", " }", 100) + ")", 1),
    "types": ("x: " + nested("map<", "int", ">", 150) + " = {}", {}),
    "sums": ("n = 1\n" + " + ".join(["n"] * 900), 900),
    "conjunctions": ("n = 1\n" + " && ".join(["n > 0"] * 900), True),
    "negations": ("b = true\n" + "!" * 900 + "b", True),
    "conditionals": ("n = 149\n" + numbered("n == $ ? # : ", 150) + "0", 150),
    "else-ifs": ("n = 899\n" + numbered("if n == $ { # } else ", 900) + "{ 0 }", 900),
    "cases": ("n = 2999\nswitch n {\n" + numbered("case $ { # }\n", 3000) + "}", 3000),
    "doubled types": ("a0 = 1\n" + numbered("a# = {l: a$, r: a$}\n", 60) + "len(a60)", 2),
    "inferred results": (
        numbered("pure fn f$() { f#() }\n", 300) + "pure fn f300() { 1 }\nf0()",
        1,
    ),
}


@pytest.mark.parametrize(("source", "expected"), DEEP.values(), ids=DEEP)
def test_within_the_limits(source, expected):
    assert run(compile_text(source)).value == expected


TOO_DEEP = {
    "arrays": nested("[", "1", "]", 201),
    "sums": " + ".join(["1"] * 50_000),
    "inferred results": numbered("pure fn f$() { f#() }\n", 5000) + "pure fn f5000() { 1 }",
}


@pytest.mark.parametrize("source", TOO_DEEP.values(), ids=TOO_DEEP)
def test_past_the_limits(source):
    with pytest.raises(CompileError) as caught:
        compile_text(source)
    assert caught.value.code == "LIMIT_EXCEEDED"
