"""What passes between a job's coordinator and the executors that do its rows. All data pickles."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from nbagents._core.events import Event
from nbagents._core.model import Endpoint, Tokens
from nbagents._core.output_limits import OutputLimit
from nbagents._core.values import Json
from nbagents._core.work import Backend, Decision, Permission, Profile, RoleResolver, Task
from nbagents._core.wrapper import Wrapper
from nbagents._engine.reply_times import Outlook
from nbagents._engine.steps import Line, Saved


@dataclass(frozen=True)
class WorkerConfig:
    """How every row of a job is worked."""

    profile: Profile
    backend: Backend
    roles: RoleResolver
    max_runtime_seconds: float
    max_attempts: int
    max_turns: int
    max_threads: int | None
    max_depth: int
    max_children: int
    allow_fork: bool
    wrappers: tuple[Wrapper, ...] = ()  # around the backend, the outermost first

    @property
    def acts(self) -> bool:
        """Whether a row does more than answer: then equal rows each run, within max_threads."""
        return self.backend.acts(self.profile)

    @property
    def takes_turns(self) -> bool:
        """Whether a row is likely to take several calls."""
        return self.acts or any(wrapper.takes_turns for wrapper in self.wrappers)

    @property
    def wrapping(self) -> Json:
        """What the wrappers add to the backend's identity."""
        return {k: v for wrapper in self.wrappers for k, v in wrapper.identity().items()}

    @property
    def reads_files(self) -> bool:
        return self.profile.reads_files or self.backend.reads_files or self.profile.delegate


@dataclass(frozen=True, slots=True)
class Assignment:
    """One turn for an agent that the coordinator has already named."""

    row: int
    agent: str
    nickname: str
    task: Task
    profile: Profile | None = None  # if it is not the job's
    depth: int = 0
    name: str = ""  # which goes before the names of its steps
    steps: Saved = field(default_factory=dict)  # that earlier attempts at the row have finished
    defers: bool = False  # Its requests go in a batch.
    group: int = 0  # Rows that have the same number, other than 0, share their requests.


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a turn ended. ``text`` is the result's JSON, or the error.

    ``rejected``, ``exhausted``, ``stalled`` and ``broken`` may be the row's fault, or that of the
    server or a tool, and the other rows tell which. An ``unusable`` row fails, with its ``answer``.
    ``paused`` and ``fatal`` halt the job. A ``lost`` row runs again, and so does a
    ``deferred`` one when its ``lines`` have their replies.
    """

    kind: (
        Literal["completed", "failed", "unusable", "paused", "fatal", "lost"]
        | Literal["rejected", "exhausted", "stalled", "broken", "deferred"]
    )
    text: str
    files: Mapping[str, str] | None = None
    extra: Json | None = None
    answer: str = ""
    cause: str = ""  # of a pause: see ``StopReason``
    lines: Sequence[Line] = ()
    at: int | None = None  # of a result that is older than this turn


class Share(NamedTuple):
    """A row's part of a request for several."""

    row: int
    agent: str
    part: float


@dataclass(frozen=True, slots=True)
class CallResult:
    """How a paid call ended."""

    ending: Literal["answered", "limited", "unanswered", "free"]
    tokens: Tokens | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    cost: float | None = None  # what the reply says that it cost
    timed: bool = False  # It was one request to a server, so its time says how that is doing.
    shares: Sequence[Share] = ()  # of a pack. The first is of the row that it was admitted for.


class Coordinator(Protocol):
    """All that a working agent needs from its job, which may be on another machine."""

    caller_loop: asyncio.AbstractEventLoop | None

    def record(self, event: Event) -> None: ...

    def stop(self) -> None:
        """Start no more rows."""

    async def admit(
        self,
        row: int,
        agent: str,
        endpoint: Endpoint,
        size: int,
        limit: OutputLimit | None,
        prefix: str,
    ) -> tuple[int, int | None]:
        """Wait for the rate limits, the budget and the ``CallGate``. Raises ``Pause``.

        Return a ticket and, if the caller can send one and a cap needs it, an output limit.
        """

    async def outlook(self, ticket: int) -> Outlook | None:
        """Say how a call that is still unanswered stands, or None if it has ended."""

    def settle(self, ticket: int, result: CallResult) -> None: ...

    async def rest(self, seconds: float) -> None:
        """Sleep before a retry. Raises ``Pause`` if the job halts meanwhile."""

    async def pace(self, name: str, gap: float) -> None: ...

    async def approve(self, row: int, agent: str, permission: Permission) -> Decision: ...

    async def name(self, candidates: tuple[str, ...]) -> tuple[str, str]:
        """Return a new agent's id and nickname."""

    async def take_slot(self, agent: str) -> None: ...

    def give_slot(self, agent: str) -> None: ...


class Executor(Protocol):
    """Whatever does a job's rows: this process, or a cluster."""

    def opened(self) -> AbstractAsyncContextManager[object]:
        """Start the tools and connections that rows share. Raises ``JobFault``."""

    async def work(self, assignment: Assignment) -> Outcome:
        """Raises only on cancellation, and then leaves nothing running."""
