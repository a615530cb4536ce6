"""A Ray node on this machine that listens on loopback alone and contacts nothing else.

`ray.init()` will not do. Even with the dashboard and usage reports off, it starts a server that
asks three clouds' metadata services where it is. The process needs `local_variables()` in its
environment before Ray is imported.
"""

from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

_OBJECT_STORE_BYTES = 1 << 28
"""Only large messages pass through it, and it overflows to disk."""


class _Unreported(Node):
    def start_api_server(self, **options: Any) -> None:
        pass


def start_node(folder: Path, cpus: int | None, head: str | None = None) -> Node:
    """The first node of a cluster, or one more for the cluster whose address is `head`."""
    parameters = RayParams(
        gcs_address=head,
        node_ip_address="127.0.0.1",
        temp_dir=str(folder),
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},  # If Ray finds a TPU, it asks Google's metadata service about it.
        object_store_memory=_OBJECT_STORE_BYTES,
        min_worker_port=0,
        max_worker_port=0,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
    )
    return _Unreported(parameters, head=head is None, shutdown_at_exit=False)
