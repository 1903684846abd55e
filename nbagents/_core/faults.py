"""What can go wrong inside a job, by what the engine does about it. Users never catch these."""

from __future__ import annotations

from collections.abc import Mapping

from nbagents._core.secrets import redact


class Fault(Exception):
    """A fault whose text is fit to store. By convention it reads ``cause: detail``."""

    def __init__(
        self, message: str, *, billed: bool = False, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(redact(message))
        self.billed = billed  # The provider may charge for the call, though no usage came back.
        self.headers = headers or {}


class PassingFault(Fault):
    """A fault that another try may get past: a 5xx, or a dropped or cut reply."""


class Unreachable(PassingFault):
    """The fault of a server that does not answer at its address."""


class Stalled(PassingFault):
    """The fault of a request that got no reply for far longer than the others took."""


class InternalError(PassingFault):
    """The fault of a reply with status 500, which some servers also give for bad input."""


class MalformedReply(PassingFault):
    """The fault of a reply that does not have the form of its API."""


class RateLimited(PassingFault):
    """The server's request that we slow down. It uses up neither attempts nor time."""

    LONGEST = 15 * 60  # seconds. Past this, a limit is an exhausted quota by another name.


class RowFault(Fault):
    """A fault that fails its row: a refusal, a filter, an overflow, a truncation."""


class Overflow(RowFault):
    """The fault of a request that does not fit the model's context. A shorter one may."""


class Truncated(RowFault):
    """The fault of a reply that reached an output limit. A request for less may not."""


class OutOfTurns(RowFault):
    """The fault of a conversation that reached ``max_turns``. With more, it can go on."""


class Unserved(RowFault):
    """The fault of a request that a batch never answered, though it answered others."""


class Rejected(RowFault):
    """A refusal of the request without a cause that belongs to the row.

    The job stops if that happens to every row.
    """


class Unusable(RowFault):
    """The fault of a row whose paid answers were of no use. The job stops if all begin so."""

    def __init__(self, message: str, answer: str = "") -> None:
        super().__init__(message)
        self.answer = redact(answer)


class ToolOutage(Fault):
    """The fault of a row whose tool stayed broken. The job pauses if that happens to every row."""


class JobFault(Fault):
    """A fault that every row would meet, so the job stops: a bad key, an unknown model."""


class FormatRefused(JobFault):
    """The refusal of a schema or answer format. A model may try a looser one before it gives up."""


class Pause(Fault):
    """A fault that leaves the job's rows pending until later: no quota or no budget."""


class CapReached(Pause):
    """The pause of a job whose next call could pass ``max_cost``."""


class Deferred(Fault):
    """The end of a conversation for now: its request waits for a batch, to be taken up later."""


class InvalidAnswer(Exception):
    """The problem with an answer that breaks the schema. The text goes back to the model."""


class MalformedAnswer(InvalidAnswer):
    """The problem with an answer that is not JSON at all."""


class ToolError(Exception):
    """The error of a tool call that failed or was denied. The text goes back to the model."""


class Unavailable(ToolError):
    """The error of a call for something that may exist, but could not be had now.

    The model may look elsewhere. But that it found nothing then proves nothing.
    """


class Withheld(Unavailable):
    """The same, where it may never be given. So it counts only against an earlier answer."""


class ToolBroken(ToolError):
    """The error of a tool that did not work, through no fault of the arguments.

    ``retries`` is how often the same call is worth making again. A row gets no answer unless a
    later call of that tool works.
    """

    def __init__(self, message: str, retries: float = 0) -> None:
        super().__init__(message)
        self.retries = retries
