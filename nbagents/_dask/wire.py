"""What travels between the driver and a Dask worker: one parcel, then batches of messages.

A message is a tuple that starts with its kind.

=============  =================================================================================
To the worker  work (assignment), cancel (row), reply (call, value, error), close
To the driver  ready, refused (why), event (its fields, with JSON for the data), stop,
               call (number, method, arguments), drop (call), settle (call, result),
               give_slot (agent), outcome (row, outcome)
=============  =================================================================================
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import pickle
from collections.abc import AsyncIterator, Iterator
from typing import Any, Protocol

from nbagents._core.errors import AgentsError
from nbagents._core.schema import Schema
from nbagents._core.secrets import redact
from nbagents._engine.protocols import WorkerConfig

Message = tuple[Any, ...]

_GATHER_SECONDS = 0.005  # A batch costs as much CPU as several rows, so a busy line fills it.


class Comm(Protocol):
    """The part of Dask's connections that a line needs. A closed one raises ``OSError``."""

    async def read(self) -> Any: ...

    async def write(self, message: Any, /) -> Any: ...

    def abort(self) -> None: ...


class Line:
    """A stream of messages between the driver and a worker.

    Messages both ways, in order. Sending never waits; a broken line shows in ``messages``.
    """

    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._outbox: list[Message] = []
        self._filled = asyncio.Event()
        self._writer = asyncio.create_task(self._write())

    def send(self, *message: Any) -> None:
        self._outbox.append(message)
        self._filled.set()

    async def messages(self) -> AsyncIterator[Message]:
        while True:
            try:
                batch = await self._comm.read()
            except OSError:
                return
            for message in pickle.loads(batch):
                yield message

    async def _write(self) -> None:
        try:
            with contextlib.suppress(OSError):
                while await self._filled.wait():
                    self._filled.clear()
                    batch, self._outbox = self._outbox, []
                    await self._comm.write(pickle.dumps(batch))
                    await asyncio.sleep(_GATHER_SECONDS)
        finally:
            self._comm.abort()

    def cut(self) -> None:
        self._writer.cancel()
        self._comm.abort()


def pack(config: WorkerConfig, schema: Schema | None) -> bytes:
    """Pickle a job part by part, so that a failure at either end names the part.

    One pickler writes them all, so the whole refers back to its parts and nothing goes twice.
    """
    parcel = io.BytesIO()
    pickler = _pickler(parcel)
    for name, part, advice in _parts(config, schema):
        try:
            pickler.dump(name)
            pickler.dump(part)
        except Exception as error:
            raise AgentsError(
                redact(f"Cannot send {name} to the cluster: {error}. {advice}")
            ) from None
    return parcel.getvalue()


def _pickler(file: io.BytesIO) -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """A pickler that leaves out the locals around a Pydantic class."""

        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            # A Pydantic class that was made in a function holds all its locals, keys included.
            if reduced is not NotImplemented and hasattr(value, "__pydantic_parent_namespace__"):
                attributes, _ = reduced[2]
                attributes["__pydantic_parent_namespace__"] = None
            return reduced

    return Pickler(file)


def unpack(parcel: bytes) -> tuple[WorkerConfig, Schema | None]:
    source = io.BytesIO(parcel)
    unpickler = pickle.Unpickler(source)
    while source.tell() < len(parcel):
        name = unpickler.load()
        try:
            part = unpickler.load()
        except Exception as error:
            raise AgentsError(
                f"It cannot load {name} ({type(error).__name__}: {error}). Install what that "
                "imports on every worker, or send your own module with client.upload_file()."
            ) from None
    config, schema = part
    return config, schema


def _parts(config: WorkerConfig, schema: Schema | None) -> Iterator[tuple[str, object, str]]:
    inside = "Open connections, files and locks inside the function, not around it."
    keys = "Leave keys and clients out of it: each worker reads the key from its own environment."
    for toolset in config.profile.toolsets:
        if names := getattr(toolset, "names", ()):
            yield f"the tool {', '.join(names)}", toolset, inside
    if model := config.profile.model:
        yield f"the model {model.name!r}", model, keys
    yield f"the backend {config.backend.name!r}", config.backend, f"{keys} {inside}"
    yield "output_schema", schema, inside
    yield f"the role {config.profile.role!r}", (config, schema), inside
