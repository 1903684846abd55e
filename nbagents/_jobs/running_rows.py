"""The work of an ordinary run: its open batches, then its rows, live or in new batches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from nbagents._core import garbage, loop, no_disk
from nbagents._core.errors import Running, tell
from nbagents._core.faults import JobFault
from nbagents._core.state import PENDING
from nbagents._engine import file_handles
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._engine.protocols import Coordinator, Executor
from nbagents._engine.scheduler import Defer, Question, Scheduler
from nbagents._engine.shared_rows import Claimed
from nbagents._jobs import packed_rows, registry, reuse, workers
from nbagents._jobs.live_job import LiveJob
from nbagents._models.openai.model import OpenAIModel
from nbagents._store import claims, ledger


async def run(
    job: LiveJob,
    coordinator: LocalCoordinator,
    rows: Sequence[int],
    new_executor: Callable[[Coordinator], Executor] | None = None,
) -> None:
    """``new_executor`` is what ``Plan.executor`` gave, if the caller has done that."""
    state, plan = job.state, job.plan()
    if not (rows or state.batches.open):
        return
    executor = (new_executor or await loop.in_thread(plan.executor))(coordinator)
    asked = job.template, plan.schema, plan.reports, plan.may_stop, job.parts
    merge_equal, own_claims = plan.call.reuse and plan.only_reads, _Claims(job)
    async with contextlib.AsyncExitStack() as stack:
        if not (plan.config.acts or job.template.files or plan.batch):  # They may leave cycles.
            stack.enter_context(garbage.collected_rarely())
        if rows or not plan.config.acts:  # Only collecting takes no tools.
            await stack.enter_async_context(executor.opened())
        limit = stack.enter_context(_limit(job, coordinator, len(rows) or len(state.batches.out)))

        async def ask(rows: Sequence[int], pack: int = 1, trials: Sequence[int] = ()) -> None:
            question = Question(*asked, pack, trials)
            scheduler = functools.partial(
                Scheduler, coordinator, executor, plan.config, question, limit, own_claims
            )
            if plan.batch or state.batches.open:
                await _in_batches(job, coordinator, question, scheduler, rows, merge_equal)
                done = plan.batch or coordinator.halted
                rows = [] if done else [row for row in rows if state.statuses[row] == PENDING]
            live = scheduler()
            live.queue.extend(live.leaders(rows, merge_equal=merge_equal))
            await live.run()

        if plan.call.rows_per_request == 1:
            return await ask(rows)
        coordinator.gate.most = limit
        await packed_rows.run(job, coordinator, rows, ask)


async def _in_batches(
    job: LiveJob,
    coordinator: LocalCoordinator,
    question: Question,
    scheduler: Callable[[Defer], Scheduler],
    rows: Sequence[int],
    merge_equal: bool,
) -> None:
    from nbagents._engine.batches.channel import BatchChannel

    async def save() -> None:
        writer = job.file.writer
        assert writer is not None
        await loop.in_thread(writer.publish)
        if writer.failure:
            raise JobFault(writer.failure)

    plan, out = job.plan(), len(job.state.batches.out)
    if not isinstance(model := plan.config.profile.model, OpenAIModel):
        raise JobFault("This job has batches out. Collect them with the model that sent them.")
    if rows and out and not plan.batch:
        tell(
            f"Job {job.id[:8]} has {out:,} rows out in a batch. This call waits for them, so "
            f'as not to pay twice. To ask now, call nbagents.job("{job.id[:8]}").cancel().'
        )
    async with model.connected():
        temporary_file = functools.partial(no_disk.temporary_file, job.environment.store.folder)
        with temporary_file() as spool:
            channel = BatchChannel(
                coordinator, plan.config, question, model, scheduler, save, spool, temporary_file
            )
            await channel.run(rows if plan.batch else [], merge_equal=merge_equal)


@contextlib.contextmanager
def _limit(job: LiveJob, coordinator: LocalCoordinator, rows: int) -> Iterator[Callable[[], int]]:
    """Yield a function that gives the most rows at once, which a later call may change."""
    plan = job.plan()

    def concurrency() -> int:
        return max(1, job.plan().concurrency - job.running_beside())

    if plan.environment.executor is not None:  # The cluster's workers hold the sockets.
        yield concurrency
        return
    # A command takes pipes, besides the row's socket.
    with file_handles.rationed(4 if plan.config.reads_files else 1) as allowed:
        wanted = min(rows, plan.concurrency)
        if (most := allowed(wanted)) < wanted:
            text = (
                f"The process has too few file handles for {wanted:,} rows at once, so "
                f"{most:,} ran. To allow more, raise `ulimit -n` before starting Python."
            )
            coordinator.emitter()("notice", text=text)
        yield lambda: allowed(min(rows, concurrency()))


class _Claims:
    """One run's claims. It waits for any job whose answers or steps would serve it."""

    def __init__(self, job: LiveJob) -> None:
        self._job, self._plan, self._store = job, job.plan(), job.environment.store
        self._collecting: set[str] = set()  # the jobs that it has started for their batches

    @ledger.one_connection()
    def take(self, rows: Sequence[int]) -> Claimed:
        job, plan, keys = self._job, self._plan, self._job.state.items.keys
        taken, answered = {}, {}
        if plan.call.reuse:
            # In this order: a job enters its answer as it gives up its claim, so one is seen.
            serving, wanted = (*plan.identities, *plan.lenders), [keys[row] for row in rows]
            taken = self._store.change(claims.take, job.id, serving, wanted)
            attended = job.approvals.attended
            answered = reuse.answers_for(plan, job.state, job.template, rows, attended)
        elsewhere = {r: taken[keys[r]] for r in rows if keys[r] in taken and r not in answered}
        for holder in set(elsewhere.values()):
            self._collect(holder)
        ours = [row for row in rows if row not in answered and row not in elsewhere]
        return Claimed(
            answered, elsewhere, reuse.finished_steps(plan, job.state, job.template, ours)
        )

    def progress(self, holders: Collection[str]) -> object:
        self._store.update()
        return self._store.ask(claims.progress, holders)

    def _collect(self, holder_id: str) -> None:
        """Have a job that nobody runs collect the batches with its claims. It sends nothing."""
        environment, file = self._job.environment, self._store.file(holder_id)
        if not (file.exists() and (entry := file.entry())) or entry.writer:
            return
        try:
            holder = registry.open_job(environment, holder_id)
            if not (out := len(holder.state.batches.out)) or holder.running:
                return
            if holder_id in self._collecting:
                raise JobFault(
                    f"Some rows are out in a batch of job {holder_id[:8]}, which stopped: "
                    f"{holder.state.error}"
                )
            holder.move_to(environment, workers.as_in(holder.state, self._plan.call))
            holder.start(run, {}, [])
        except Running:
            return
        registry.started(holder)
        self._collecting.add(holder_id)
        tell(
            f"Job {holder_id[:8]} has {out:,} rows out in a batch. This call waits for those that "
            f'it needs, so as not to pay twice. nbagents.job("{holder_id[:8]}").cancel() ends '
            "the wait."
        )
