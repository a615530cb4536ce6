"""`sandbox: "strict"`: each need, allowed and refused, in both languages."""

import os
import socket
import sys

import pytest

from luma.vm import Runtime
from tests.support.project import require_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

MODULES = {
    "probe.py": """
        import os, socket
        from helper import REFUSED

        ACTIONS = {
            "read": lambda path: open(path).read(),
            "list": lambda path: " ".join(os.listdir(path)),
            "write": lambda path: str(open(path, "w").write("new")),
            "move": lambda path: str(os.rename(path, "moved")),
            "connect": lambda port: str(socket.create_connection(("127.0.0.1", int(port))).close()),
            "environment": lambda _: " ".join(f"{k}={v}" for k, v in os.environ.items()),
        }

        def probe(action, target):
            try:
                return ACTIONS[action](target)
            except OSError:
                return REFUSED
    """,
    "probe.mjs": """
        import fs from "node:fs";
        import net from "node:net";
        import { REFUSED } from "./helper.mjs";

        const actions = {
          read: (path) => fs.readFileSync(path, "utf8"),
          list: (path) => fs.readdirSync(path).join(" "),
          write: (path) => fs.writeFileSync(path, "new"),
          move: (path) => fs.renameSync(path, "moved"),
          connect: (port) => new Promise((done, fail) => {
            net.connect(Number(port), "127.0.0.1", done).on("error", fail);
          }),
          environment: () => Object.entries(process.env).map((pair) => pair.join("=")).join(" "),
        };

        export async function probe({ action, target }) {
          try { return String(await actions[action](target)); } catch { return REFUSED; }
        }
    """,
}
ALL = ["network", "fs:read", "fs:write"]


def source(module, needs):
    return f"""
        input action: string
        input target: string
        tool probe(action: string, target: string) -> string {{
          module: "./{module}"
          side_effects: "read"
          credential: "OWN_TOKEN"
          sandbox: "strict"
          needs: {str(needs).replace("'", '"')}
        }}
        tool probe({{action, target}})
    """


@pytest.fixture(params=MODULES)
def confined(request, project, monkeypatch):
    """Gives, for some needs, a function that has the tool try something."""
    if request.param.endswith(".mjs"):
        require_program("node")
    monkeypatch.setenv("OWN_TOKEN", "own-123")
    project.write(request.param, MODULES[request.param])
    project.write("helper.py", "REFUSED = 'refused'")
    project.write("helper.mjs", "export const REFUSED = 'refused'")
    project.write("data.txt", "rows")
    project.write("../outside.txt", "private")

    def with_needs(needs, **options):
        program = project.build(source(request.param, needs))
        return lambda action, target="": (
            runtime.run(program, inputs={"action": action, "target": str(target)}, **options).value
        )

    with Runtime() as runtime:
        yield with_needs


@pytest.mark.parametrize("needs", [[], *([need] for need in ALL)], ids=str)
def test_a_tool_can_do_what_it_needs_and_no_more(project, confined, needs):
    attempt = confined(needs)
    with socket.create_server(("127.0.0.1", 0)) as server:
        outcomes = {
            "network": attempt("connect", server.getsockname()[1]),
            "fs:read": attempt("read", "data.txt"),
            "fs:write": attempt("write", "out.txt"),
        }
    assert [need for need, outcome in outcomes.items() if outcome != "refused"] == needs
    assert (project.root / "out.txt").exists() == ("fs:write" in needs)
    assert ("data.txt" in attempt("list", ".")) == ("fs:read" in needs)
    assert attempt("environment") == "OWN_TOKEN=own-123"


def test_secrets_and_the_rest_of_the_disk_are_out_of_reach_whatever_the_needs(project, confined):
    secrets = [project.write(name, "KEY=1") for name in (".env", ".luma/a.db", "state/a.db")]
    outside = project.root.parent / "outside.txt"
    (project.root / "link").symlink_to(outside)
    attempt = confined(ALL, state_dir=project.root / "state")
    assert attempt("read", "data.txt") == "rows"
    for action in ("read", "write"):
        for target in (*secrets, outside, "link", "../outside.txt"):
            assert attempt(action, target) == "refused", (action, target)
    assert [attempt("move", target) for target in (".env", ".luma")] == ["refused"] * 2
    assert [path.read_text() for path in (*secrets, outside)] == ["KEY=1"] * 3 + ["private"]


def test_a_tool_cannot_plant_a_dotenv(project, confined):
    attempt = confined(["fs:write"])
    assert [attempt("write", target) for target in (".env", ".luma/x")] == ["refused"] * 2
    assert (project.root / ".env").read_text() == ""


def test_a_dotenv_that_is_made_replaced_or_linked_later_stays_out_of_reach(project, confined):
    attempt, dotenv = confined(["fs:read"]), project.root / ".env"
    assert attempt("read", "data.txt") == "rows"
    for _ in range(2):
        os.replace(project.write("draft", "KEY=1"), dotenv)
        assert attempt("read", ".env") == "refused"
    dotenv.unlink()
    dotenv.symlink_to(project.write("config/prod", "KEY=1"))
    assert [attempt("read", target) for target in (".env", "config/prod")] == ["refused"] * 2


def test_a_project_inside_an_installed_tree_is_not_opened_with_it(project, confined, monkeypatch):
    (tree := project.root.with_name("site-packages")).mkdir()
    project.root = project.root.rename(tree / "app")
    monkeypatch.syspath_prepend(tree)
    assert confined([])("read", "data.txt") == "refused"
    assert confined(["fs:write"])("write", "data.txt") != "refused"


def test_typescript_runs_confined(project):
    project.write("a.ts", "import { B } from './b'\nexport const f = (): number => B")
    project.write("b.ts", "export const B: number = 2")
    text = 'tool f() -> int { module: "./a.ts", sandbox: "strict" }\ntool f()'
    assert project.run(text).value == 2


def test_where_confinement_cannot_be_had_the_tool_does_not_run(project):
    project.write("probe.py", "open('loaded', 'w')\ndef probe(action, target): return ''")
    project.write("main.luma", source("probe.py", ["fs:write"]))
    project.env["OWN_TOKEN"] = "own-123"
    # The limit is that of a user namespace made for this one command.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = "lumavm", "run", "main.luma", "--input", "action=a", "--input", "target=b"
    outcome = project.cli(require_program("unshare"), "-Ur", "sh", "-c", script, "sh", *command)
    outcome.fails("TOOL_FAILED", 1, "probe", "cannot confine", "user namespaces")
    assert not (project.root / "loaded").exists()


def test_a_passed_function_cannot_stand_in_for_a_sandboxed_tool(project):
    text = 'tool f() -> int { module: "./f.py", sandbox: "strict" }\ntool f()'
    project.fails(text, "TOOL_DENIED", "cannot be confined", tools={"f": lambda: 1})
