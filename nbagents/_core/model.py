"""The first seam: a model turns a conversation into a reply."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal

from nbagents._core.errors import AgentsError
from nbagents._core.faults import Fault, PassingFault, RowFault, Truncated
from nbagents._core.pages import Link
from nbagents._core.values import Json, digest, is_json

REPORT_TOOL = "report_agent_job_result"


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model reads about it."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # JSON, as the model wrote it

    @property
    def signature(self) -> str:
        """A digest that all calls for the same thing share."""
        return digest(f"{self.name} {self.arguments}")


@dataclass(frozen=True, slots=True)
class Part:
    """An attachment, loaded and checked: ``data`` for an image or a PDF, else a URL or ``text``.

    ``name`` is for the user alone. A model never sees it, so that a renamed file is the same task.
    """

    kind: Literal["image", "pdf", "url", "text"]
    name: str
    data: bytes = field(default=b"", repr=False)
    mime: str = ""
    text: str = field(default="", repr=False)  # the URL, or the text of a file or a PDF
    size: tuple[int, int] = (0, 0)  # of an image, in pixels
    pages: int = 1
    column: str = ""
    number: int = 0  # as the prompt counts the row's attachments, from 1


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation with a model."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()
    call_id: str = ""  # of the call that a tool message answers
    nudge: bool = False  # a user message of ours: a repair or a reminder
    reasoning: Sequence[Json] = ()  # opaque items that the server wants back
    thinking: str = ""  # what the model thought or remarked on the way, for the transcript
    parts: Sequence[Part] = ()  # a user message's attachments, which go before its text

    def with_valid_calls(self) -> Message:
        """Blank any arguments that are not JSON: servers refuse a history that holds them."""
        calls = [c if is_json(c.arguments) else replace(c, arguments="{}") for c in self.calls]
        return replace(self, calls=calls)


@dataclass(frozen=True, slots=True)
class Request:
    """All that a model is sent for one reply.

    ``schema`` shapes a text answer, and comes only without ``tools``.

    ``system`` does not repeat the schema: a model that needs to read it adds it.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    schema: Json | None = None
    effort: str | None = None
    logprobs: int = 0  # how many alternatives to list for each token; 0 asks for no logprobs
    max_tokens: int | None = None  # an output limit of the engine's, in place of the model's
    opening: int = 0  # characters at the start of the first message that other rows have too
    rows: Mapping[str, str] = field(default_factory=dict)  # of a pack: each one's prompt, by its id


@dataclass(frozen=True, slots=True)
class Token:
    """One token of a reply, with the likeliest tokens at its place. Logarithms are natural."""

    text: bytes
    logprob: float
    top: Sequence[tuple[bytes, float]] = ()


