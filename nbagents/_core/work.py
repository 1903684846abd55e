"""The second seam: a backend turns a task into a result, through a context."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from nbagents._core.events import Emitter, Event
from nbagents._core.faults import PassingFault
from nbagents._core.model import Endpoint, Model, Part, Reply, Request, Tokens, ToolCall, ToolSpec
from nbagents._core.output_limits import OutputLimit
from nbagents._core.schema import Schema
from nbagents._core.template import Template
from nbagents._core.values import Json

Sandbox = Literal["read-only", "workspace-write", "danger-full-access"]
SANDBOXES: tuple[Sandbox, ...] = ("read-only", "workspace-write", "danger-full-access")
Need = Literal["attachments", "batch", "logprobs", "packs", "parts", "repeats"]
POLICIES = ("untrusted", "on-request", "never")


@dataclass(frozen=True, slots=True)
class Task:
    """One turn of work: a row, a child's errand or a follow-up."""

    prompt: str
    schema: Schema | None = None
    cells: Mapping[str, Any] = field(default_factory=dict)  # what the model sees of the row
    reports: bool = False  # The built-in worker must end with report_agent_job_result.
    earlier: Sequence[Event] = ()  # the agent's transcript so far, see ``events.history``
    of_row: bool = False  # The answer is a row's result, not a reply to a parent or a person.
    template: Template | None = None  # which gave a row's prompt from its cells
    parts: Sequence[Part] = ()  # the row's attachments, which go with its first prompt
    attachments: Sequence[Json] = ()  # what the store knows of them, for the prompt's event
    whole: Task | None = None  # the row's task, if this one is about a part of it
    logprobs: int = 0  # the ``Request.logprobs`` of its answer
    may_stop: bool = False  # Its report may cancel the job.
    replaces: str | None = None  # the earlier result of its row
    pack: int = 1  # the most rows that may share its request
    trials: Sequence[int] = ()  # other such sizes, at which it is asked only to compare


@dataclass(frozen=True)
class Tool:
    """A tool that an agent can call.

    ``run`` returns text for the model, or raises ``ToolError``.
    """

    spec: ToolSpec
    run: Callable[[Json, Context], Awaitable[str]]


