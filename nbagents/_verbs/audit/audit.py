"""``df.agents.audit``: label a random sample, and learn how far to trust a column."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbagents._api.workspace import Workspace, environment_of
from nbagents._core import limits
from nbagents._core.errors import AgentsError, warn
from nbagents._core.template import find_column
from nbagents._core.values import blank, encodable, plain
from nbagents._tables import cells, ownership
from nbagents._ui import kernel
from nbagents._ui.reports import audit_page, labelling, views
from nbagents._verbs import result_columns
from nbagents._verbs.audit.classes import Classes, classes_of
from nbagents._verbs.audit.labels import Labels
from nbagents._verbs.audit.scores import NO_ANSWER, Accuracy, Counts, accuracy_html

FEWEST_LABELS = 10
_MARGIN = 0.02


class Audit:
    """A random sample of a column's rows, their labels, and what follows from them.

    Examples
    --------
    >>> audit = out.agents.audit("team", n=200)
    >>> audit.record(truth)  # or label the rows in the widget
    >>> audit.shares()
    """

    def __init__(
        self, frame: pd.DataFrame, column: Hashable, n: int, seed: int, workspace: Workspace | None
    ) -> None:
        n, seed = limits.whole_number("n", n), limits.whole_number("seed", seed, least=0)
        named = frame.set_axis(cells.headers(frame), axis=1)
        self._column = name = find_column(str(column), list(named.columns), f"audit({column!r})")
        if frame.empty:
            raise AgentsError("The frame has no rows to audit.")
        self._job = job = result_columns.job_of(named, name, environment_of(workspace))
        environment = job.environment if job and workspace is None else environment_of(workspace)
        answers = result_columns.own_answers(named, name, job)
        classes = classes_of(
            named[name], answers, result_columns.declared(job, name) if job else None
        )

        seen = [other for other in (job.template.seen if job else ()) if other in named]
        ours = {*result_columns.model_columns(named), *ownership.bookkeeping(list(named.columns))}
        hidden = (ours - set(seen)) | {name}
        visible = [other for other in named.columns if other not in hidden]
        self._shown = [other for other in seen if other != name] or visible
        self._instruction = job.state.info.instruction if job else None
        self._labels = Labels(environment.store, named, name, self._shown, self._instruction)
        self._rows = self._labels.draw(n, seed)
        self._seed, self._index = seed, frame.index if frame.index.is_unique else self._ids(named)
        self._sample = frame.iloc[self._rows, named.columns.get_indexer(pd.Index(visible))]
        self._sample = self._sample.set_axis(self._index[self._rows])
        self._sample.attrs = {}

        if classes.open:
            classes = Classes([*classes.values, *self._labels.of(self._rows).values()], open=True)
        self._classes = classes
        codes = {answer: classes.find(answer) for answer in set(answers)}
        none = len(classes.values)
        self._answers = np.array([none if codes[a] is None else codes[a] for a in answers])
        if carried := self._labels.carried(self._rows):
            warn(
                f"{carried:,} labels of {name!r} were given under another instruction, and are "
                "kept. If the question has changed, give the column another name."
            )
        if environment.progress and kernel.current() and self.labels.isna().any():
            self.show()

    @property
    def sample(self) -> pd.DataFrame:
        """The rows to label, in random order and without the model's columns."""
        return self._sample.copy()

    @property
    def labels(self) -> pd.Series[Any]:
        """The label of each row of ``sample``, missing where there is none yet."""
        given = self._given()
        values = pd.Categorical.from_codes(
            [given.get(row, -1) for row in self._rows], pd.Index(self._classes.values)
        )
        return pd.Series(values, self._sample.index, name="label")

    def record(self, labels: pd.Series[Any] | Mapping[Any, Any]) -> None:
        """Store labels, by the index of ``sample``. Blanks are skipped, and a later label wins.

        Rows outside the sample are left out, since they were not drawn at random.

        Examples
        --------
        >>> audit.record(pd.read_csv("labelled.csv", index_col=0)["label"])
        """
        if not isinstance(labels, pd.Series | Mapping):
            raise AgentsError(
                "record takes a Series with the index of audit.sample, not a "
                f"{type(labels).__name__}. Use pd.Series(labels, index=audit.sample.index)."
            )
        given = [(key, plain(value)) for key, value in labels.items()]
        given = [(key, value) for key, value in given if not blank(value)]
        rows = dict(zip(self._sample.index, self._rows, strict=True))
        found: dict[int, Any] = {}
        for key, value in given:
            if key not in self._index:
                raise AgentsError(
                    f"The frame has no row {key!r}. Index the labels as audit.sample is, with "
                    f"values such as {next(iter(rows))!r}."
                )
            if key in rows:
                if (at := self._classes.find(value)) is None:
                    raise self._classes.unknown(value, key)
                label = self._classes.values[at]
                if found.setdefault(rows[key], label) != label:
                    raise AgentsError(f"Row {key!r} has two different labels. Keep one of them.")
        if len(found) < len(rows) and (outside := sum(key not in rows for key, _ in given)):
            problem = f"{outside:,} of the {len(given):,} labels are for rows outside audit.sample"
            if not found:
                raise AgentsError(f"{problem}. Label its rows, and keep its index.")
            warn(f"{problem}, and are left out. Check that they have the sample's index.")
        self._labels.add(found)

    def show(self) -> None:
        """Open the labelling widget in a notebook, at the first row without a label.

        Examples
        --------
        >>> audit.show()
        """
        if kernel.current() is None:
            raise AgentsError("The widget needs a notebook. Use audit.sample and audit.record.")
        given, values = self._given(), self._classes.values
        labelling.show(
            self._column,
            self._instruction,
            self._cells(),
            list(map(str, values)),
            [given.get(row) for row in self._rows],
            lambda position, at: self._labels.add({self._rows[position]: values[at]}),
        )

    def accuracy(self) -> Accuracy:
        """Return the accuracy with its 95% interval, precision, recall and a confusion matrix.

        Examples
        --------
        >>> audit.accuracy().low
        """
        return self._counts(self._given()).accuracy()

    def shares(self, margin: float = _MARGIN) -> pd.DataFrame:
        """Return each class's true share of all rows, those without an answer too.

        Parameters
        ----------
        margin
            The wanted half-width of the intervals: 0.02 is two percentage points.

        Returns
        -------
        DataFrame
            By class: ``estimate``, the 95% interval ``low`` to ``high``, the model's ``raw`` share,
            and the ``more_labels`` that ``margin`` needs (missing if the frame is too small).

        Examples
        --------
        >>> audit.shares(margin=0.03).more_labels.max()
        """
        if (margin := limits.positive_number("margin", margin)) >= 0.5:
            raise AgentsError(f"margin is a share, such as 0.02 for two points, not {margin:g}.")
        return self._counts(self._given()).shares(margin)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained page with the results, the method and the disagreements.

        Examples
        --------
        >>> audit.report("audit.html")
        """
        target = Path(path).expanduser().absolute()
        if target.suffix.lower() not in (".html", ".htm"):
            raise AgentsError(f"The report is a web page. Name it {target.stem}.html.")
        counts, names = self._counts(given := self._given()), [*self._classes.values, NO_ANSWER]
        disagreements = [
            (key, shown, names[given[row]], names[self._answers[row]])
            for row, key, shown in zip(self._rows, self._sample.index, self._cells(), strict=True)
            if row in given and given[row] != self._answers[row]
        ]
        page = audit_page.page(
            self._column,
            self._job.state if self._job else None,
            (len(self._rows), self._seed),
            accuracy_html(counts.accuracy()),
            counts.shares(_MARGIN),
            disagreements,
        )
        try:
            target.write_text(encodable(page), encoding="utf-8")
        except OSError as error:
            raise AgentsError(
                f"Cannot write {target}: {error.strerror}. Pick another path."
            ) from None
        return target

    def __repr__(self) -> str:
        return (
            f"<Audit of {self._column!r}: {len(self._given()):,} of {len(self._rows):,} sampled "
            f"rows labelled, from {len(self._answers):,}>"
        )

    def _repr_html_(self) -> str:
        parts = [views.audit_heading(self._column, len(given := self._given()), len(self._rows))]
        if len(given) >= FEWEST_LABELS:
            counts = self._counts(given)
            parts += views.shares(counts.shares(_MARGIN)), accuracy_html(counts.accuracy())
        return views.card(*parts)

    def _ids(self, frame: pd.DataFrame) -> pd.Index[Any]:
        if self._job and (rows := result_columns.job_rows(frame, self._job)):
            return pd.Index([self._job.state.items.ids[row] for row in rows], name="item_id")
        return pd.Index([f"row-{row + 1}" for row in range(len(frame))], name="item_id")

    def _cells(self) -> list[dict[str, Any]]:
        sample = self._sample.set_axis(cells.headers(self._sample), axis=1)
        columns = {name: cells.values(sample[name]) for name in self._shown}
        return [{name: v[at] for name, v in columns.items()} for at in range(len(sample))]

    def _given(self) -> dict[int, int]:
        """A label whose class the column no longer has is asked for again."""
        found = {row: self._classes.find(v) for row, v in self._labels.of(self._rows).items()}
        return {row: at for row, at in found.items() if at is not None}

    def _counts(self, given: Mapping[int, int]) -> Counts:
        if len(given) < FEWEST_LABELS:
            raise AgentsError(
                f"Too few labels: an interval needs at least {FEWEST_LABELS}, and {len(given)} of "
                f"the {len(self._rows):,} sampled rows have one. Label more with audit.show() or "
                "audit.record(labels)."
            )
        size = len(self._classes.values)
        confusion = np.zeros((size, size + 1), dtype=np.int64)
        for row, label in given.items():
            confusion[label, self._answers[row]] += 1
        answers = np.bincount(self._answers, minlength=size + 1)
        return Counts(pd.Index(self._classes.values, name=self._column), answers, confusion)
