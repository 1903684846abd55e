"""The options of a call. A line here gives one to every verb, and to the command line."""

# ruff: noqa: RUF009 - ``option`` returns a field.
from __future__ import annotations

import dataclasses
import datetime as dt
import os
import time
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from nbagents._core import ages, limits
from nbagents._core.errors import AgentsError
from nbagents._tools.web.toolset import Web

if TYPE_CHECKING:  # Every import of nbagents loads this module.
    import pandas as pd

    from nbagents._config.roles import Role
    from nbagents._core.model import Model, TableModel
    from nbagents._core.work import Backend

T = TypeVar("T")
_SOON = 23 * 3600


def option(default: T, help: str, **metadata: Any) -> T:
    """Declare a field of ``Call`` that users pass by its name.

    ``worker`` names the ``Wrapper`` in ``_backends`` that the option stands for.
    """
    return dataclasses.field(default=default, metadata={"help": help, **metadata})


@dataclasses.dataclass(frozen=True)
class Call:
    """The arguments of ``map`` as the user gave them, then those that only other verbs set."""

    instruction: str
    output_schema: Any = option(
        None, "A dict of field to type or list of choices, a Pydantic model, or a JSON Schema."
    )
    tools: Sequence[Callable[..., Any] | Web] = option(
        (), "Python functions that the worker may call, or a ``Web``."
    )
    role: str | Role | None = option(
        None, '``"default"``, ``"explorer"``, ``"worker"``, the name of a role file, or a ``Role``.'
    )
    model: str | Model | TableModel | None = option(
        None, 'A name, ``"local"``, or a model such as an ``OpenAIModel``.'
    )
    backend: Backend | None = option(
        None, "``Codex(...)`` or ``AgentsSDK(agent)``, in place of the built-in worker."
    )
    columns: Iterable[Hashable] | None = option(
        None, "Columns that the model sees besides the placeholders. With neither, it sees all."
    )
    id_column: Hashable | None = option(
        None, "The column that names the items. By default they are ``row-1``, ``row-2`` and so on."
    )
    prefix: str = option("", "Goes before the name of every new column.")
    output_csv_path: str | os.PathLike[str] | None = option(None, "Where to export the results.")
    max_concurrency: int | None = option(None, "The most rows at once. By default up to 64.")
    max_workers: int | None = option(None, "Another name for ``max_concurrency``.")
    max_runtime_seconds: float | None = option(None, "Each row's time limit. By default 1800.")
    max_cost: float | None = option(None, "Dollars at which the job pauses, across its resumes.")
    reuse: bool | Literal["only"] = option(
        True,
        'False runs every row afresh. ``"only"`` sends nothing, and needs every answer stored.',
    )
    max_age: str | float | dt.timedelta | None = option(
        None, 'Ask again for answers older than this, such as ``"30 days"``. Adds ``result_time``.'
    )
    name: str | None = option(None, "The job's name in listings. By default, from the instruction.")
    system: str | None = option(
        None, "Standing text before every row, which a prompt cache covers."
    )
    examples: pd.DataFrame | None = option(
        None, "Rows with their right answers, in columns named as the fields."
    )
    on_missing: Literal["warn", "skip", "ask"] = option(
        "skip", 'For an empty row: ``"skip"`` it, ``"ask"`` anyway, or ``"warn"`` and ask.'
    )
    attachments: Hashable | Sequence[Hashable] | None = option(
        None,
        "Columns of images, PDFs or text files: paths, bytes, PIL images, image URLs or lists.",
    )
    # Each of these wraps the workers above it.
    split: Hashable | None = option(
        None,
        "A column or attachment to read in parts, if it is long.",
        worker="split.backend:Split",
    )
    confidence: bool = option(
        False, "Add ``<field>_confidence`` to each choice and boolean.", worker="logprobs:Logprobs"
    )
    samples: int = option(
        1,
        "Ask each row this many times, and vote or take the median. That gives a confidence too.",
        worker="vote:Vote",
    )
    rows_per_request: int | Literal["auto"] = option(
        1,
        'Send this many rows in one request, which can change answers. ``"auto"`` checks first.',
        worker="packs:Packs",
    )

    # The frame came from this file: names match loosely, and there is always an export.
    input_csv_path: str | None = None
    escape_formulas: bool = True
    lead: bool = False  # The agent leads a conversation: it can delegate, and start jobs.
    # The call is to show what packing does: no other answer serves, and "auto" checks each row.
    tries_packing: bool = False
    # One for each time that the user calls, which a resume keeps.
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)
    made_at: float = dataclasses.field(default_factory=time.time, compare=False, repr=False)

    @property
    def may_send(self) -> bool:
        return not (isinstance(self.reuse, str) and self.reuse == "only")

    @property
    def since(self) -> float:
        """The time before which an answer is too old."""
        if self.max_age is None:
            return 0.0
        if (seconds := ages.seconds(self.max_age)) is None:
            raise AgentsError(f"max_age must be {ages.FORMS}, not {self.max_age!r:.80}.")
        return max(0.0, self.made_at - seconds)

    @property
    def goes_on(self) -> bool:
        """Whether making it again soon pays only for the rows that it has left."""
        return bool(self.reuse) and self.made_at - self.since >= _SOON

    def __post_init__(self) -> None:
        limits.flag("escape_formulas", self.escape_formulas)
        if self.may_send:
            limits.flag("reuse", self.reuse, other='"only"')
        if self.on_missing not in ("warn", "skip", "ask"):
            raise AgentsError(
                f'on_missing must be "warn", "skip" or "ask", not {self.on_missing!r:.80}.'
            )


OPTIONS = {field.name: field for field in dataclasses.fields(Call) if "help" in field.metadata}
OF_WORKERS = {name: field for name, field in OPTIONS.items() if "worker" in field.metadata}
