"""How the driver gets a connection to a Dask worker.

``client.run`` only installs the handlers. For the traffic itself it would open a connection and
log a line with each call, and neither end would notice that the other had died.

The functions that are sent are nested, so that they travel by value: the scheduler needs no
nbagents, and a worker without it can say so.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import importlib.metadata
from typing import Any

from nbagents._dask.wire import Comm

_RELAY, _SERVE = "nbagents_relay", "nbagents_serve"


def equip_scheduler(client: Any) -> None:
    """Have the scheduler pass bytes along, since a client often cannot reach the workers."""

    def install(dask_scheduler: Any) -> None:
        from distributed.comm.core import connect

        async def copy(source: Comm, target: Comm) -> None:
            try:
                with contextlib.suppress(OSError):
                    while True:
                        await target.write(await source.read())
            finally:
                target.abort()

        async def relay(comm: Comm, worker: str) -> None:
            try:
                with contextlib.suppress(OSError):
                    far = await connect(worker, **dask_scheduler.connection_args)
                    await far.write({"op": _SERVE, "reply": False})
                    await asyncio.gather(copy(comm, far), copy(far, comm))
            finally:
                comm.abort()

        dask_scheduler.handlers[_RELAY] = relay

    client.run_on_scheduler(install)


def equip_workers(
    client: Any, workers: list[str] | None = None, parcel: bytes | None = None
) -> dict[str, str]:
    """Install the handler, and try the ``parcel`` out. Return why each worker that refuses does."""
    version = importlib.metadata.version("nbagents")
    advice = "Install the same nbagents on every worker, by path or git URL and not from PyPI."

    def look(dask_worker: Any, parcel: bytes | None) -> str | None:
        try:
            if (found := importlib.metadata.version("nbagents")) != version:
                return f"It has nbagents {found}, and this process has {version}. {advice}"
            ours = importlib.import_module("nbagents._dask.worker")
        except ImportError as error:
            return f"It cannot import nbagents ({error}). {advice}"
        dask_worker.handlers[_SERVE] = ours.serve
        return ours.objection(parcel) if parcel else None

    async def install(parcel: bytes | None, dask_worker: Any) -> str | None:
        return await asyncio.to_thread(look, dask_worker, parcel)  # Imports take seconds.

    answers = client.run(install, parcel, workers=workers, on_error="return")
    # A worker that has just died refuses nothing.
    return {w: str(why) for w, why in answers.items() if why and not isinstance(why, OSError)}


async def dial(client: Any, worker: str) -> Comm:
    """Connect on the running loop, with the client's own security settings."""
    from distributed.comm.core import connect

    comm: Comm = await connect(client.scheduler.address, **client.connection_args)
    await comm.write({"op": _RELAY, "worker": worker, "reply": False})
    return comm
