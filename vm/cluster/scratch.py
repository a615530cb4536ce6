"""A temporary folder that goes with its process, even if that is killed."""

import os
import subprocess
import tempfile
from pathlib import Path

_REMOVE = 'exec 3<&0; (read -r _ <&3; rm -rf -- "$0" || (sleep 1; rm -rf -- "$0")) &'


def scratch_folder(parent: str | None = None) -> Path:
    """Private to the user. A watcher removes it when a pipe that only this process holds closes."""
    folder = Path(tempfile.mkdtemp(prefix="luma-", dir=parent)).resolve()
    watched, held = os.pipe()
    subprocess.run(
        ["/bin/sh", "-c", _REMOVE, folder],
        stdin=watched,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
        check=True,
    )
    os.close(watched)
    os.register_at_fork(after_in_child=os.fdopen(held, "wb", buffering=0).close)
    return folder
