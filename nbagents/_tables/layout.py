"""How a job's rows and results map onto a frame. It is stored with the job."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass

from nbagents._core.confidence import SUFFIXES
from nbagents._core.fields import Field
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.template import Template
from nbagents._core.values import Json

ATTRS_KEY = "nbagents"
HISTORY = "history"  # in those attrs: see ``_verbs/history.py``
FILTER_PREFIX, KEEP = "filter_", "keep"  # of the column of a filter's verdicts
CORRECTED = "result_corrected"
MODEL = "result_model"  # only for a cascade
TIME = "result_time"  # only with max_age. It stands right after result_status.
BOOKKEEPING = ("result_json", "result_status", "result_error", CORRECTED)


@dataclass(frozen=True)
class Layout:
    """The columns that a job reads and writes, and the types of its input."""

    template: Template
    prefix: str
    fields: dict[str, str]  # the column of each field that is known before any answer
    replaceable: list[str]  # earlier results, which an undeclared field may replace
    owners: dict[str, str]  # the id of the job that wrote each earlier result column
    dtypes: list[str]  # of the input's columns
    index_names: list[str | None]
    index_dtypes: list[str]
    confidences: dict[str, str] = dataclasses.field(default_factory=dict)  # columns, by field
    expected: dict[str, str] = dataclasses.field(default_factory=dict)  # likewise
    filters: bool = False  # Its one field is a filter's verdict.
    time: str = ""  # the column of the answers' times, if there is one

    def beside(self, field: str) -> dict[str, str]:
        """Return the columns of a field's confidence and expected score, by their suffix."""
        kinds = zip(SUFFIXES, (self.confidences, self.expected), strict=True)
        return {suffix: columns[field] for suffix, columns in kinds if field in columns}

    def rated_by(self, column: str) -> str | None:
        """Return the column whose confidence or expected score is in ``column``."""
        return next((n for f, n in self.fields.items() if column in self.beside(f).values()), None)

    @property
    def ratings(self) -> list[str]:
        """The columns of all confidences and expected scores."""
        return [*self.confidences.values(), *self.expected.values()]

    def stored(self) -> Json:
        stored = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        template = dataclasses.fields(self.template)
        stored["template"] = {field.name: getattr(self.template, field.name) for field in template}
        if not self.template.files:  # A call without attachments keeps its released fingerprint.
            del stored["template"]["files"]
        for name in ("confidences", "expected", "time"):
            if not stored[name]:
                del stored[name]
        return stored

    @classmethod
    def of(cls, info: JobInfo) -> Layout:
        template = Template.of(info.layout["template"])
        released = {"filters": info.layout["prefix"] == FILTER_PREFIX}  # They stored no such fact.
        return cls(**{**released, **info.layout, "template": template})


def known_fields(schema: Schema | None, *, reports: bool) -> tuple[Field, ...]:
    if schema is None and not reports:
        return (Field("result", "string"),)
    return schema.fields if schema else ()


def names_for(field: str, prefix: str) -> Iterator[str]:
    """Yield the names that a field's column can take, best first."""
    yield prefix + field
    yield f"{prefix}result_{field}"
    for number in itertools.count(2):
        yield f"{prefix}result_{field}_{number}"


def free_name(field: str, prefix: str, taken: Container[str]) -> str:
    return next(name for name in names_for(field, prefix) if name not in taken)
