"""One row in full: its input, answer and transcript, and the inputs that correct it."""

from __future__ import annotations

from collections.abc import Callable

from nbagents._core.errors import AgentsError
from nbagents._jobs import attachments
from nbagents._ui import markup, reviews
from nbagents._ui.dashboard.review import columns, history
from nbagents._ui.dashboard.review.editor import Editor
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.document_pages import DocumentPages
from nbagents._ui.widgets import Widgets


class OpenRow:
    """The widgets of one row. ``say`` takes a message for the user, and its tone."""

    def __init__(
        self,
        maker: Widgets,
        listing: Listing,
        row: int,
        editor: Editor,
        say: Callable[[str, str], None],
    ) -> None:
        self._job, self._listing, self.row, self._say = listing.tally.job, listing, row, say
        self.item, self.editor = markup.one_line(listing.tally.row(row).item, 60), editor
        self._drawn: object = None
        self._saving = False
        self._pressed: set[str] = set()  # the fields that had been edited at the last Save

        given = [maker.html(columns.in_full(listing.tally.cells([row])[row]))]
        job, at = listing.tally.with_input(row)
        if files := attachments.references(job.state, at):
            given.append(DocumentPages(maker, files, attachments.held(job.input, at)).widget)
        self._outcome, self._remarks = maker.html(), maker.html()
        buttons = maker.line(
            maker.submit("Save correction", self._save, "nba-primary", at_once=self._press),
            maker.button("Take back", self._take_back),
        )
        inputs = maker.stack(self._remarks, editor.widget, classes="nba-inputs nba-more")
        self.widget = maker.line(
            maker.stack(*given, self._outcome, classes="nba-whole nba-more"),
            maker.stack(buttons, inputs, classes="nba-editor nba-new"),
            classes="nba-opened",
        )

    def draw(self) -> None:
        """Follow the job: the row may have been run again, or corrected from elsewhere."""
        tally = self._listing.tally
        now = tally.row(self.row), tally.corrections.get(self.row), self._listing.subset
        if now != self._drawn and not self._saving:
            self._drawn, error = now, now[0].error
            self._outcome.value = (
                (markup.note(error, "bad") if error else "")
                + columns.answer_html(tally, self.row)
                + markup.label("Transcript")
                + history.html(*tally.with_agent(self.row))
            )
            self._remarks.value = self._remarks_html()
            self.editor.follow()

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

    def _press(self) -> None:
        """Save what has arrived, so that the next cell has it even if the page is gone by then.

        ``_save`` follows with any value that was held back. An input's first value never is, so a
        field that is first edited after this click is no part of it.
        """
        self._pressed = set(self.editor.touched)
        if not self._pressed:
            self._say(f"Nothing to save: no value of {self.item} was changed.", "idle")
        self._save()

    def _save(self) -> None:
        changes = {n: value for n, value in self.editor.changes().items() if n in self._pressed}
        if not changes:
            return
        self._announce()
        self._saving = True
        try:
            reviews.correct(self._job, {self.row: changes})
        except AgentsError as error:
            why = " ".join(self.editor.problems(changes)) or error
            said = f"{self.item} was not corrected. {why}", "bad"
        else:
            self.editor.mark_saved(changes)
            values = self.editor.described(changes)
            others = self._listing.tally.alike(self.row)
            alike = f" It leaves {markup.count(others, 'other row')} with this input unchanged."
            said = f"Corrected {self.item}: {values}.{alike * bool(others)}", "ok"
        finally:
            self._saving, self._remarks.value = False, self._remarks_html()
        self._say(*said)

    def _take_back(self) -> None:
        self._pressed = set()
        if unsaved := self.editor.changes():
            self.editor.follow(drop=unsaved)
            self._say(f"Dropped your unsaved change to {self.item}.", "idle")
        earlier = self._job.corrected().earlier
        names = [*self._listing.tally.corrections.get(self.row, ()), *earlier.get(self.row, ())]
        if names := [name for name in names if name not in self._listing.tally.sourced.beside]:
            self._announce()
            reviews.correct(self._job, {self.row: {}})
            self._remarks.value = self._remarks_html()
            self._say(f"Took back the correction of {self.item}: {', '.join(names)}.", "ok")
