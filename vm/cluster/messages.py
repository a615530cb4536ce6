"""What the driver, the relay and the workers tell each other.

A job is one use of something shared: an element of a fan-out's body, or a call into a tool module.
Each `data` is made by `packing.py`, and the relay never looks inside a batch.
"""

import asyncio
from typing import Any, Literal

import msgspec
from msgspec import Struct


class _Message(Struct, tag=True, array_like=True, gc=False):
    pass


# Between the driver and a worker.


class Share(_Message):
    key: int
    data: bytes


class Forget(_Message):
    key: int


class Start(_Message):
    job: int
    key: int
    data: bytes


class Request(_Message):
    """An instruction that the driver has to run. The job waits for the `Reply`."""

    job: int
    data: bytes


class Reply(_Message):
    job: int
    data: bytes


class Done(_Message):
    job: int
    data: bytes


class Printed(_Message):
    text: bytes


Order = Share | Forget | Start | Reply
Report = Request | Done | Printed


# Between the driver and the relay.


class Hello(_Message):
    """With no `address` the relay starts a Ray of its own. With no `workers`, one for each CPU."""

    address: str | None
    workers: int | None
    setup: bytes


class Batch(_Message):
    """Orders for a worker, or reports from it."""

    worker: int
    data: bytes


class Joined(_Message):
    """`awaited` is how many more workers are still starting."""

    worker: int
    awaited: int


class Lost(_Message):
    worker: int
    reason: str


class Refused(_Message):
    """The relay's last words. `by` is what failed: the link, the cluster's terms, or a worker."""

    reason: str
    by: Literal["link", "terms", "worker"]


Frame = Hello | Batch | Joined | Lost | Refused

encode = msgspec.msgpack.encode
decode_orders = msgspec.msgpack.Decoder(list[Order]).decode
decode_reports = msgspec.msgpack.Decoder(list[Report]).decode
_FRAMES: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(Frame)


def send(writer: asyncio.StreamWriter, frame: Frame) -> None:
    """Nothing waits for room, since each job has at most one message under way."""
    if not writer.is_closing():
        data = encode(frame)
        writer.writelines((len(data).to_bytes(8), data))


async def receive(reader: asyncio.StreamReader) -> Frame | None:
    """The next frame, or None once the other end has gone."""
    try:
        data = await reader.readexactly(int.from_bytes(await reader.readexactly(8)))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    frame: Frame = _FRAMES.decode(data)
    return frame
