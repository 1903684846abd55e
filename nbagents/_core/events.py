"""Events: the one record of a job. Live state, the store and transcripts all derive from them.

Each kind has a ``TypedDict`` for its data, and ``Emitter`` pairs the two for the type checker.
Stored jobs hold these events, so a kind or a key may be added, but never renamed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, Unpack, overload

from nbagents._core.values import Json

NO_ROW = -1
UNSHOWN = ("held", "step", "outdated", "checkpoint")  # the kinds that transcripts leave out

# A repair is what went back to the model, and a reminder the same when it had not answered at all.
# "mended" says how a near miss was read without asking again.
# A notice is told to the user once. An error is a problem that did not end the turn.
TextKind = Literal["notice", "message", "reasoning", "repair", "reminder", "mended", "error"]
Kind = (
    TextKind
    | Literal["job", "terms", "adopted", "instructions", "completed", "failed", "requeued"]
    | Literal["spawned", "forked", "resumed", "closed", "prompt", "tool_call", "tool_result"]
    | Literal["retry", "held", "usage", "approval", "decision", "interaction", "handoff"]
    | Literal["thread", "raw", "step", "replayed", "reused", "part", "sample", "batch"]
    | Literal["facts", "inner_job", "edited", "packed", "erased", "counted", "outdated"]
    | Literal["cascade", "checkpoint"]  # only in jobs of format 2
)


class TextData(TypedDict):
    """The data of every kind that is only text."""

    text: str


class Echo(TypedDict):
    """The opaque items of a model's turn, which go back to the endpoint ``to`` and to no other."""

    to: str
    items: list[Json]


class MessageData(TypedDict):
    """What a model said."""

    text: str
    echo: NotRequired[Echo]


class JobData(TypedDict):
    """A change of the job's status."""

    status: str
    error: NotRequired[str | None]
    cause: NotRequired[str]  # of a pause, for code to test: "cap", or by default "interrupt"
    called: NotRequired[bool]  # A call has started this run, and not a resume or a retry.
    left_out: NotRequired[int]  # the pending rows that this run will not ask


class TermsData(TypedDict):
    """The terms of a later call, which replace ``JobInfo.recipe``."""

    recipe: Json


class InstructionsData(TypedDict):
    """Standing text, which is stored once and named by ``prompt`` events."""

    digest: str
    text: str


class CompletedData(TypedDict):
    """A row's result, as JSON text. Like ``failed`` and ``requeued``, it closes the row's agent."""

    result: str
    attempts: int
    reused: NotRequired[bool]
    skipped: NotRequired[bool]  # It had nothing to read, so this is no answer.
    files: NotRequired[Mapping[str, str]]  # the digest of each path that the result rests on
    extra: NotRequired[Json]  # what came with the result, such as confidences
    at: NotRequired[int | None]  # when a model gave it, or the oldest part of it, if not now


class OutdatedData(TypedDict):
    """A row's earlier answer, which it shows until it has a new one."""

    result: str
    at: int | None
    files: str | None  # These two are JSON text, as in an ``Answer``.
    extra: str | None
    chosen: bool  # The user has asked for this row again, so no answer from before serves it.


class EditedData(TypedDict):
    """The files that a follow-up has changed, which its row's answer now rests on."""

    files: Mapping[str, str]


class SampleData(TypedDict):
    """A sample that a vote has just drawn."""

    result: Json


class PackedData(TypedDict):
    """A request that a row shares with others. ``id`` is what that request calls it."""

    rows: int
    id: str


class FailedData(TypedDict):
    """The cause of a row's failure."""

    error: str
    attempts: int
    reused: NotRequired[bool]


class RequeuedData(TypedDict):
    """The reason why a row is pending again."""

    reason: str
    attempts: int


class SpawnedData(TypedDict):
    """A new agent."""

    nickname: str
    role: str
    parent: NotRequired[str | None]
    model: NotRequired[str | None]
    effort: NotRequired[str | None]
    attempts: NotRequired[int]  # only for a row's own worker: see ``starts_row``


class ForkedData(TypedDict):
    """The history that a copy of the agent ``source`` starts with, as [kind, data] pairs."""

    source: str
    events: list[list[Any]]


