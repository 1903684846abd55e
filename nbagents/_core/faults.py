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
    """Another try may work: a 5xx, or a dropped or cut reply."""


class Unreachable(PassingFault):
    """Nothing answers at the server's address."""


class RateLimited(PassingFault):
    """The server asks us to slow down. It uses up neither attempts nor time."""


class RowFault(Fault):
    """This row fails: a refusal, a filter, an overflow, a truncation."""


class Rejected(RowFault):
    """The server refused the request without a cause that belongs to the row.

    The job stops if that happens to every row.
    """


class JobFault(Fault):
    """Every row would fail, so the job stops: a bad key, an unknown model, a refused schema."""


class Pause(Fault):
    """The job cannot go on for now, and its rows stay pending: no quota or no budget."""


class InvalidAnswer(Exception):
    """An answer breaks the schema. The text goes back to the model."""


class MalformedAnswer(InvalidAnswer):
    """An answer is not JSON at all."""


class ToolError(Exception):
    """A tool call failed or was denied. The text goes back to the model."""
