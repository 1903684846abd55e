"""``df.agents.audit``: label a random sample, and learn how far to trust a column."""

from __future__ import annotations

import importlib.util
import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._api.workspace import Workspace
from nbagents._core import limits
from nbagents._core.errors import AgentsError, missing_extra, warn
from nbagents._core.template import find_column
from nbagents._core.values import blank, encodable, plain
from nbagents._tables import cells, matching
from nbagents._ui import kernel, reviews
from nbagents._ui.markup import count
from nbagents._ui.reports import audit_page, estimates_frame, views
from nbagents._ui.subset import show_subset
from nbagents._verbs.audit import agreement, by_confidence, coders, segments
from nbagents._verbs.audit.agreement import Agreement
from nbagents._verbs.audit.classes import Coding
from nbagents._verbs.audit.column import NOTHING_ASKED, Census, Column
from nbagents._verbs.audit.copies import labels_of
from nbagents._verbs.audit.labels import Labels
from nbagents._verbs.audit.row_names import Pairs, RowNames, pairs_of
from nbagents._verbs.audit.sampling import counted, draw, strata, weights
from nbagents._verbs.audit.scores import FEWEST_LABELS, NO_ANSWER, Accuracy, Evidence, accuracy_html

if TYPE_CHECKING:
    from nbagents._verbs.audit.effects.variable import Variable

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
        self._begin(audited, labels_of(audited), frame, n, seed, labels, sampling, coder)

    def _begin(
        self,
        audited: Column,
        stored_labels: Labels,
        frame: pd.DataFrame,
        n: int,
        seed: int,
        labels: pd.Series[Any] | Mapping[Any, Any] | str | None,
        sampling: str,
        coder: str | None,
    ) -> None:
        self._coder, self._seed = coders.checked(coder), seed
        self._sampling = sampling if labels is None else "given"
        self._column, self._labels = audited, stored_labels
        stored = self._labels.read()
        values = (label.value for given in stored.values() for label in given.values())
        self._classes = audited.classes.widened(values)
        self._answers = audited.answers(self._classes)
        if not (population := audited.population):
            raise AgentsError(NOTHING_ASKED)
        self._places = {row: at for at, row in enumerate(population)}
        _, self._asked, self._counts = audited.census(self._classes)
        self._size = len(population) if self._counts is None else int(self._counts.sum())
        self._strata = strata(self._asked, self._counts) if sampling == "balanced" else None
        self._index = frame.index
        if not frame.index.is_unique:
            ids = audited.item_ids
            numbered = [f"row-{row + 1}" for row in range(len(frame))]
            self._index = pd.Index(ids if len(set(ids)) == len(frame) else numbered, name="item_id")

        lots, visible = self._labels.lots(seed), audited.visible
        if isinstance(labels, str):
            name = find_column(labels, list(audited.given.columns), f"labels={labels!r}")
            labels = audited.given[name].set_axis(self._index)
        if labels is None:
            drawn = draw(lots[population], n, self._strata, self._counts)
            self._rows = [population[at] for at in drawn]
        else:
            rows = {row for row, _, value in self._entries(labels, [0]) if value is not None}
            if not (rows := rows.intersection(population)):
                raise AgentsError(
                    "labels= holds no label of a row that the model was asked about. Leave it out "
                    "to draw a sample."
                )
            self._rows = sorted(rows, key=lambda row: lots[row])
        self._sample = frame.iloc[self._rows, audited.frame.columns.get_indexer(pd.Index(visible))]
        self._sample = self._sample.set_axis(self._index[self._rows])
        self._sample.attrs = {}
        self._warned = set[str]()
        if labels is not None:
            self.record(labels)
        self._warn(self._notices())
        if audited.progress and kernel.current() and self.labels.isna().any():
            self.show()

    @property
    def sample(self) -> pd.DataFrame:
        """The rows to label, in random order and without the model's columns."""
        return self._sample.copy()

    @property
    def labels(self) -> pd.Series[Any]:
        """The label of each row of ``sample``, missing where there is none yet.

        With ``coder``, these are that person's labels. Without, they are those that estimates use.
        """
        given, index = self._own(), self._sample.index
        if self._classes.multiple:
            lists = [self._classes.value(given[r]) if r in given else None for r in self._rows]
            return pd.Series(lists, index, dtype=object, name="label")
        codes = [given[row][0] if row in given else -1 for row in self._rows]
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
        who = self._coder if coder is None else coders.checked(coder)
        entries, rows = self._entries(labels, self._rows), set(self._rows)
        found: dict[int, Coding | None] = {}
        for row, key, value in entries:
            if row in rows:
                label = None if value is None else self._classes.read(value)
                if label is None and value is not None:
                    raise self._classes.unknown(value, key)
                if found.setdefault(row, label) != label:
                    raise AgentsError(f"Row {key!r} has two different labels. Keep one of them.")
        if len(found) < len(rows) and (outside := sum(row not in rows for row, *_ in entries)):
            problem = (
                f"{outside:,} of the {len(entries):,} labels are for rows outside audit.sample"
            )
            if not found:
                raise AgentsError(f"{problem}. Label its rows, and keep its index.")
            if _renumbered(labels, self._column.size):
                raise AgentsError(
                    f"{problem}. They are numbered from 0, as if the sample's index was lost, so "
                    "no label was recorded. Read the file with index_col=0 or, if they are in the "
                    "sample's order, use labels.set_axis(audit.sample.index)."
                )
            warn(f"{problem}, and are left out.")
        before = {row: given for row, given in self._given().items() if row in found}
        if others := [r for r, given in before.items() if found[r] is None and who not in given]:
            raise AgentsError(
                f"{self._name(others[0])} has no label of the coder {coders.shown(who)} to remove. "
                f"Its coders are {', '.join(map(coders.shown, before[others[0]]))}: pass coder=."
            )
        self._store(found, who)
        changed = [r for r, old in before.items() if found[r] not in (None, old.get(who, found[r]))]
        if changed and not isinstance(labels, Mapping):
            warn(
                f"{count(len(changed), 'label')} of the coder {coders.shown(who)} changed, such as "
                f"that of {self._name(changed[0])}. The labels of another person need coder=."
            )

    def show(self) -> None:
        """Open the labelling widget in a notebook, at the first row without a label.

        Examples
        --------
        >>> audit.show()
        """
        if kernel.current() is None:
            raise AgentsError("The widget needs a notebook. Use audit.sample and audit.record.")
        from nbagents._ui.reports import labelling

        given, by_coder, classes = self._own(), self._given(), self._classes
        sample = labelling.Sample(
            column=self._column.header,
            instruction=self._column.instruction,
            rows=self._cells(),
            pictures=lambda position: self._column.pictures(self._rows[position]),
            classes=list(map(str, classes.values)),
            descriptions=[self._column.descriptions.get(value, "") for value in classes.values],
            multiple=classes.multiple,
            given=[given.get(row) for row in self._rows],
            own=[by_coder.get(row, {}).get(self._coder) for row in self._rows],
            store=lambda position, label: self._store({self._rows[position]: label}, self._coder),
        )
        labelling.show(sample)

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
            for row, given in self._given().items()
            if (label := coders.final(given, self._coder)) != self._answers[row]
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
        found = means(self._variable(evidence, census), census.rows)
        found.attrs = {"rows": self._size, "labels": len(evidence.rows)}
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
        found = regression.regress(parsed, self._variable(evidence, census), census.rows)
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
        if found := self._agreement():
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
        target = Path(path).expanduser().absolute()
        if target.suffix.lower() not in (".html", ".htm"):
            raise AgentsError(f"The report is a web page. Name it {target.stem}.html.")
        evidence, text = self._enough(), self._classes.text
        shown, agreed = dict(zip(self._rows, self._cells(), strict=True)), self._agreement()
        rows = [self._column.population[at] for at in evidence.rows]
        disagreements = [
            (self._name(row), shown[row], text(label), NO_ANSWER if said is None else text(said))
            for row, label in zip(rows, evidence.labels, strict=True)
            if (said := self._answers[row]) != label
        ]
        report = audit_page.Report(
            self._column.header,
            self._column.run(),
            self._sampling,
            len(self._rows),
            self._column.size - self._size,
            self._seed,
            [*self._coverage(), *self._evidence()[1]],
            evidence.shares(_MARGIN),
            self._accuracy_html(evidence),
            agreement.agreement_html(agreed) if agreed else None,
            disagreements,
            bool(self._classes.points),
        )
        page = audit_page.page(report)
        try:
            target.write_text(encodable(page), encoding="utf-8")
        except OSError as error:
            raise AgentsError(
                f"Cannot write {target}: {error.strerror}. Pick another path."
            ) from None
        return target

    def __repr__(self) -> str:
        return (
            f"<Audit of {self._column.header!r}: {len(self._own()):,} of {len(self._rows):,} "
            f"sampled rows labelled, from {self._size:,}>"
        )

    def _repr_html_(self) -> str:
        evidence, cautions = self._evidence()
        parts = [views.audit_heading(self._column.header, len(self._own()), len(self._rows))]
        parts += map(views.note, cautions)
        if len(evidence.rows) >= FEWEST_LABELS:
            parts += views.shares(evidence.shares(_MARGIN)), self._accuracy_html(evidence)
        return views.card(*parts)

    def _accuracy_html(self, evidence: Evidence) -> str:
        bands = by_confidence.html(evidence, self._column.confidences)
        return accuracy_html(evidence.accuracy()) + bands

    def _name(self, row: int) -> str:
        ids = self._column.item_ids
        return ids[row] if ids else f"Index {plain(self._index[row])}"

    def _cells(self) -> list[dict[str, Any]]:
        sample = self._column.frame.iloc[self._rows]
        columns = {name: cells.values(sample[name]) for name in self._column.shown}
        return [{name: v[at] for name, v in columns.items()} for at in range(len(sample))]

    def _entries(self, labels: Any, sample: Sequence[int]) -> list[tuple[int, Any, Any]]:
        """Return each label's row, key and plain value. A value of None asks for its removal.

        A row of the table that is not held is -1.
        """
        pairs = pairs_of(labels, self._index, self._column.header)
        given = [
            (key, plain(value))
            for key, value in pairs
            if not blank(plain(value)) or (value is None and isinstance(labels, Mapping))
        ]
        values = [v for _, v in pairs if v is not None or not isinstance(labels, Mapping)]
        column = pd.Series(values, dtype=object, name=getattr(labels, "name", None) or "label")
        self._classes.names.check_not_lost(column, bool(column.isna().any()))
        names = RowNames(self._index, self._column.item_ids)
        held = [key for key, _ in given if not self._column.is_elsewhere(key)]
        rows = dict(zip(held, names.rows(held, sample), strict=True))
        if isinstance(labels, pd.DataFrame):
            self._check_texts(labels, pairs, rows)
        return [(rows.get(key, -1), key, value) for key, value in given]

    def _check_texts(self, table: pd.DataFrame, pairs: Pairs, rows: Mapping[Any, int]) -> None:
        """Refuse a saved sample whose index no longer names the rows that it shows."""
        for name in set(self._column.by).intersection(table.columns):
            own = cells.values(self._column.frame[name])
            for (key, _), cell in zip(pairs, cells.values(table[name]), strict=True):
                if key in rows and matching.contradicts(cell, matching.gist(own[rows[key]])):
                    raise AgentsError(
                        f"Row {key!r} of the labels has another {name!r} than that row of the "
                        "frame, so no label was recorded. Save audit.sample with its index. If "
                        'only the text was edited, pass the column alone: labels["label"].'
                    )

    def _store(self, labels: Mapping[int, Coding | None], coder: str) -> None:
        stored = {r: None if v is None else self._classes.stored(v) for r, v in labels.items()}
        self._labels.add(stored, coder, self._rows)

    def _given(self) -> dict[int, dict[str, Coding]]:
        """Return the sample's labels by coder. One whose class is gone is asked for again."""
        stored, found = self._labels.read(), dict[int, dict[str, Coding]]()
        for row in self._rows:
            for coder, label in stored.get(row, {}).items():
                if (coding := self._classes.read(label.value)) is not None:
                    found.setdefault(row, {})[coder] = coding
        return found

    def _own(self) -> dict[int, Coding]:
        given, who = self._given(), self._coder
        if who == coders.UNNAMED:
            return {row: coders.final(labels, who) for row, labels in given.items()}
        return {row: labels[who] for row, labels in given.items() if who in labels}

    def _evidence(self) -> tuple[Evidence, list[str]]:
        """Return what the estimates rest on, and what their reader should know of it."""
        given, stored, reach = self._given(), self._labels.read(), self._labels.reach(self._rows)
        originals = self._column.originals  # A later copy has its label before its turn.
        firsts = {originals[row]: (at, row) for at, row in reversed([*enumerate(self._rows)])}
        own = {
            row
            for at, row in firsts.values()
            if any(at < reach.get(stored[row][coder].sample, 0) for coder in given.get(row, ()))
        }
        rows, cautions = counted(self._rows, own, given.keys() - own), []
        if waiting := len(given) - len(rows):
            cautions.append(
                f"The estimates leave out {count(waiting, 'label')} given for another sample, such "
                "as that of a subset. They count as the rest of this sample is labelled."
            )
        if disputed := sum(coders.disputed(given[row]) for row in rows):
            cautions.append(
                f"The coders differ on {count(disputed, 'row')}, where the estimates take the "
                'commonest label. Settle audit.agreement().disagreements with coder="settled".'
            )
        places = [self._places[row] for row in rows]
        evidence = Evidence(
            pd.Index(self._classes.values, name=self._column.header),
            self._classes.multiple,
            self._asked,
            places,
            [coders.final(given[row], self._coder) for row in rows],
            None
            if self._strata is None or not rows
            else weights(self._strata, places, self._counts),
            self._counts,
            self._classes.points,
        )
        return evidence, cautions

    def _enough(self) -> Evidence:
        evidence, cautions = self._evidence()
        if len(evidence.rows) < FEWEST_LABELS:
            problem = (
                f"Too few labels: an interval needs at least {FEWEST_LABELS}, and "
                f"{len(evidence.rows)} of the {len(self._rows):,} sampled rows have one that "
                "counts. Label more with audit.show() or audit.record(labels)."
            )
            raise AgentsError(" ".join([problem, *cautions]))
        self._warn(cautions)
        return evidence

    def _variable(self, evidence: Evidence, census: Census) -> Variable:
        from nbagents._verbs.audit.effects.variable import Variable

        originals = [self._column.originals[row] for row in self._column.population]
        copies = Counter(originals)
        whole = replace(evidence, answers=census.answers, counts=census.counts)
        labelled = [originals[at] for at in evidence.rows]
        # A draw takes each copy by itself. A column of labels came through the merge with them.
        at_once = Counter(labelled if self._sampling == "given" else set(labelled))
        return Variable(
            whole, self._classes, *([n[row] for row in labelled] for n in (copies, at_once))
        )

    def _agreement(self) -> Agreement | None:
        given = self._given()
        units = [unit for unit in map(coders.independent, given.values()) if len(unit) > 1]
        if not units:
            return None
        places = [at for at, row in enumerate(self._rows) if coders.disputed(given.get(row, {}))]
        shown = self._sample.set_axis(self._column.visible, axis=1)[self._column.shown].iloc[places]
        for coder in dict.fromkeys(coder for unit in units for coder in unit):
            said = [given[self._rows[at]].get(coder) for at in places]
            values = [None if label is None else self._classes.value(label) for label in said]
            labels = pd.Series(values, shown.index, dtype=object)
            shown.insert(shown.shape[1], coders.shown(coder), labels, allow_duplicates=True)
        classes = pd.Index(self._classes.values, name=self._column.header)
        return agreement.between(units, classes, self._classes.points, shown)

    def _notices(self) -> list[str]:
        """Say what has become of the labels that were stored before this audit."""
        stored, name, notices = self._labels.read(), repr(self._column.header), []
        labels = [label for row in self._rows for label in stored.get(row, {}).values()]
        if carried := sum(label.carried for label in labels):
            notices.append(
                f"{carried:,} labels of {name} were given under another instruction, and are "
                "kept. If the question has changed, give the column another name."
            )
        if unfit := sum(self._classes.read(label.value) is None for label in labels):
            notices.append(
                f"{unfit:,} labels of {name} name a class that the column no longer has. Label "
                "those rows again."
            )
        if ambiguous := self._labels.ambiguous():
            notices.append(
                f"{ambiguous:,} labels of {name} are left out, since their rows cannot be told "
                "from others with the same text. Keep the frame's index, or use an id_column."
            )
        if not (labels or self._column.writer) and self._labels.of_other_questions():
            notices.append(
                "The frame does not say which filter it is from, so the stored labels of filters "
                "are not used. To use them, audit the filter's .agents.job.to_frame()."
            )
        return notices

    def _coverage(self) -> list[str]:
        writer, size, found = self._column.writer, self._size, []
        parts = [writer, *writer.others] if writer else []
        if size < (asked := sum(part.size - len(part.info.skipped) for part in parts)):
            found.append(
                f"This audit covers a subset: {size:,} of the job's {asked:,} "
                "rows. Its results say nothing about the others."
            )
        if gap := len(self._rows) - len(self._given()):
            found.append(
                f"No label for {count(gap, 'sampled row')}. If hard rows were skipped, the "
                "results are biased."
            )
        return found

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


def _renumbered(labels: object, rows: int) -> bool:
    """Whether labels of part of a frame go by position, which would put them on other rows."""
    if not isinstance(labels, pd.Series) or len(labels) >= rows:
        return False
    return labels.index.equals(pd.RangeIndex(len(labels)))
