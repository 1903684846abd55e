"""Reading a batch that has ended: each line gives its row a step, or goes in another batch."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from nbagents._core.batches import SHARE_OF_PRICE, Batch
from nbagents._core.events import UsageData
from nbagents._core.faults import (
    Fault,
    FormatRefused,
    JobFault,
    PassingFault,
    Pause,
    RateLimited,
    Rejected,
    RowFault,
    Unserved,
)
from nbagents._core.model import REPORT_TOOL, Message, Reply, Request, Tokens, ToolSpec
from nbagents._core.output_limits import OutputLimit
from nbagents._core.packing import PACK, rows_in
from nbagents._core.state import COMPLETED
from nbagents._core.values import Json
from nbagents._engine import steps
from nbagents._engine.batches.sending import Sender
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._engine.packs import replies, usage
from nbagents._engine.protocols import WorkerConfig
from nbagents._engine.scheduler import Question
from nbagents._models import attachment_refusals, content
from nbagents._models.attachment_refusals import Way
from nbagents._models.openai import formats, logprobs
from nbagents._models.openai.batch_api import BatchApi, QueueFull, Remote, Unanswered
from nbagents._models.openai.formats import Format
from nbagents._models.openai.model import OpenAIModel

_TURN = 32  # lines between two turns of the event loop
_FRUITLESS = 3  # batches in a row that may answer nothing before the job pauses


class Collector:
    """What stores the results of a run's batches. ``stop`` says why no more should be sent."""

    def __init__(
        self,
        coordinator: LocalCoordinator,
        config: WorkerConfig,
        question: Question,
        api: BatchApi,
        sender: Sender,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._coordinator, self._state = coordinator, coordinator.state
        self._config, self._question = config, question
        self._api, self._sender, self._save = api, sender, save
        self._price = config.backend.endpoint(config.profile).price
        self._tried: dict[int, Json] = {}  # what the batch in hand has put each row through
        self._fruitless, self._served = 0, False
        self.stop: Fault | None = None

    async def collect(self, batch: Batch, remote: Remote) -> None:
        out, self._tried = self._state.batches.out, {}
        lines = [line for line, row in enumerate(batch.rows) if out.get(row) is batch]
        if lines:  # Else they are stored, and the files may be gone.
            faults = await self._read(batch, remote, lines)
            if remote.status == "failed":
                self._refused(batch, remote)
            else:
                self._sender.room.served()
                await self._judge(batch, remote, faults)
        for row in (rows := dict.fromkeys(batch.rows[line] for line in lines)):
            tried: Json = {"tried": self._tried[row]} if row in self._tried else {}
            self._coordinator.emitter(row)("batch", batch=batch.token, **tried)
        self._sender.put_back(rows)
        await self._save()
        await self._sender.close(batch, [batch.file, *remote.files], remote.status)

    async def _read(self, batch: Batch, remote: Remote, lines: list[int]) -> dict[int, Fault]:
        """Store each reply, by its ``custom_id``, and return the faults of the other lines."""
        wanted = set(lines)
        waiting = {name: its for name, its in batch.lines().items() if not wanted.isdisjoint(its)}
        missing = PassingFault(f"missing result: batch {batch.id} has no readable line for it")
        missing.billed = True
        absent = missing if remote.status == "completed" else Unanswered(f"it {remote.status}")
        faults: dict[int, Fault] = dict.fromkeys(lines, absent)
        for file in remote.files:
            with self._sender.temporary_file() as results:
                await self._api.download(file, results)
                results.seek(0)
                for number, text in enumerate(results):
                    name, outcome = self._api.result(text, batch.api) or ("", None)
                    if name in waiting and isinstance(outcome, Reply):
                        places = waiting.pop(name)
                        self._account(batch, places, outcome)
                        for line, own in zip(places, _own(batch, places, outcome), strict=True):
                            if faults.pop(line, None):
                                self._answered(batch, line, outcome, own)
                    elif name in waiting and isinstance(outcome, Fault):
                        faults |= dict.fromkeys(wanted.intersection(waiting[name]), outcome)
                    if not number % _TURN:
                        await asyncio.sleep(0)
        return faults

    def _answered(self, batch: Batch, line: int, reply: Reply, own: Reply | int) -> None:
        row, limit = batch.rows[line], OutputLimit(batch.limit, ceiling=self._sender.ceiling)
        self._served = True
        if reply.fault and reply.passing:
            if not self._goes_again(row, reply.fault):
                self._fail(batch, line, Unserved(reply.fault))
        elif reply.truncated and limit.raised(reply.tokens):
            self._tried.setdefault(row, {})["cut"] = batch.limit
        elif isinstance(own, int):
            self._shrink(batch, line, own)
            step = batch.steps[line]
            self._tried[row].setdefault("sent", {})[step["name"]] = step[PACK]["sent"]
        elif self._state.statuses[row] != COMPLETED:  # by another job, meanwhile
            step = steps.as_step(replace(own, no_logprobs=not batch.logprobs))
            self._sender.keep_reply(row, batch.steps[line], step)

    def _shrink(self, batch: Batch, line: int, rows: int) -> None:
        """Have a request go again in a pack of at most so many rows."""
        packs = self._tried.setdefault(batch.rows[line], {}).setdefault("packs", {})
        packs[batch.steps[line]["name"]] = rows

    def _account(self, batch: Batch, places: range, reply: Reply) -> None:
        if batch.counted.issuperset(places):
            return
        tokens, price = reply.tokens or Tokens(), self._price
        self._sender.lengths.take(tokens, OutputLimit(batch.limit))
        listed = price.of(tokens) if price and reply.tokens else None
        cost = listed if reply.cost is None else reply.cost
        whole: UsageData = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cached_tokens": tokens.cached,
            "cost": cost and SHARE_OF_PRICE * cost,
        }
        shares = [batch.steps[line][PACK]["share"] for line in places if len(places) > 1]
        parts = usage.divided(whole, shares) if shares else [whole]
        for line, part in zip(places, parts, strict=True):
            if line in batch.counted:
                continue
            row = batch.rows[line]
            agent = paid.id if (paid := self._state.unstarted.get(row)) else str(uuid.uuid4())
            if part["cost"] is not None:
                self._coordinator.funding.paid(row, part["cost"], batch.held / len(batch.rows))
            part["batch"], part["line"] = batch.token, line
            self._coordinator.emitter(row, agent)("usage", **part)
            if not reply.tokens:
                self._keep_reserved(batch)

    def _keep_reserved(self, batch: Batch) -> None:
        """Count one request's share against the cap, since its cost will never be reported."""
        if batch.held > 0:
            self._coordinator.emitter()("held", cost=batch.held / len(batch.rows))

    def _goes_again(self, row: int, cause: str) -> bool:
        errors = sum("error" in tried for tried in self._state.batches.tries.get(row, ()))
        if again := errors + 1 < self._config.max_attempts:
            self._tried.setdefault(row, {})["error"] = cause
        return again

    def _fail(self, batch: Batch, line: int, fault: Fault) -> None:
        """Have the row's worker meet this fault. One that names no cause of the row's is noted."""
        if (rows := rows_in(batch.steps[line])) > 1:  # Only a request of its own fails a row.
            return self._shrink(batch, line, replies.next_size(rows))
        row = batch.rows[line]
        if isinstance(fault, PassingFault | Rejected):
            fault = Unserved(str(fault))
            self._coordinator.emitter(row)(
                "step", name=steps.FAILED_ALONE, value={"error": str(fault)}
            )
        self._sender.keep_reply(row, batch.steps[line], steps.as_step(steps.of_fault(fault)))

    async def _judge(self, batch: Batch, remote: Remote, faults: dict[int, Fault]) -> None:
        ways = dict(self._sender.ways)
        for number, (line, fault) in enumerate(faults.items()):
            if fault.billed:
                self._keep_reserved(batch)
            if cause := await self._unmended(batch, batch.rows[line], fault, ways):
                self._blame(batch, line, cause)
            if not number % _TURN:
                await asyncio.sleep(0)
        last = next(reversed(faults.values()), None)
        if remote.status == "cancelled" and not batch.cancel:
            self.stop = Pause(f"batch {batch.id} was cancelled at the provider.")
        elif isinstance(last, Unanswered | RateLimited) and not batch.counted:
            self._count_fruitless(str(last))
        else:
            self._fruitless = 0

    async def _unmended(
        self, batch: Batch, row: int, fault: Fault, ways: dict[int, Way]
    ) -> Fault | None:
        """Return a line's fault, or None if the line can be sent as it is or in another way."""
        sender, limit = self._sender, OutputLimit(batch.limit, self._sender.cut(row))
        model = self._config.profile.model
        if isinstance(model, OpenAIModel) and model.withdraws_marks(fault):
            return None
        try:
            if limit.lowered(fault):
                sender.ceiling = min(sender.ceiling, limit.ceiling)
                return None
        except RowFault as truncated:
            return truncated
        if batch.logprobs and isinstance(fault, JobFault | Rejected) and "logprob" in str(fault):
            sender.logprobs = min(sender.logprobs, logprobs.fewer(batch.logprobs))
        elif isinstance(fault, FormatRefused):
            return None if batch.form < sender.form or self._stepped_down(batch) else fault
        elif not isinstance(fault, Unanswered | RateLimited):
            return await self._of_attachments(row, fault, ways.get(row, Way.FILE))
        return None

    def _stepped_down(self, batch: Batch) -> bool:
        schema = self._question.schema.json if self._question.schema else None
        report = [ToolSpec(REPORT_TOOL, "", schema or {"type": "object"})] * self._question.reports
        lower = formats.below(
            Format(batch.form), Request("", [], report, None if report else schema)
        )
        if lower is None or self._api.fixed_form is not None:
            return False
        self._sender.form = lower
        text = (
            "The server refused the answer's schema, so nbagents asks in a plainer format. Each "
            "answer is still checked against the whole schema."
        )
        self._coordinator.emitter()("notice", text=text)
        return True

    async def _of_attachments(self, row: int, fault: Fault, way: Way) -> Fault | None:
        if not self._question.template.files:
            return fault
        try:
            request = Request("", [Message("user", "", parts=await self._question.load(row))])
        except Fault:
            return fault
        if "pdf" in content.kinds(request) and (following := way.after(fault)):
            self._sender.ways[row] = following
            return None
        assert self._config.profile.model is not None
        return attachment_refusals.explained(fault, self._config.profile.model, request, way)

    def _blame(self, batch: Batch, line: int, fault: Fault) -> None:
        """Until this run has had a reply, a fault without a cause of the row's is the server's."""
        row = batch.rows[line]
        if isinstance(fault, PassingFault | RowFault) and rows_in(batch.steps[line]) > 1:
            return self._fail(batch, line, fault)
        if isinstance(fault, PassingFault) and self._goes_again(row, str(fault)):
            return
        known = self._served or self._coordinator.steps.get(row, {}).get(steps.FAILED_ALONE)
        if isinstance(fault, PassingFault | Rejected) and not known:
            self.stop = Pause(f"batch {batch.id} answered no row: {fault}")
        elif isinstance(fault, PassingFault | RowFault):
            self._fail(batch, line, fault)
        else:
            self.stop = fault

    def _refused(self, batch: Batch, remote: Remote) -> None:
        """The whole file was refused, which costs nothing."""
        errors = remote.errors or [(None, Fault("no reason given"))]
        lines = [*batch.lines().values()]
        for line, fault in errors:
            own = isinstance(line, int) and 0 < line <= len(lines) > len(errors)
            if isinstance(fault, QueueFull):
                try:
                    return self._sender.queue_was_full(batch, fault, len(lines))
                except Pause as pause:
                    self.stop = pause
            elif line and own and isinstance(fault, RowFault):
                for place in lines[line - 1]:
                    self._fail(batch, place, fault)
            elif isinstance(fault, Pause):
                self.stop = fault
            else:
                self.stop = JobFault(f"batch {batch.id} was refused: {fault}")
        self._count_fruitless(str(errors[0][1]))

    def _count_fruitless(self, cause: str) -> None:
        self._fruitless += 1
        if self._fruitless >= _FRUITLESS and not self.stop:
            self.stop = Pause(f"{self._fruitless} batches in a row answered nothing: {cause}")


def _own(batch: Batch, places: range, reply: Reply) -> Sequence[Reply | int]:
    """Return each row's reply, or else the size of the pack in which to ask it again."""
    if len(places) == 1:
        return [reply]
    found = replies.split(reply, [batch.steps[line][PACK]["id"] for line in places])
    return [one or replies.next_size(len(places), any(found)) for one in found]
