"""The rows that an audit has drawn, their labels, and which of those count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.template import find_column
from nbagents._core.values import plain
from nbagents._tables import cells
from nbagents._ui.markup import count
from nbagents._verbs.audit import agreement, coders
from nbagents._verbs.audit.agreement import Agreement
from nbagents._verbs.audit.classes import Coding
from nbagents._verbs.audit.column import NOTHING_ASKED, Census, Column
from nbagents._verbs.audit.labels import Labels
from nbagents._verbs.audit.recording import Recorder
from nbagents._verbs.audit.sampling import counted, draw, strata, weights
from nbagents._verbs.audit.scores import Evidence

if TYPE_CHECKING:
    from nbagents._verbs.audit.effects.variable import Variable


class Sample:
    """A column's drawn ``rows``, in random order, as one ``coder`` works on them.

    ``frame`` is what a person may see of them, and ``index`` names every row of the column.
    """

    def __init__(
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
        self.coder, self.seed = coders.checked(coder), seed
        self.sampling = sampling if labels is None else "given"
        self.column, self._labels = audited, stored_labels
        stored = self._labels.read()
        values = (label.value for given in stored.values() for label in given.values())
        self.classes = audited.classes.widened(values)
        self.answers = audited.answers(self.classes)
        if not (population := audited.population):
            raise AgentsError(NOTHING_ASKED)
        self._places = {row: at for at, row in enumerate(population)}
        _, self._asked, self._counts = audited.census(self.classes)
        self.size = len(population) if self._counts is None else int(self._counts.sum())
        self._strata = strata(self._asked, self._counts) if sampling == "balanced" else None
        self.index = frame.index
        if not frame.index.is_unique:
            ids = audited.item_ids
            numbered = [f"row-{row + 1}" for row in range(len(frame))]
            self.index = pd.Index(ids if len(set(ids)) == len(frame) else numbered, name="item_id")

        lots, visible = self._labels.lots(seed), audited.visible
        self._recorder = Recorder(audited, self.classes, self.index, self.name)
        if isinstance(labels, str):
            name = find_column(labels, list(audited.given.columns), f"labels={labels!r}")
            labels = audited.given[name].set_axis(self.index)
        elif labels is not None and not self._recorder.fit_answers(labels, self.answers):
            self._recorder.check_index_kept(labels)
        if labels is None:
            drawn = draw(lots[population], n, self._strata, self._counts)
            self.rows = [population[at] for at in drawn]
        else:
            if not (rows := self._recorder.rows_of(labels).intersection(population)):
                raise AgentsError(
                    "labels= holds no label of a row that the model was asked about. Leave it out "
                    "to draw a sample."
                )
            self.rows = sorted(rows, key=lambda row: lots[row])
        self.frame = frame.iloc[self.rows, audited.frame.columns.get_indexer(pd.Index(visible))]
        self.frame = self.frame.set_axis(self.index[self.rows])
        self.frame.attrs = {}
        if labels is not None:
            self.record(labels, self.coder)

    def record(self, labels: Any, coder: str) -> None:
        self._recorder.record(labels, self.rows, coder, self.given(), self.store)

    def name(self, row: int) -> str:
        ids = self.column.item_ids
        return ids[row] if ids else f"Index {plain(self.index[row])}"

    def cells(self) -> dict[int, dict[str, Any]]:
        """Return what the question is about, by row."""
        sample = self.column.frame.iloc[self.rows]
        columns = {name: cells.values(sample[name]) for name in self.column.shown}
        return {row: {n: v[at] for n, v in columns.items()} for at, row in enumerate(self.rows)}

    def store(self, labels: Mapping[int, Coding | None], coder: str) -> None:
        stored = {r: None if v is None else self.classes.stored(v) for r, v in labels.items()}
        self._labels.add(stored, coder, self.rows)

    def given(self) -> dict[int, dict[str, Coding]]:
        """Return the sample's labels by coder. One whose class is gone is asked for again."""
        stored, found = self._labels.read(), dict[int, dict[str, Coding]]()
        for row in self.rows:
            for coder, label in stored.get(row, {}).items():
                if (coding := self.classes.read(label.value)) is not None:
                    found.setdefault(row, {})[coder] = coding
        return found

    def own(self) -> dict[int, Coding]:
        given, who = self.given(), self.coder
        if who == coders.UNNAMED:
            return {row: coders.final(labels, who) for row, labels in given.items()}
        return {row: labels[who] for row, labels in given.items() if who in labels}

    def differing(self) -> dict[int, Coding]:
        """Return the label of each row on which it is not the model's answer."""
        final = {row: coders.final(given, self.coder) for row, given in self.given().items()}
        return {row: label for row, label in final.items() if label != self.answers[row]}

    def to_label(self) -> list[int]:
        """Return the rows that this coder is shown: to settle, those on which others differ."""
        if self.coder != coders.SETTLED:
            return self.rows
        return [r for r, said in self.given().items() if coders.disputed(coders.independent(said))]

    def evidence(self) -> tuple[Evidence, list[str]]:
        """Return what the estimates rest on, and what their reader should know of it."""
        given, stored, reach = self.given(), self._labels.read(), self._labels.reach(self.rows)
        originals = self.column.originals  # A later copy has its label before its turn.
        firsts = {originals[row]: (at, row) for at, row in reversed([*enumerate(self.rows)])}
        own = {
            row
            for at, row in firsts.values()
            for coder in given.get(row, ())
            if any(at < reach.get(sample, 0) for sample in stored[row][coder].samples)
        }
        rows, cautions = counted(self.rows, own, given.keys() - own), []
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
            pd.Index(self.classes.values, name=self.column.header),
            self.classes.multiple,
            self._asked,
            places,
            [coders.final(given[row], self.coder) for row in rows],
            None
            if self._strata is None or not rows
            else weights(self._strata, places, self._counts),
            self._counts,
            self.classes.points,
        )
        return evidence, cautions

    def variable(self, evidence: Evidence, census: Census) -> Variable:
        from nbagents._verbs.audit.effects.variable import Variable

        originals = [self.column.originals[row] for row in self.column.population]
        copies = Counter(originals)
        whole = replace(evidence, answers=census.answers, counts=census.counts)
        labelled = [originals[at] for at in evidence.rows]
        # A draw takes each copy by itself. A column of labels came through the merge with them.
        at_once = Counter(labelled if self.sampling == "given" else set(labelled))
        return Variable(
            whole, self.classes, *([n[row] for row in labelled] for n in (copies, at_once))
        )

    def agreement(self) -> Agreement | None:
        given = self.given()
        units = [unit for unit in map(coders.independent, given.values()) if len(unit) > 1]
        if not units:
            return None
        places = [at for at, row in enumerate(self.rows) if coders.disputed(given.get(row, {}))]
        shown = self.frame.set_axis(self.column.visible, axis=1)[self.column.shown].iloc[places]
        for coder in dict.fromkeys(coder for unit in units for coder in unit):
            said = [given[self.rows[at]].get(coder) for at in places]
            values = [None if label is None else self.classes.value(label) for label in said]
            labels = pd.Series(values, shown.index, dtype=object)
            shown.insert(shown.shape[1], coders.shown(coder), labels, allow_duplicates=True)
        classes = pd.Index(self.classes.values, name=self.column.header)
        return agreement.between(units, classes, self.classes.points, shown)

    def carried(self) -> list[str]:
        """Say how many of the labels answered another instruction than the column's."""
        stored = self._labels.read()
        labels = (label for row in self.rows for label in stored.get(row, {}).values())
        if not (carried := sum(label.carried for label in labels)):
            return []
        many, were = count(carried, "label"), "were" if carried > 1 else "was"
        return [
            f"{many} of {self.column.header!r} {were} given under another instruction. If the "
            "question has changed, give the column another name and label it anew."
        ]

    def notices(self) -> list[str]:
        """Say what has become of the labels that were stored before this audit."""
        stored, name, notices = self._labels.read(), repr(self.column.header), self.carried()
        labels = [label for row in self.rows for label in stored.get(row, {}).values()]
        if unfit := sum(self.classes.read(label.value) is None for label in labels):
            notices.append(
                f"{unfit:,} labels of {name} name a class that the column no longer has. Label "
                "those rows again."
            )
        if ambiguous := self._labels.ambiguous():
            notices.append(
                f"{ambiguous:,} labels of {name} are left out, since their rows cannot be told "
                "from others with the same text. Keep the frame's index, or use an id_column."
            )
        if not (labels or self.column.writer) and self._labels.of_other_questions():
            notices.append(
                "The frame does not say which filter it is from, so the stored labels of filters "
                "are not used. To use them, audit the filter's .agents.job.to_frame()."
            )
        return notices

    def coverage(self) -> list[str]:
        writer, size, found = self.column.writer, self.size, []
        parts = [writer, *writer.others] if writer else []
        if size < (asked := sum(part.size - len(part.info.skipped) for part in parts)):
            found.append(
                f"This audit covers a subset: {size:,} of the job's {asked:,} "
                "rows. Its results say nothing about the others."
            )
        if gap := len(self.rows) - len(self.given()):
            found.append(
                f"No label for {count(gap, 'sampled row')}. If hard rows were skipped, the "
                "results are biased."
            )
        return found
