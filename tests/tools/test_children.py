"""No child process, nor any that it starts, outlives the run; none of them prints to its output."""

import fcntl
import sys

import pytest

from tests.support.project import require_program, wait_until

# Whatever holds the lock on the file `held` is alive, in any process namespace.
HOLD = '["flock", "held", "sh", "-c", "echo noise; touch began; exec sleep 100"]'
PYTHON = f"""
    import os, subprocess, time

    def start(stay: bool) -> int:
        subprocess.Popen({HOLD})
        while stay or not os.path.exists("began"):
            time.sleep(0.01)
        return 1
"""
SERVER = """
    from mcp.server import MCPServer
    server = MCPServer("test")
    server.tool()(start)
    server.run()
"""
JAVASCRIPT = f"""
    import {{ spawn }} from "node:child_process";
    import {{ existsSync }} from "node:fs";

    export function start({{ stay }}) {{
      const [program, ...rest] = {HOLD};
      spawn(program, rest, {{ stdio: "inherit" }});
      while (stay || !existsSync("began"));
      return 1;
    }}
"""
KINDS = {
    "python": ("tools.py", PYTHON, 'module: "./tools.py"'),
    "node": ("tools.mjs", JAVASCRIPT, 'module: "./tools.mjs"'),
    "sandbox": (
        "tools.py",
        PYTHON.replace(")\n", ", start_new_session=True)\n", 1),
        'module: "./tools.py", sandbox: "strict", needs: ["fs:read", "fs:write"]',
    ),
    "mcp": ("server.py", PYTHON.replace(")\n", ", stdout=2)\n", 1) + SERVER, "mcp: Server"),
}


def is_free(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.fixture(params=KINDS)
def command(request, project):
    require_program("flock")
    name, text, settings = KINDS[request.param]
    project.write(name, text)
    project.write(
        "main.luma",
        f"""
        input stay: bool
        mcp Server {{ command: ["{sys.executable}", "server.py"] }}
        tool start(stay: bool) -> int {{ {settings}, side_effects: "read" }}
        tool start({{stay}})
        """,
    )
    return "lumavm", "run", "main.luma", "--input"


def test_after_a_run_that_ends_well(project, command):
    outcome = project.cli(*command, "stay=false", timeout=30)
    assert outcome.value == 1 and "noise" in outcome.err
    wait_until(lambda: is_free(project.root / "held"), 10)


def test_after_kill_9(project, command):
    with project.start(*command, "stay=true") as process:
        try:
            wait_until((project.root / "began").exists)
            assert not is_free(project.root / "held")
        finally:
            process.kill()
    wait_until(lambda: is_free(project.root / "held"), 10)


def test_all_that_node_prints_arrives_and_standard_error_stays_blocking(project):
    project.write("a.mjs", "export function loud() { console.log('x\\n'.repeat(50_000)) }")
    project.write("a.py", "import os\ndef blocking(): return os.get_blocking(2)")
    source = """
        tool loud() -> null { module: "./a.mjs", side_effects: "none" }
        tool blocking() -> bool { module: "./a.py", side_effects: "none" }
        tool loud()
        tool blocking()
    """
    outcome = project.cli("lumavm", "run", project.write("main.luma", source))
    assert outcome.value is True and outcome.err.count("x\n") == 50_000
