"""The first thing that either command does. It imports nothing of Luma until it is safe to."""

import signal
from collections.abc import Mapping


def start(program: str, purpose: str, commands: Mapping[str, str]) -> int:
    """Ctrl-C waits until `dispatch` can take it: msgspec crashes if its import is interrupted."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    from luma.cli.dispatch import dispatch

    return dispatch(program, purpose, commands)
