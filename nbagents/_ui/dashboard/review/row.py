"""One row in full: its input, answer and transcript, and the inputs that correct it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.values import Json, as_text
from nbagents._ui import markup, reviews
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.review import columns, history
from nbagents._ui.dashboard.review.editor import Editor
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.dashboard.tally import Row
from nbagents._ui.widgets import Widgets


class OpenRow:
    """The widgets of one row. ``say`` takes a message for the user, and its tone."""

    def __init__(
        self,
        maker: Widgets,
        controls: Controls,
        listing: Listing,
        row: int,
        draft: Json,
        say: Callable[[str, str], None],
    ) -> None:
        self._job, self._listing, self.row, self._say = controls.job, listing, row, say
        self.item = markup.one_line(listing.tally.row(row).item, 60)
        declared = {field.name: field for field in controls.state.info.fields}
        values = listing.tally.values(row)
        fields = [declared.get(name) or _guessed(name, values.get(name)) for name in listing.fields]
        self.editor = Editor(maker, fields, values, draft)
        self._outcome, self._saving = self._outcome_now(), False

        self._input = columns.input_html(listing.tally, row)
        if error := listing.tally.row(row).error:
            self._input += markup.note(error, "bad")
        self._history = markup.label("Transcript") + history.html(*listing.tally.with_agent(row))
        self._reading = maker.html(self._reading_html(), "nba-whole")
        self._remarks = maker.html(self._remarks_html())
        buttons = maker.line(
            maker.button("Save correction", self._save, "nba-primary"),
            maker.button("Take back", self._take_back),
        )
        inputs = maker.stack(self._remarks, *self.editor.inputs.values(), classes="nba-inputs")
        form = maker.stack(inputs, buttons, classes="nba-editor nba-new")
        self.widget = maker.line(self._reading, form, classes="nba-opened")

    def outdated(self) -> bool:
        """Say if the row was run again, or corrected from elsewhere, since it was drawn."""
        values = self._listing.tally.values(self.row)
        drawn = self._outcome, self.editor.values
        return not self._saving and drawn != (self._outcome_now(), values)

    def _outcome_now(self) -> Row:
        return self._listing.tally.row(self.row)

    def _reading_html(self) -> str:
        return self._input + columns.answer_html(self._listing.tally, self.row) + self._history

    def _remarks_html(self) -> str:
        tally, subset = self._listing.tally, self._listing.subset
        beside = subset.rows.get(self.row, {}) if subset else {}
        said = {title: value for title, (_, value) in beside.items()}
        answer = tally.answer(self.row)
        for name in tally.corrections.get(self.row, ()):
            if name not in tally.sourced.beside:
                said[f"✎ {name} is corrected. The model said"] = answer.get(name)
        return columns.in_full(said)

    def _announce(self) -> None:
        if self._job.state.info.stream:
            self._remarks.value = markup.note("Saving. This passes over the whole table.", "idle")

    def _save(self) -> None:
        if changes := self.editor.changes():
            self._announce()
            self._saving = True  # These inputs show the new values already, and keep the focus.
            try:
                reviews.correct(self._job, {self.row: changes})
            except AgentsError as error:
                self._say(f"{self.item} was not corrected. {error}", "bad")
                return
            finally:
                self._saving, self._remarks.value = False, self._remarks_html()
            self._reading.value = self._reading_html()
            self.editor.mark_saved(self._listing.tally.values(self.row))
            values = ", ".join(
                f"{name} to {as_text(v) or 'nothing'}" for name, v in changes.items()
            )
            others = self._listing.tally.alike(self.row)
            alike = f" It leaves {markup.count(others, 'other row')} with this input unchanged."
            self._say(f"Corrected {self.item}: {values}.{alike * bool(others)}", "ok")

    def _take_back(self) -> None:
        corrected = self._job.corrected()
        names = [*corrected.own.by_row.get(self.row, ()), *corrected.earlier.get(self.row, ())]
        if names := [name for name in names if name not in self._listing.tally.sourced.beside]:
            self._announce()
            reviews.correct(self._job, {self.row: {}})
            self._remarks.value = self._remarks_html()
            self._say(f"Took back the correction of {self.item}: {', '.join(names)}.", "ok")


def _guessed(name: str, value: Any) -> Field:
    """Return a field for a value that no schema declares."""
    return Field(name, "string" if value is None or isinstance(value, str) else "other")
