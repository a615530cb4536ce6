"""A real Ray cluster on loopback: two nodes of one CPU each, kept by a child process.

The nodes get none of the caller's later variables, and nothing of its project.
"""

import os
import signal
import subprocess
import sys

from luma.vm.cluster.connection import local_variables

_QUICK_TO_MISS_A_NODE = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}


class Cluster:
    """`env` has the variables with which a run joins it."""

    def __enter__(self):
        variables = local_variables() | _QUICK_TO_MISS_A_NODE
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | variables,
            text=True,
            start_new_session=True,
        )
        address = self._keeper.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), "the cluster did not start"
        self.env = {name: variables[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
        self.env["RAY_ADDRESS"] = address
        self.add_node()
        return self

    def add_node(self):
        print(file=self._keeper.stdin, flush=True)
        self._latest = int(self._keeper.stdout.readline())

    def kill_node(self):
        """The latest one, which is never the head."""
        os.kill(self._latest, signal.SIGKILL)

    def __exit__(self, *error):
        self._keeper.communicate(timeout=60)


def _keep():
    """Start the head, and one more node for each line of input."""
    from luma.vm.cluster.local import start_node
    from luma.vm.cluster.scratch import scratch_folder

    assert os.getsid(0) == os.getpid()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    folder = scratch_folder("/tmp")
    nodes = [start_node(folder, 1)]
    print(nodes[0].gcs_address, file=answers)
    for _ in sys.stdin:
        nodes.append(start_node(folder, 1, nodes[0].gcs_address))
        print(nodes[-1].all_processes["raylet"][0].process.pid, file=answers)
    for node in reversed(nodes):
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
    os.killpg(0, signal.SIGKILL)  # Its own session, in which a killed node has left its agents.


if __name__ == "__main__":
    _keep()