class StepData(TypedDict):
    """Finished work that no later attempt does again. None withdraws it. No transcript shows it."""

    name: str
    value: Json | None


class PartData(TypedDict):
    """A part of a long row that has been read. Without a result, a request was too long."""

    text: str
    result: NotRequired[Json]


class ClosedData(TypedDict):
    """The end of an agent's turn: completed, failed or cancelled."""

    status: str
    error: NotRequired[str | None]


class PromptData(TypedDict):
    """A task for an agent."""

    text: str
    instructions: str  # a digest; the text itself once read back from the store
    attachments: NotRequired[list[Json]]  # references, never content


class ToolCallData(TypedDict):
    """A model's call of a tool, with its arguments as JSON text."""

    id: str
    name: str
    arguments: str
    echo: NotRequired[Echo]  # on the call that starts a turn
    same_turn: NotRequired[bool]  # as the call before it


class ToolResultData(TypedDict):
    """The output of a tool call."""

    id: str
    name: str
    output: str
    failed: bool
    broken: NotRequired[bool]  # Of a failed call: the fault was the tool's, and not the call's.
    unavailable: NotRequired[Literal["for now", "may last"]]  # see ``faults.Unavailable``


class RetryData(TypedDict):
    """The passing fault that makes a request go again."""

    error: str


class HeldData(TypedDict):
    """Dollars that count against the cap without being usage. A negative amount gives them back.

    With ``job`` they are what a job that this one started has spent, and has in its own record.
    """

    cost: float
    job: NotRequired[str]
    reserved: NotRequired[float]  # the part of that job's cost which is only a reservation
    priced: NotRequired[bool]  # False if it also made calls of unknown cost
    batch: NotRequired[str]
    counts: NotRequired[list[int]]  # its requests, and its input, output and cached tokens


class InnerJobData(TypedDict):
    """A job that is about to run for this one. A ``held`` event later passes its spending on."""

    job: str
    before: list[float]  # ``JobState.totals`` of that job


class CountedData(TypedDict):
    """The progress of a streamed job, whose rows are in other jobs. ``ran`` is of this run."""

    total: int
    completed: int
    reused: int
    skipped: int
    failed: int
    running: int
    ran: int
    causes: dict[str, int]
    failures: list[Any]  # as ``JobState.failures``


class UsageData(TypedDict):
    """The tokens and dollars of one paid call. A cost of None is unknown."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    held: NotRequired[float]  # the reservation that this replaces
    reserved: NotRequired[float]  # the reservation that stays held, as no cost was reported
    batch: NotRequired[str]
    line: NotRequired[int]  # in ``Batch.rows``. The row's agent starts later, with this id.
    pack: NotRequired[int]  # It is this row's share of a request for so many rows.
    counted: NotRequired[bool]  # That request counts with another of its rows.


class BatchData(TypedDict):
    """New values for the fields of a ``Batch``, which ``batch`` names by its token.

    About a row, it says that the row is back from that batch. The events that hold or spend
    money for a batch have the key ``batch`` too.
    """

    batch: str
    rows: NotRequired[list[int]]
    steps: NotRequired[list[Json]]
    tried: NotRequired[Json]
    api: NotRequired[str]
    form: NotRequired[int]
    logprobs: NotRequired[int]
    limit: NotRequired[int]
    tokens: NotRequired[int]
    status: NotRequired[str]
    file: NotRequired[str]
    id: NotRequired[str]
    done: NotRequired[int]
    cancel: NotRequired[bool]
    closed: NotRequired[bool]


class ApprovalData(TypedDict):
    """A request for approval."""

    kind: str
    title: str
    detail: str


class DecisionData(TypedDict):
    """The answer to a request for approval."""

    approved: bool
    reason: str
    answer: Any
    by: str


class InteractionData(TypedDict):
    """A parent's action on its sub-agents: spawn, input, waiting, resume or close."""

    action: str
    targets: list[str]  # nicknames
    text: str


class HandoffData(TypedDict):
    """A handoff between two agents of the Agents SDK."""

    source: str
    target: str


class ThreadData(TypedDict):
    """The id of the conversation inside an external agent."""

    id: str


class RawData(TypedDict):
    """An external agent's event, as it came."""

    payload: Any


