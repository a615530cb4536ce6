"""The samples in docs/lma.md and docs/serve.md that are not whole Luma programs."""

import re
import subprocess
import sys

from luma.cli.server.confinement import compile_confined
from luma.vm.planes.hostfile import HostFile
from luma.vm.planes.scope import PLANES
from tests.support.hosting import Client
from tests.support.project import REPOSITORY


def sample(page, language):
    return re.search(f"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)[1]


def test_the_host_file_offers_what_the_served_program_needs():
    file = HostFile(sample("lma.md", "toml").encode(), PLANES)
    program = compile_confined(sample("serve.md", "text"), {"Small": file.models["Small"].settings})
    ref = program.declaration("tool", "slug").fixed["function"]
    assert all(map(file.scopes["reporting"].allows, (f"tool:{ref}", "model:Small")))


def test_the_embedding_sample(project):
    project.write("script.lma", "USE grid:sheet.A1 -> cell\nRETURN cell")
    outcome = project.cli(sys.executable, "-c", sample("lma.md", "python"))
    assert outcome.out.startswith("ann pays 0 for tool:grid:sheet.A1\nA1, for ann [Call("), outcome


def test_the_serving_sample(project):
    code = sample("serve.md", "python")
    with project.start(sys.executable, "-c", code, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert Client(server.stdout.readline().strip()).run("RETURN 7")[1]["result"] == 7
        finally:
            server.kill()
