"""What ``df.agents.reduce`` returns."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.fields import Field
from nbagents._core.values import Json, as_text
from nbagents._tables.layout import free_name
from nbagents._tables.merge import typed_column
from nbagents._ui.reports import frame_page, views

_SHOWN_GROUPS = 30


class Origin(NamedTuple):
    """What a summary answers, who wrote it, and what that cost when it was paid for."""

    question: str
    model: str
    cost: float | None
    group: Json  # its value in each column of ``by``


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A summary of rows, with what it rests on. ``str()`` gives its text and coverage.

    Attributes
    ----------
    text
        The summary, or None if the reduction failed or paused, or had nothing to read.
    result
        The fields of the ``output_schema`` as a dict, or None without one or without an answer.
    citations
        The item ids that it cites.
    sources
        The cited rows, by item id.
    rows, covered, coverage
        The number of rows that are not empty, of those behind the text, and both in words, such
        as "287 of 300 rows; 13 failed".
    missing
        The ``status`` and ``error`` of each row that is not covered, by item id.
    cost
        The dollars that this call spent on it. None is unknown.

    Examples
    --------
    >>> summary = df.agents.reduce("What do customers complain about in {body}?")
    >>> summary.coverage
    '20 of 20 rows'
    """

    text: str | None
    sources: pd.DataFrame
    rows: int
    missing: pd.DataFrame
    cost: float | None
    result: dict[str, Any] | None = None
    _origin: Origin = Origin("", "", None, {})  # noqa: RUF009 - It is a tuple.

    @property
    def citations(self) -> list[str]:
        return self.sources.index.tolist()

    @property
    def covered(self) -> int:
        return self.rows - len(self.missing)

    @property
    def coverage(self) -> str:
        return coverage(self.rows, self.missing)

    def __str__(self) -> str:
        return f"{_shown(self) or 'No summary.'}\n\n({self.coverage})"

    def __repr__(self) -> str:
        return f"<Summary of {self.coverage}: {self.text!r:.200}>"

    def _repr_html_(self) -> str:
        return views.card(_html(self, "Summary"))


class Summaries(dict[Hashable, Summary]):
    """The ``Summary`` of each group, by its key.

    Examples
    --------
    >>> by_team = df.agents.reduce("What goes wrong in {body}?", by="team")
    >>> by_team["billing"].text
    """

    _fields: tuple[Field, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each group, with its text, citations, coverage, cost and fields.

        Examples
        --------
        >>> by_team.to_frame().agents.export("summaries.csv")
        """
        names = ["text", "citations", "rows", "covered", "coverage", "cost"]
        rows: list[Any] = [[getattr(one, name) for name in names] for one in self.values()]
        frame = pd.DataFrame(rows, pd.Index(list(self)), names)
        results = [one.result or {} for one in self.values()]
        declared = {field.name: field for field in self._fields}
        for name in dict.fromkeys(itertools.chain(declared, *results)):
            column = typed_column([result.get(name) for result in results], declared.get(name))
            frame[free_name(name, "", frame.columns)] = column.array
        return frame

    def _repr_html_(self) -> str:
        parts = [_html(one, str(key)) for key, one in list(self.items())[:_SHOWN_GROUPS]]
        if len(self) > _SHOWN_GROUPS:
            parts.append(views.note(f"{len(self) - _SHOWN_GROUPS:,} more are in .to_frame()."))
        return views.card(*parts)


def _shown(one: Summary) -> str | None:
    lines = [f"{name}: {as_text(value)}" for name, value in (one.result or {}).items()]
    return "\n".join([one.text or "", "", *lines]) if lines else one.text


def for_report(one: Summary) -> frame_page.Summary:
    origin = one._origin  # noqa: SLF001 - It is private only to users.
    errors = one.missing["error"].tolist()[-1:]
    return frame_page.Summary(*origin, _shown(one), one.coverage, errors, one.sources)


def _html(one: Summary, title: str) -> str:
    body = _shown(one) if one.rows else "No summary: there is nothing to read."
    return views.summary(title, body, one.coverage, one.cost, one.sources, one.missing)


def coverage(rows: int, missing: pd.DataFrame) -> str:
    counts = missing["status"].value_counts().sort_index()
    parts = [f"{count:,} {status}" for status, count in counts.items()]
    return "; ".join([f"{rows - len(missing):,} of {rows:,} rows", *parts])