class Event(NamedTuple):
    """One thing that happened in a job."""

    at: float  # seconds since the epoch
    kind: Kind
    row: int  # the row's position, or NO_ROW
    agent: str  # the agent's UUID, or ""
    data: Json


class Emitter:
    """The way to record events about one job, row or agent.

    ``adopted`` says that the same call ran again, so the rows done so far count as reused.
    ``replayed`` says that the next reply was paid for earlier. ``facts`` go into the state's.
    """

    __slots__ = ("_agent", "_record", "_row")

    def __init__(self, record: Callable[[Event], None], row: int = NO_ROW, agent: str = "") -> None:
        self._record, self._row, self._agent = record, row, agent

    @overload
    def __call__(self, kind: Literal["message"], /, **data: Unpack[MessageData]) -> None: ...
    @overload
    def __call__(self, kind: TextKind, /, **data: Unpack[TextData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["adopted", "resumed", "replayed"], /) -> None: ...
    @overload
    def __call__(self, kind: Literal["job"], /, **data: Unpack[JobData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["terms"], /, **data: Unpack[TermsData]) -> None: ...
    @overload
    def __call__(
        self, kind: Literal["instructions"], /, **data: Unpack[InstructionsData]
    ) -> None: ...
    @overload
    def __call__(self, kind: Literal["completed"], /, **data: Unpack[CompletedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["outdated"], /, **data: Unpack[OutdatedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["failed"], /, **data: Unpack[FailedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["requeued"], /, **data: Unpack[RequeuedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["spawned"], /, **data: Unpack[SpawnedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["forked"], /, **data: Unpack[ForkedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["step"], /, **data: Unpack[StepData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["edited"], /, **data: Unpack[EditedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["part"], /, **data: Unpack[PartData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["closed"], /, **data: Unpack[ClosedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["prompt"], /, **data: Unpack[PromptData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["tool_call"], /, **data: Unpack[ToolCallData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["tool_result"], /, **data: Unpack[ToolResultData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["retry"], /, **data: Unpack[RetryData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["batch"], /, **data: Unpack[BatchData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["held"], /, **data: Unpack[HeldData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["usage"], /, **data: Unpack[UsageData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["approval"], /, **data: Unpack[ApprovalData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["decision"], /, **data: Unpack[DecisionData]) -> None: ...
    @overload
    def __call__(
        self, kind: Literal["interaction"], /, **data: Unpack[InteractionData]
    ) -> None: ...
    @overload
    def __call__(self, kind: Literal["handoff"], /, **data: Unpack[HandoffData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["thread"], /, **data: Unpack[ThreadData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["sample"], /, **data: Unpack[SampleData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["packed"], /, **data: Unpack[PackedData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["raw"], /, **data: Unpack[RawData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["facts"], /, **data: Any) -> None: ...
    @overload
    def __call__(self, kind: Literal["inner_job"], /, **data: Unpack[InnerJobData]) -> None: ...
    @overload
    def __call__(self, kind: Literal["counted"], /, **data: Unpack[CountedData]) -> None: ...
    def __call__(self, kind: Kind, /, **data: Any) -> None:
        self._record(Event(time.time(), kind, self._row, self._agent, data))


def starts_row(event: Event) -> bool:
    """Say if an event brings in a row's own worker, and not a child or a fork."""
    return event.kind == "spawned" and "attempts" in event.data


def readable(data: Json) -> Json:
    """Return an event's data without what only a server can read."""
    if "events" in data:  # a fork's history
        return {**data, "events": [[kind, readable(inner)] for kind, inner in data["events"]]}
    return {key: value for key, value in data.items() if key != "echo"}


_SPOKEN = ("prompt", "message", "tool_call", "tool_result", "repair", "reminder")


def history(transcript: Iterable[Event]) -> list[Event]:
    """Return the events that the model saw or wrote, with those that a fork started with."""
    spoken: list[Event] = []
    for event in transcript:
        if event.kind == "forked":
            spoken += [event._replace(kind=kind, data=data) for kind, data in event.data["events"]]
        elif event.kind == "prompt":
            spoken.append(event._replace(data={"text": event.data["text"]}))
        # The repair of a report reaches the model as that call's result.
        elif event.kind in _SPOKEN and not (
            event.kind == "repair" and spoken and spoken[-1].kind == "tool_call"
        ):
            spoken.append(event)
    return spoken
