"""What each code means. `python -m luma.cli.explanations docs/errors.md` writes the page."""

import re
import sys
from pathlib import Path

from msgspec import Struct

from luma.core.codes import CALL, RETRY_LATER, RUN, SOURCE, WARNING, Code

GROUPS = {
    SOURCE: "Mistakes in the source",
    CALL: "Mistakes in the call",
    RUN: "Failures of a run",
    RETRY_LATER: "Failures worth retrying later",
    Code.INTERRUPTED.exit_status: "Signals",
    Code.TERMINATED.exit_status: "Signals",
    WARNING: "Warnings",
}
_INTRODUCTION = """\
# Errors and warnings

An error reads `error[CODE]: message`, then its place, the source line and what to do. It goes to
standard error. `lumac explain CODE` prints that code's section of this page. From Python, the code
is the `.code` of a `luma.vm.LumaError`; in a program, `catch e` binds it as `e.code`.

`catch` never takes what would hit every row alike, such as an outage or a spent budget, so good
rows are not set aside as bad ones. An orchestrator should retry on exit status 75.
"""


class Explanation(Struct, frozen=True):
    """`gist` and `rest` are Markdown."""

    code: Code
    gist: str
    rest: str

    @property
    def outcome(self) -> str:
        status = self.code.exit_status
        if status == WARNING:
            return "A warning does not change the exit status."
        if status in (SOURCE, CALL):
            return f"Exit status {status}."
        taken = "takes it" if self.code.catchable else "does not take it"
        return f"Exit status {status}. `catch` {taken}."

    @property
    def text(self) -> str:
        return f"{self.gist}\n\n{self.rest}\n\n{self.outcome}"


def explanations() -> dict[Code, Explanation]:
    text = Path(__file__).with_suffix(".md").read_text("utf-8")
    sections = (part.strip().split("\n\n", 2) for part in re.split(r"(?m)^## ", text)[1:])
    return {Code[name]: Explanation(Code[name], gist, rest) for name, gist, rest in sections}


def grouped() -> dict[str, list[Explanation]]:
    groups: dict[str, list[Explanation]] = {title: [] for title in GROUPS.values()}
    for explanation in explanations().values():
        groups[GROUPS[explanation.code.exit_status]].append(explanation)
    return groups


def page() -> str:
    table, sections = ["| Exit status | Meaning | Codes |", "|---|---|---|"], []
    for title, members in grouped().items():
        statuses = ", ".join(dict.fromkeys(str(each.code.exit_status) for each in members))
        links = ", ".join(f"[`{each.code}`](#{each.code.lower()})" for each in members)
        table.append(f"| {statuses} | {title} | {links} |")
        sections += [f"## {title}", *(f"### {each.code}\n\n{each.text}" for each in members)]
    return "\n\n".join([_INTRODUCTION + "\n" + "\n".join(table), *sections]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8", newline="\n")
