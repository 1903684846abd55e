"""``df.agents.audit``: label a random sample, and learn how far to trust a column."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._api.workspace import Workspace
from nbagents._core import limits
from nbagents._core.errors import AgentsError, missing_extra, warn
from nbagents._ui import kernel, markup, reviews
from nbagents._ui.markup import count
from nbagents._ui.reports import audit_page, estimates_frame, page_file, views
from nbagents._ui.subset import show_subset
from nbagents._verbs.audit import agreement, by_confidence, coders, segments
from nbagents._verbs.audit.agreement import Agreement
from nbagents._verbs.audit.column import Column
from nbagents._verbs.audit.copies import labels_of
from nbagents._verbs.audit.sample import Sample
from nbagents._verbs.audit.scores import FEWEST_LABELS, NO_ANSWER, Accuracy, Evidence, accuracy_html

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
        self,
        frame: pd.DataFrame,
        column: Hashable,
        n: int,
        seed: int,
        workspace: Workspace | None,
        labels: pd.Series[Any] | Mapping[Any, Any] | str | None = None,
        sampling: str = "random",
        coder: str | None = None,
    ) -> None:
        n, seed = checked(n, seed, labels, sampling, coder)
        audited = Column(frame, column, workspace)
        self._begin(Sample(audited, labels_of(audited), frame, n, seed, labels, sampling, coder))

    def _begin(self, drawn: Sample) -> None:
        self._drawn, self._column, self._classes = drawn, drawn.column, drawn.classes
        self._warned = set[str]()
        self._warn(drawn.notices())
        if drawn.column.progress and kernel.current() and set(drawn.to_label()) - set(drawn.own()):
            self.show()

    @property
    def sample(self) -> pd.DataFrame:
        """The rows to label, in random order and without the model's columns."""
        return self._drawn.frame.copy()

    @property
    def labels(self) -> pd.Series[Any]:
        """The label of each row of ``sample``, missing where there is none yet.

        With ``coder``, these are that person's labels. Without, they are those that estimates use.
        """
        given, index = self._drawn.own(), self._drawn.frame.index
        if self._classes.multiple:
            lists = [
                self._classes.value(given[r]) if r in given else None for r in self._drawn.rows
            ]
            return pd.Series(lists, index, dtype=object, name="label")
        codes = [given[row][0] if row in given else -1 for row in self._drawn.rows]
        values = pd.Categorical.from_codes(codes, pd.Index(self._classes.values))
        return pd.Series(values, index, name="label")

    def record(
        self, labels: pd.Series[Any] | pd.DataFrame | Mapping[Any, Any], *, coder: str | None = None
    ) -> None:
        """Store labels, by the index of ``sample``. A coder's later label replaces their earlier.

        Rows outside the sample are left out, since they were not drawn at random.

        Parameters
        ----------
        labels
            A Series, a dict, or a saved sample with a ``label`` column. Blanks are skipped, but
            None in a dict removes a label. Several classes are a list or ``"a; b"``, and no class
            is ``"none"``. If pandas reads a class such as None as missing, a blank must be ``""``.
        coder
            By default, the audit's. Labels of ``"settled"`` overrule every other coder's.

        Examples
        --------
        >>> audit.record(pd.read_csv("labelled.csv", index_col=0)["label"])
        """
        who = self._drawn.coder if coder is None else coders.checked(coder)
        self._drawn.record(labels, who)

    def show(self) -> None:
        """Open the labelling widget in a notebook, at the first row without a label.

        For the coder ``"settled"`` it has only the rows on which the other coders differ.

        Examples
        --------
        >>> audit.show()
        """
        if kernel.current() is None:
            raise AgentsError("The widget needs a notebook. Use audit.sample and audit.record.")
        from nbagents._verbs.audit import widget

        widget.show(self._drawn)

    def review(self) -> None:
        """Step through the rows whose label is not the model's answer, in the job's dashboard.

        Examples
        --------
        >>> audit.review()
        """
        column, other = self._column, 'audit.report("audit.html") lists the disagreements.'
        if column.writer and column.writer.info.stream:
            raise AgentsError(f"review() cannot find these rows in a job that has into=. {other}")
        if not column.writer or (job := column.job) is None or (rows := column.job_rows) is None:
            raise AgentsError(f"review() needs the job that answered these rows. {other}")
        fields = {placed: name for name, placed in job.state.info.layout["fields"].items()}
        field = fields.get(name := column.writer.name_of(column.header), name)
        differing = {
            rows[row]: {"Label": (field, self._classes.stored(label))}
            for row, label in self._drawn.differing().items()
        }
        subset = reviews.Subset(f"the label and the model differ on {column.header}", differing)
        show_subset(job, lambda: job.environment.current(), subset, other)

    def accuracy(self) -> Accuracy:
        """Return the accuracy with its 95% interval, precision, recall and a confusion matrix.

        Examples
        --------
        >>> audit.accuracy().low
        """
        return self._enough().accuracy()

    def shares(
        self, margin: float = _MARGIN, *, by: Hashable | Sequence[Hashable] | None = None
    ) -> pd.DataFrame:
        """Return each class's true share of the rows. Those of a single choice sum to 1.

        Rows without an answer count, and rows that were skipped as empty do not.

        Parameters
        ----------
        margin
            The wanted half-width of the intervals: 0.02 is two percentage points.
        by
            A column, or a list of them, for shares within each segment. The result is then
            indexed by segment and class, and has each segment's number of ``labels``.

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
        if by is None:
            return self._enough().shares(margin)
        names, evidence = (
            segments.columns_in(by, list(self._column.given), "shares"),
            self._enough(),
        )
        rows, answers, counts = self._column.census(self._classes, names)
        return segments.shares(replace(evidence, answers=answers, counts=counts), rows, margin)

    def mean(self, *, by: Hashable | Sequence[Hashable] | None = None) -> pd.DataFrame:
        """Return the true mean of a score, which is a choice among numbers.

        It needs the ``effects`` extra.

        Parameters
        ----------
        by
            A column, or a list of them, for the mean within each segment.

        Returns
        -------
        DataFrame
            ``estimate``, the 95% interval ``low`` to ``high``, the model's ``raw`` mean, and the
            number of ``labels``. A notebook draws it as a chart.

        Examples
        --------
        >>> scored = df.agents.map("How angry? {body}", output_schema={"anger": [1, 2, 3, 4, 5]})
        >>> audit = scored.agents.audit("anger", labels=pd.Series([1, 2, 2, 4] * 5))
        >>> audit.mean()
        """
        name = self._column.header
        if not self._classes.points:
            raise AgentsError(
                f"mean() needs a choice among numbers, and {name!r} is none. Use shares()."
            )
        _need_effects("mean()")
        from nbagents._verbs.audit.effects.means import means

        names = [] if by is None else segments.columns_in(by, list(self._column.given), "mean")
        if name in names:
            raise AgentsError(f"by cannot be {name!r} itself. Use accuracy().confusion.")
        evidence, census = self._enough(), self._column.census(self._classes, names)
        found = means(self._drawn.variable(evidence, census), census.rows)
        found.attrs = {"rows": self._drawn.size, "labels": len(evidence.rows)}
        return estimates_frame.drawn(found, f"Mean of {name}", _basis(found))

    def regress(self, formula: str) -> pd.DataFrame:
        """Return the coefficients that a regression on the column's true values would have.

        It is logistic if the outcome is a boolean or only 0 and 1, and otherwise linear. Rows with
        a missing value in another of the formula's columns are left out. It needs the ``effects``
        extra.

        Parameters
        ----------
        formula
            Such as ``"churn ~ complaint + tenure"``, with the audited column on either side. It
            is run as code. A column of dates counts in years.

        Returns
        -------
        DataFrame
            By term: ``estimate``, the 95% interval ``low`` to ``high``, and the ``raw`` coefficient
            of the model's answers. A notebook draws it as a chart.

        Examples
        --------
        >>> audit = out.assign(days=range(20)).agents.audit("team", labels=truth)
        >>> audit.regress("days ~ I(team == 'billing')")
        """
        name = self._column.header
        if self._classes.multiple:
            raise AgentsError(
                f"regress() needs one value to a row, and {name!r} holds lists. Make a boolean "
                "column for one of its classes, and audit that."
            )
        _need_effects("regress()")
        from nbagents._verbs.audit.effects import formulas, regression

        parsed, evidence = (
            formulas.Formula(formula, list(self._column.given.columns), name),
            self._enough(),
        )
        census = self._column.every_row(self._classes, [c for c in parsed.columns if c != name])
        found = regression.regress(parsed, self._drawn.variable(evidence, census), census.rows)
        units = "log odds" if found.attrs["kind"] == "logistic" else "linear"
        return estimates_frame.drawn(found, formula, f"{units} · {_basis(found)}", mark=0)

    def agreement(self) -> Agreement:
        """Return the coders' ``kappa`` and ``alpha``, and the ``disagreements`` to settle.

        Settle a row with ``record({row: label}, coder="settled")``. Kappa and alpha stay those of
        the coders' own labels.

        Examples
        --------
        >>> audit.record(truth, coder="ann")
        >>> audit.agreement().kappa
        """
        if found := self._drawn.agreement():
            return found
        raise AgentsError(
            "No sampled row has labels from two coders. Give each person's labels a name: "
            'audit.record(labels, coder="ann").'
        )

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained page with the results, the method and the disagreements.

        Examples
        --------
        >>> audit.report("audit.html")
        """
        target = page_file.checked(path)
        evidence, text = self._enough(), self._classes.text
        shown, agreed = self._drawn.cells(), self._drawn.agreement()
        rows = [self._column.population[at] for at in evidence.rows]
        disagreements = [
            (
                self._drawn.name(row),
                shown[row],
                text(label),
                NO_ANSWER if said is None else text(said),
            )
            for row, label in zip(rows, evidence.labels, strict=True)
            if (said := self._drawn.answers[row]) != label
        ]
        report = audit_page.Report(
            self._column.header,
            self._column.run(),
            self._drawn.sampling,
            len(self._drawn.rows),
            self._column.size - self._drawn.size,
            self._drawn.seed,
            [*self._drawn.carried(), *self._drawn.coverage(), *self._drawn.evidence()[1]],
            evidence.shares(_MARGIN),
            self._accuracy_html(evidence),
            agreement.agreement_html(agreed) if agreed else None,
            disagreements,
            bool(self._classes.points),
        )
        return page_file.write(target, self._page(report))

    def __repr__(self) -> str:
        drawn = self._drawn
        return (
            f"<Audit of {self._column.header!r}: {len(drawn.own()):,} of {len(drawn.rows):,} "
            f"sampled rows labelled, from {drawn.size:,}>"
        )

    def _repr_html_(self) -> str:
        evidence, cautions = self._drawn.evidence()
        done, size = len(self._drawn.own()), len(self._drawn.rows)
        progress = f"{done:,} of {size:,} sampled rows labelled"
        parts = [views.audit_heading(self._column.header, progress, done / size)]
        parts += [markup.note(caution, "warn") for caution in self._drawn.carried()]
        parts += map(views.note, cautions)
        if len(evidence.rows) >= FEWEST_LABELS:
            parts += self._shares_html(evidence), self._accuracy_html(evidence)
        return views.card(*parts)

    def _page(self, report: audit_page.Report) -> str:
        return audit_page.page(report)

    def _shares_html(self, evidence: Evidence) -> str:
        return views.shares(evidence.shares(_MARGIN))

    def _accuracy_html(self, evidence: Evidence) -> str:
        bands = by_confidence.html(evidence, self._column.confidences)
        return accuracy_html(evidence.accuracy()) + bands

    def _enough(self) -> Evidence:
        evidence, cautions = self._drawn.evidence()
        if len(evidence.rows) < FEWEST_LABELS:
            problem = (
                f"Too few labels: an interval needs at least {FEWEST_LABELS}, and "
                f"{len(evidence.rows)} of the {len(self._drawn.rows):,} sampled rows have one that "
                "counts. Label more with audit.show() or audit.record(labels)."
            )
            raise AgentsError(" ".join([problem, *cautions]))
        self._warn(cautions)
        return evidence

    def _warn(self, messages: Sequence[str]) -> None:
        if new := [message for message in messages if message not in self._warned]:
            self._warned.update(new)
            warn(" ".join(new))


def checked(n: int, seed: int, labels: object, sampling: str, coder: str | None) -> tuple[int, int]:
    """Refuse wrong arguments before any row is read, and return ``n`` and ``seed``."""
    n, seed = limits.whole_number("n", n), limits.whole_number("seed", seed, least=0)
    if sampling not in ("random", "balanced"):
        raise AgentsError(f'sampling is "random" or "balanced", not {sampling!r}.')
    if labels is not None and sampling != "random":
        raise AgentsError(
            "labels= takes a plain random sample. For a balanced one, leave labels= out and "
            "label the rows of audit.sample."
        )
    coders.checked(coder)
    return n, seed


def _need_effects(purpose: str) -> None:
    if not all(map(importlib.util.find_spec, ("formulaic", "scipy", "statsmodels"))):
        raise missing_extra("effects", purpose)


def _basis(found: pd.DataFrame) -> str:
    rows, labels = count(found.attrs["rows"], "row"), count(found.attrs["labels"], "label")
    return f"95% intervals · {rows} · {labels}"