@dataclass(frozen=True, slots=True)
class Tokens:
    """The token counts of one call.

    ``cached`` and ``cache_written`` are parts of ``input``.
    """

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer to one request.

    ``fault`` says why the reply is of no use (``truncated: …``); its tokens still count.
    """

    message: Message
    tokens: Tokens | None = None
    fault: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    cost: float | None = None  # dollars, if the reply states them or a tier with its own price
    cause: type[Fault] = RowFault  # the kind of ``fault``
    notices: Sequence[str] = ()  # to tell the user, once
    logprobs: Sequence[Token] = ()
    no_logprobs: bool = False  # They were wanted, and the server refuses them.
    found: Sequence[Link] = ()  # the pages that a hosted search gave: see ``Model.for_search``
    paused: bool = False  # The provider goes on with this turn if ``message`` is sent back.
    pack: Json | None = None  # the engine's mark: see ``_core/packing.py``

    @property
    def truncated(self) -> bool:
        return self.cause is Truncated

    @property
    def passing(self) -> bool:
        """Whether the fault is the server's, so that another try may work."""
        return issubclass(self.cause, PassingFault)


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens. ``tiers`` take over above a number of input tokens.

    Where the rates vary, these are the highest, and ``now`` gives those that are billed at present.
    """

    input: float
    output: float
    cached: float | None = None
    cache_written: float | None = None
    tiers: tuple[tuple[int, Price], ...] = ()
    fee: float = 0.0  # dollars for each request
    added_input: int = 0  # tokens to reserve for what the provider adds, such as search results
    now: Callable[[], Price] | None = field(default=None, compare=False, repr=False)

    def of(self, tokens: Tokens) -> float:
        if self.now:
            return self.now().of(tokens)
        rate = self.for_size(tokens.input)
        cached = rate.input if rate.cached is None else rate.cached
        written = rate.input if rate.cache_written is None else rate.cache_written
        fresh = max(0, tokens.input - tokens.cached - tokens.cache_written)
        read = fresh * rate.input + tokens.cached * cached + tokens.cache_written * written
        return (read + tokens.output * rate.output) / 1e6 + self.fee

    def at_most(self, tokens: Tokens) -> float:
        rate = self.for_size(size := tokens.input + self.added_input)
        dearest = max(rate.input, rate.cached or 0, rate.cache_written or 0)
        return (size * dearest + tokens.output * rate.output) / 1e6 + self.fee

    def output_for(self, dollars: float, size: int) -> float:
        """Return the output tokens that some dollars surely buy, beside ``size`` input tokens."""
        left = dollars - self.at_most(Tokens(size))
        rate = self.for_size(size + self.added_input).output
        return left * 1e6 / rate - 1 if rate else math.inf

    def changed(self, change: Callable[[Price], Price]) -> Price:
        """Return this with a change made to its rates: in each tier, and at each time."""
        tiers = tuple((start, rates.changed(change)) for start, rates in self.tiers)
        now = self.now and partial(_changed_now, self.now, change)
        return replace(change(self), tiers=tiers, now=now)

    def for_size(self, size: int) -> Price:
        if not self.tiers:
            return self
        return next((price for start, price in reversed(self.tiers) if size > start), self)


FREE = Price(0, 0)


def _changed_now(now: Callable[[], Price], change: Callable[[Price], Price]) -> Price:
    return now().changed(change)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """What pacing and budgets need to know. Calls with one ``key`` share its rate limits."""

    key: str
    model: str
    price: Price | None = None
    output_limit: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    patience: float = 0.0  # seconds before which a missing reply is never taken as lost
    unpriced: str = ""  # why there is no price and what to do, where more is known than that


class Model(ABC):
    """A language model, which turns a conversation into a reply.

    Instances must pickle without their keys or connections, to run on a cluster.
    """

    name: str
    remote = True  # A server answers, so a request can wait in its queue or get lost.
    may_cut = False  # Its server may read only part of a long prompt, and not say so.
    batch = False  # A job's rows go through the provider's Batch API.
    concurrency: int = 64  # rows at once, unless the call says otherwise
    image_pixels: int = 2500 * 32 * 32  # A larger image is scaled down before it is sent.

    @abstractmethod
    async def reply(self, request: Request) -> Reply:
        """Answer once, with no retry. Raises the faults of ``_core.faults``."""

    @property
    @abstractmethod
    def endpoint(self) -> Endpoint: ...

    @abstractmethod
    def identity(self) -> Json:
        """Return all that shapes an answer, for reuse: no limit, timeout or key."""

    def setting(self, name: str) -> Any:
        """Return a sampling parameter that the user gave, or None."""
        identity = self.identity()
        return identity.get("parameters", identity).get(name)

    def recipe(self) -> Json | None:
        """Return what rebuilds this model in another process, if anything storable does."""
        return None

    def tokens_of(self, part: Part) -> int:
        """Estimate the input tokens of an attachment, for pacing, caps and pilots."""
        if part.kind == "text":
            return len(part.text.encode()) // 4
        pixels = math.prod(part.size) or self.image_pixels
        return part.pages * math.ceil(1.2 * pixels / 32**2 + 85) + len(part.text.encode()) // 4

    def output_limit(self, request: Request) -> int | None:
        """Return the limit that a request has whatever the cap. With None, a cap chooses one."""
        return request.max_tokens or self.endpoint.output_limit

    def caches(self, request: Request) -> bool:
        """Say if the provider will keep the text that this request shares with those of other rows.

        The engine then sends one such request ahead, so that the others find the cache filled.
        """
        return False

    def for_search(self, *, asked: bool = False) -> Model | None:
        """Return this model with its provider's web search turned on, if there is one.

        It takes a query as its one message. Its price and its replies' costs include the fees.
        If the user has ``asked`` for it, the server need not be known to have a search.
        """
        return None

    def prepare(self) -> None:  # noqa: B027
        """Do slow set-up on the caller's thread, if a row must run. Raises ``AgentsError``."""

    def connected(self) -> AbstractAsyncContextManager[object]:
        """Hold connections open while a job runs. Several jobs may be inside at once."""
        return nullcontext()


class TableModel:
    """What can stand as ``model=`` and answers the rows of a table together: a ``Cascade``.

    ``driver`` names its folder in ``_verbs``: see ``_jobs/drivers.py``.
    """

    driver: ClassVar[str]

    def refusal(self) -> AgentsError:
        """Return the error for a place that needs an ordinary model."""
        return AgentsError(
            f"A {type(self).__name__} answers the rows of one table together, so it works only as "
            "model= of map, submit, filter and pilot. Pass its strong model here."
        )
