"""Doing rows on a Dask cluster: what may be sent, which workers there are, and who gets a row."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.util
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.events import NO_ROW, Event
from nbagents._core.faults import JobFault, Pause
from nbagents._core.schema import Schema
from nbagents._dask import hooks
from nbagents._dask.link import GRACE_SECONDS, Link
from nbagents._dask.wire import Line, pack
from nbagents._engine.protocols import Assignment, Coordinator, Executor, Outcome, WorkerConfig
from nbagents._tools.web.toolset import WebTools

_POLL_SECONDS, _RETRY_SECONDS = 1.0, 0.1
_PATIENCE = "distributed.scheduler.no-workers-timeout"


def dask_executor(
    client: Any, config: WorkerConfig, schema: Schema | None
) -> Callable[[Coordinator], Executor]:
    """Check, before anything is spent, that the cluster can do the job, and return who does it."""
    _check_client(client)
    _check_config(config)
    parcel = pack(config, schema)
    try:
        hooks.equip_scheduler(client)
        refusals = hooks.equip_workers(client, parcel=parcel)
    except Exception as error:
        raise AgentsError(
            f"The Dask scheduler did not take the job ({error!r}). Check that it is running, and "
            "that client.run() and client.run_on_scheduler() work."
        ) from None
    for address, why in refusals.items():
        raise AgentsError(_refusal(address, why))

    import dask.config
    import dask.utils

    patience = dask.utils.parse_timedelta(dask.config.get(_PATIENCE, None) or "60s")
    return lambda coordinator: DaskExecutor(client, parcel, coordinator, patience)


def _check_client(client: Any) -> None:
    if not importlib.util.find_spec("distributed"):
        raise missing_extra("dask", "Workspace(executor=...)")
    from distributed import Client

    if not isinstance(client, Client):
        raise AgentsError(
            f"executor must be a dask.distributed Client, not {type(client).__name__}. "
            "For a cluster or an address, pass Client(cluster)."
        )
    if client.asynchronous:
        raise AgentsError(
            "executor needs a Client made without asynchronous=True. "
            "To keep your loop free, use `await df.agents.submit(...)`."
        )
    if client.status != "running":
        raise AgentsError(
            f"The Dask client is {client.status}. Give the workspace a new Client as its executor, "
            "and run the call again: finished rows are reused."
        )


def _check_config(config: WorkerConfig) -> None:
    """Refuse what would pickle, but would not be the same on another machine."""
    toolsets: tuple[Any, ...] = config.profile.toolsets
    for toolset in toolsets:
        if getattr(toolset, "marked", None) and toolset.marked.options.caller_loop:
            raise AgentsError(
                f"Cannot send the tool {toolset.names[0]} to the cluster: it has caller_loop=True, "
                "and that loop is in this process. Make its client inside the function and drop "
                "the option, or run without an executor."
            )
        if isinstance(toolset, WebTools) and toolset.has_credentials:
            raise AgentsError(
                "Cannot send Web to the cluster: its search URL has a password or a query, and "
                "keys are never sent. Pass a search function that reads them from each worker's "
                "environment."
            )
    if (model := config.profile.model) and getattr(model, "_own_key", False):
        raise AgentsError(
            f"Cannot send the model {model.name!r} to the cluster: it has its own api_key, and "
            "keys are never sent. Leave it out, and set OPENAI_API_KEY (on Azure, "
            "AZURE_OPENAI_API_KEY) in the workers' environment, with OPENAI_BASE_URL if the "
            "server is not OpenAI's."
        )


def _refusal(address: str, why: str) -> str:
    return f"The Dask worker {address} cannot run this job. {why}"


class DaskExecutor:
    """The executor that hands rows to the workers of a Dask cluster.

    ``patience`` is the seconds that rows wait while there is no worker.
    """

    def __init__(
        self, client: Any, parcel: bytes, coordinator: Coordinator, patience: float
    ) -> None:
        self._client, self._parcel, self._coordinator, self._patience = (
            client,
            parcel,
            coordinator,
            patience,
        )
        self._links: dict[Link, asyncio.Task[None]] = {}
        self._refusals: dict[str, str] = {}
        self._losses: Counter[int] = Counter()
        self._latest: tuple[int, Link | None] = 0, None  # a row's group, and its worker
        self._had_worker_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._disconnect)
            self._update_links(await self._workers())
            stack.callback(asyncio.create_task(self._watch()).cancel)
            for link in list(self._links):  # Otherwise the first to be ready would get every row.
                await link.greeted.wait()
            for refusal in self._refusals.values():
                raise JobFault(refusal)
            self._had_worker_at = time.monotonic()
            yield

    async def work(self, assignment: Assignment) -> Outcome:
        try:
            while (link := self._choose(assignment)) is None:
                self._check_has_workers()
                await self._coordinator.rest(_RETRY_SECONDS)
        except Pause as pause:
            return Outcome("paused", str(pause))
        outcome = await link.work(assignment)
        if outcome.kind == "lost":
            self._losses[assignment.row] += 1
        return outcome

    def _choose(self, assignment: Assignment) -> Link | None:
        """Return the least busy worker, or the one that has the others of the row's group.

        A row that has lost two workers may be what kills them. Such rows are kept apart, so that
        the guilty one does not use up the tries of the others.
        """
        links = [link for link in self._links if link.ready]
        if self._losses[assignment.row] > 1:
            links = [link for link in links if all(self._losses[r] < 2 for r in link.rows)]
        group, link = self._latest
        if not (assignment.group and assignment.group == group and link in links):
            link = min(links, key=lambda link: len(link.rows), default=None)
        self._latest = assignment.group, link
        return link

    def _check_has_workers(self) -> None:
        if self._links:
            return
        if self._client.status == "closed":
            raise Pause("the Dask client has closed. Run the call again with a new one.")
        if time.monotonic() - self._had_worker_at > self._patience:
            raise Pause(
                f"the Dask cluster has had no worker for {self._patience:g} s. Add one, and resume."
            )

    async def _workers(self) -> Collection[str]:
        try:
            return list(await loop.in_thread(self._client.nthreads))
        except Exception:  # If the scheduler has gone, the lines through it end by themselves.
            return [] if self._client.status == "closed" else [k.address for k in self._links]

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._update_links(await self._workers())

    def _update_links(self, addresses: Collection[str]) -> None:
        """Take on new workers, and give up on those that the scheduler has given up on."""
        for link, task in self._links.items():
            if link.address not in addresses:
                task.cancel()
        known = {link.address for link in self._links} | self._refusals.keys()
        for address in addresses:
            if address not in known:
                link = Link(address, self._coordinator)
                self._links[link] = asyncio.create_task(self._connect(link))
                self._links[link].add_done_callback(functools.partial(self._forget, link))

    async def _connect(self, link: Link) -> None:
        try:
            equip = hooks.equip_workers
            for why in (await loop.in_thread(equip, self._client, [link.address])).values():
                raise AgentsError(why)
            comm = await hooks.dial(self._client, link.address)
            with contextlib.ExitStack() as stack:
                stack.callback(comm.abort)
                await comm.write(self._parcel)
                await link.listen(Line(comm))
        except OSError:
            pass  # It has gone. If it is listed again, it is tried again.
        except Exception as error:
            why = str(error) if isinstance(error, AgentsError) else repr(error)
            text = self._refusals[link.address] = _refusal(link.address, why)
            self._coordinator.record(Event(time.time(), "notice", NO_ROW, "", {"text": text}))

    def _forget(self, link: Link, _: object) -> None:
        del self._links[link]
        if link.greeted.is_set():
            self._had_worker_at = time.monotonic()
        link.greeted.set()

    async def _disconnect(self) -> None:
        """Wait until the workers have closed the job's tools, or have had their time to."""
        for link, task in self._links.items():
            if link.ready:
                link.close()
            else:
                task.cancel()
        try:
            if self._links:
                await asyncio.wait(self._links.values(), timeout=GRACE_SECONDS)
        finally:
            tasks = [task for task in self._links.values() if task.cancel()]
            await asyncio.gather(*tasks, return_exceptions=True)