class Toolset(Protocol):
    """Tools that a job opens once and its rows share. Instances are hashable and pickle."""

    def __hash__(self) -> int: ...

    @property
    def only_reads(self) -> bool:
        """Whether no call has an effect, so that equal rows can share one agent."""

    def identity(self) -> Any:
        """Return JSON that changes when the tools do, for reuse. It holds no key."""

    def open(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """Enter and leave in one task. Raises ``JobFault`` if the tools cannot start."""


@dataclass(frozen=True)
class Profile:
    """A role, resolved against its workspace: all that an agent is and may do."""

    role: str
    folder: Path
    instructions: str = ""  # the role's, AGENTS.md and the list of skills
    role_instructions: str = ""  # the role's alone, for a backend that reads those files itself
    model: Model | None = None  # None only with a backend that brings its own
    effort: str | None = None
    toolsets: tuple[Toolset, ...] = ()
    python_tools: bool = False  # Some toolset holds functions of the user's.
    caller_loop: bool = False  # Some tool runs on the caller's event loop.
    sandbox: Sandbox = "read-only"
    reads_files: bool = False
    delegate: bool = False
    nicknames: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()  # to tell the user, once

    @property
    def acts(self) -> bool:
        return bool(self.toolsets) or self.delegate


class RoleResolver(Protocol):
    """The source of the roles that a delegating agent can spawn. Instances pickle."""

    @property
    def store(self) -> Path:
        """The workspace's folder of jobs, which no agent looks into."""

    def descriptions(self) -> Mapping[str, str]:
        """Return each role's description, by name."""

    def child(
        self, parent: Profile, role: str | None, model: str | None, effort: str | None
    ) -> Profile:
        """Return a profile no wider than the parent's, or raise ``AgentsError``."""


@dataclass(frozen=True)
class Permission:
    """Something that an agent wants a person to allow or answer."""

    kind: Literal["command", "patch", "question", "elicitation", "tool"]
    title: str  # one line
    detail: str = ""  # the command, the diff, the arguments
    # What "Approve for the whole job" covers, in words that the person is shown. Without any, it
    # covers only requests with this title and detail.
    scope: str = ""
    routine: bool = False  # Only the policy "untrusted", or a function, is asked about it.
    schema: Json | None = None  # of the answer that an elicitation wants

    @classmethod
    def to_call(cls, tool: str, arguments: str, *, routine: bool = False) -> Permission:
        scope = f"every call of {tool}, with any arguments"
        return cls("tool", f"Call {tool}", arguments, scope, routine)


@dataclass(frozen=True)
class Decision:
    """The answer to a ``Permission``."""

    approved: bool
    reason: str = ""
    answer: Any = None  # text for a question, an object for an elicitation
    by: str = "user"
    policy: Mapping[str, str] | None = None  # the state of the approval function, at a denial


@dataclass(frozen=True)
class Query:
    """A search or a listing that can be made again, to see if it still finds the same."""

    kind: Literal["search", "list", "names"]  # "names" is a listing without sizes
    path: str  # within the workspace
    glob: str = "*"
    text: str = ""  # casefolded
    last: str = ""  # the file at which a search had found too much to go on
    store: str = ""  # the folder that it must not look into, which is not stored


class ToolUse(NamedTuple):
    """A call of a tool that worked."""

    name: str
    arguments: str  # JSON, as the model wrote it
    output: str


@dataclass(slots=True)
class CallUsage:
    """What one paid call used, filled in by whoever makes it."""

    tokens: Tokens | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    cost: float | None = None  # what the reply says that it cost


class Context(Protocol):
    """What a backend and its tools can ask of the engine, for one agent."""

    id: str
    nickname: str
    profile: Profile
    emit: Emitter  # adds to the transcript

    @property
    def max_turns(self) -> int: ...

    @property
    def caller_loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that was running where the job was started."""

    async def tools(self) -> Sequence[Tool]:
        """Return the tools on offer for the next request."""

    async def ask(self, request: Request) -> Reply:
        """Ask the profile's model: paced, budgeted, retried and accounted for.

        A reply that an earlier attempt at the row got is given again. May raise ``Deferred``.
        """

    async def use(self, call: ToolCall, run: Callable[[], Awaitable[Json]]) -> Json:
        """Run a tool call of the latest reply, unless an earlier attempt at the row has.

        ``run`` returns the ``output``, ``failed`` and ``broken`` of its ``tool_result``.
        """

    async def consult(self, model: Model, request: Request) -> Reply:
        """Ask a model on a tool's behalf: paced, budgeted, retried and accounted for."""

    def given(self) -> Sequence[str]:
        """Return the texts that the user gave: the row, the instructions and any follow-ups.

        No model has written any of them, so a sub-agent's errand is not among them.
        """

    def used(self) -> Sequence[ToolUse]:
        """Return the calls that have worked in this conversation and those of its sub-agents."""

    def metered(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None = None
    ) -> AbstractAsyncContextManager[CallUsage]:
        """Pace, budget and account for one call of ``size`` bytes that a backend makes itself.

        A backend that can limit the reply passes ``limit``, and sends its ``tokens`` if it has any.
        """

    async def retry(self, fault: PassingFault) -> None:
        """Wait until another try is due, or raise if none is."""

    def check(self, answer: str | Json) -> Json:
        """Return the valid result of an answer (text, or an object already parsed).

        Raises ``InvalidAnswer`` with the text to send back. Raises a ``Fault`` once repairs run
        out, or if the worker lacked its row's file or a tool.
        """

    async def approve(self, permission: Permission) -> Decision:
        """Apply the approval policy. The decision is stored, and the row's clock stops."""

    def off_clock(self) -> AbstractContextManager[None]:
        """Return a context manager that stops the row's clock, for waiting out a limit."""

    async def pace(self, key: str, gap: float) -> None:
        """Wait, off the clock, until ``gap`` seconds after the last call with this key.

        That holds over all jobs of the process, and all machines of a cluster.
        """

    def touch(self, path: Path, *, created: bool = False) -> None:
        """Note that the result depends on this file or folder, so a change ends its reuse.

        Call it before changing the file, or else say that the agent ``created`` it.
        """

    def unread(self, path: str, cause: str) -> None:
        """Note that a file could not be read, or not all of it. A row that names it fails."""

    def found(self, query: Query, findings: Mapping[str, str]) -> None:
        """Note that the result depends on what a query found, by file."""

    def keep(self, name: str, value: Any) -> None:
        """Store a JSON value among the extras of the row's answer. The last of a name counts."""

    def kept(self, name: str) -> Sequence[Any]:
        """Return all the values that the row has kept under a name."""

    def hide(self, text: str) -> str:
        """Redact the keys that are not part of the task, and tell the user if there are any."""

    async def turn(self, task: Task, name: str = "") -> Json:
        """Have the worker inside this wrapper do a task, in a conversation of its own.

        ``name`` tells the turns of one row apart, and is the same in each attempt.
        """

    async def step(self, name: str, work: Callable[[], Awaitable[Json]]) -> Json:
        """Return what ``work`` gives, or what it gave an earlier attempt at the row in any job."""

    def begin_part(self, name: str) -> None:
        """Start the row's time limit again, and have a failure from here on name this part."""

    def check_whole(self, task: Task, answer: Json) -> Json:
        """Return the valid result of an answer that no model can repair, or raise ``RowFault``."""

    def stop_job(self) -> None:
        """Let running rows finish, and start no more."""


class Backend(ABC):
    """A kind of worker, which turns a task into a result. Instances pickle, to run on a cluster.

    The defaults suit an agent of another make, which brings its own model and tools.
    """

    name: str
    reads_files: bool = False  # whatever the role says
    stores_transcripts: bool = False  # on disk, by itself

    @abstractmethod
    async def run(self, task: Task, context: Context) -> Json:
        """Return ``context.check`` of the answer. Raises the faults of ``_core.faults``.

        The engine has already emitted the ``prompt`` event. On cancellation, leave nothing running.
        """

    @abstractmethod
    def endpoint(self, profile: Profile) -> Endpoint: ...

    @abstractmethod
    def identity(self) -> Json:
        """Return all that shapes an answer, for reuse: no limit, timeout or key."""

    def functions(self) -> dict[str, Any]:
        """Return the user's functions, which ``identity`` leaves out, by names that users know."""
        return {}

    def recipe(self) -> Json | None:
        """Return what rebuilds this backend in another process, if anything storable does."""
        return None

    def default_model(self, choose: Callable[[], Model]) -> Model | None:
        """Return the model for a call that names none. ``choose`` gives the workspace's."""
        return None

    def model_name(self, profile: Profile) -> str:
        return self.endpoint(profile).model

    def concurrency(self, profile: Profile) -> int:
        """Return how many rows run at once, unless the call says otherwise."""
        return 64

    def acts(self, profile: Profile) -> bool:
        """Say if a row does more than answer. Then it runs within max_threads."""
        return True

    def only_reads(self, profile: Profile) -> bool:
        """Say if a row has no effect but its answer. Otherwise equal rows each run."""
        return not self.acts(profile)

    def lacks(self, profile: Profile, instruction: str) -> Mapping[Need, str]:
        """Return what this worker does not offer, each with the reason in the user's terms."""
        own = f"the backend {self.name} sends its own requests"
        return {
            "attachments": f"the backend {self.name} takes no images or documents, only paths",
            **dict.fromkeys(("batch", "logprobs", "packs", "parts"), own),
            **self._lacks_repeats(profile),
        }

    def _lacks_repeats(self, profile: Profile) -> dict[Need, str]:
        if not self.acts(profile) or profile.sandbox == "read-only":
            return {}
        return {"repeats": 'the worker would change files again each time (role="explorer" cannot)'}

    def reports(self, profile: Profile, instruction: str) -> bool:
        """Say if a row must end with a call of report_agent_job_result."""
        return False

    def toolsets(self, profile: Profile) -> Sequence[Toolset]:
        """Return the toolsets that the engine opens for this backend."""
        return ()

    def prepare(self, profile: Profile) -> None:
        """Do slow set-up off the shared loop, if a row must run. Raises ``AgentsError``."""
        self.endpoint(profile)  # loads the price list

    def instructions(self, task: Task, profile: Profile) -> str:
        """Return the standing text that this backend sends with a prompt, for the transcript."""
        return profile.role_instructions

    def opened(self) -> AbstractAsyncContextManager[object]:
        """Hold what a job's rows share. Entered and left in one task. Raises ``JobFault``."""
        return nullcontext()

    def accept(self, profile: Profile, policy: object) -> None:  # noqa: B027
        """Raise ``AgentsError`` for a setting that this backend cannot honour."""
