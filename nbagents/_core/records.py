"""What is fixed about a job when it starts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbagents._core import sourced
from nbagents._core.fields import Field, result_fields
from nbagents._core.values import Json, encodable

FORMAT = 3  # of the store. Raising it needs a migration: see ``_store/migrations``.


class Account(NamedTuple):
    """What ``max_cost`` caps: the spending on one question about mostly the same rows."""

    id: str
    question: str
    sample: Sequence[str]  # keys that stand for all the rows


@dataclass(frozen=True)
class JobInfo:
    """The description of a job, fixed when it is created."""

    id: str
    name: str
    created_at: float
    instruction: str
    schema: Json | None
    headers: list[str]
    model: str
    role: str
    backend: str
    identity: str  # Jobs with one identity can reuse each other's answers.
    fingerprint: str  # Jobs with one fingerprint are the same call on the same rows.
    max_runtime_seconds: float
    input_csv_path: str | None = None
    output_csv_path: str | None = None
    layout: Json = field(default_factory=dict)  # what rebuilds the frame and its new columns
    recipe: Json = field(default_factory=dict)  # what rebuilds the call, to resume it
    result_schema: Json | None = None  # if its results have other fields than its answers
    earlier_identities: list[str] = field(default_factory=list)  # of other jobs that it reused
    parts: dict[str, str] = field(default_factory=dict)  # a digest of each part of the identity
    content: str | None = None  # a digest of all that it holds, if every row was reused
    # Rows that are never sent: those with nothing to read, and by cause those that must fail.
    skipped: list[int] = field(default_factory=list)
    blocked: dict[str, list[int]] = field(default_factory=dict)
    format: int = FORMAT  # of the release that made it
    account: Account = Account("", "", ())  # noqa: RUF009 - It is a tuple.
    owns_account: bool = True  # Otherwise it is one step of a verb, or a lead has started it.
    group: str | None = None  # Jobs of one group are listed, pruned and deleted together.
    stream: Json = field(default_factory=dict)  # the source and output, if it holds no rows
    composed: bool = False  # A verb has built each row from several of the user's.

    @property
    def unsent(self) -> set[int]:
        return set(self.skipped).union(*self.blocked.values())

    @property
    def rewrites_answers(self) -> bool:
        """Whether its results took a Pydantic model, whose code is not stored."""
        return self.result_schema not in (None, sourced.flat_schema(self.schema or {}))

    @property
    def fields(self) -> tuple[Field, ...]:
        """The declared fields of a result."""
        return result_fields(self.schema, self.result_schema)


def default_name(instruction: str) -> str:
    return encodable(" ".join(instruction.split())[:60])


@dataclass(frozen=True)
class Items:
    """A job's rows, as parallel lists."""

    ids: list[str]
    source_ids: list[str | None]
    rows: list[str]  # each whole row, as JSON
    keys: list[str]  # a digest of each rendered task
    labels: list[str] | None = None  # each index label, as JSON, unless the index is 0, 1, 2…

    def __len__(self) -> int:
        return len(self.ids)


EDITS_LOST = "edits lost"  # the step of a row whose edits only a lost ledger knew of


class Answer(NamedTuple):
    """A stored result that a row can reuse."""

    result: str
    files: str | None = None  # JSON of what it rests on: see ``_engine/dependencies.py``
    extra: str | None = None  # JSON of what came with it, such as confidences or samples
    at: int | None = None  # when a model gave it, in seconds since the epoch

    def data(self) -> Json:
        """Return it as a ``completed`` event has it."""
        texts = {"files": self.files, "extra": self.extra}
        given = {name: json.loads(text) for name, text in texts.items() if text}
        return {"result": self.result, "reused": True, "at": self.at, **given}
