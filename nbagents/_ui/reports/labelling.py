"""The widget that asks a person for labels. It is never given the model's answers.

A click can reach the kernel long after it was made, so two sets of buttons take turns. The next
turn cannot be answered before the page has shown it, so two are enough to tell a late click.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._documents.loading import Held
from nbagents._ui import markup, style
from nbagents._ui.document_pages import DocumentPages
from nbagents._ui.output import Output
from nbagents._ui.reports import label_box, views
from nbagents._ui.reports.label_keys import Keys, Typed
from nbagents._ui.widgets import Action, Widgets

Label = tuple[int, ...]

_FEW, _MOST_BUTTONS, _LONGEST_CELL = 15, 100, 50_000
_IGNORED = "A click or key came before this row was shown, and was ignored."
_SHEET = style.sheet(
    """
.nba .nba-turn-0 > :last-child, .nba .nba-turn-1 > :first-child { display: none }
.nba .nba-turn { animation: nba-turn .5s step-end }
@keyframes nba-turn { from { pointer-events: none } }
.nba .nba-fit .nba-line { flex-wrap: wrap }
.nba .nba-classes { flex-wrap: wrap; gap: 6px; align-content: flex-start }
.nba .widget-box.nba-many { height: 112px; padding: 6px; overflow: hidden auto;
  border: 1px solid var(--line); border-radius: 6px; scrollbar-width: thin }
.nba .nba-classes .nba-button { height: auto; min-height: 28px; max-width: 100%; padding: 3px 12px;
  white-space: normal; overflow-wrap: anywhere; text-align: left }
.nba .nba-classes .nba-button::before { color: inherit; opacity: .6; font: 11px var(--mono) }
.nba .nba-move { background: none }
.nba kbd { padding: 0 5px; border: 1px solid var(--line); border-radius: 4px;
  background: var(--wash); color: var(--ink); font: 11px var(--mono) }
.nba .widget-box.nba-fit { max-height: max(440px, 100vh - 165px); overflow: hidden auto }
.nba .nba-fit > .widget-vbox.nba-view { flex-shrink: 1; min-height: 130px }
.nba .nba-view > .widget-box.nba-sample { flex: 1 1 auto; min-height: 0; padding: 0 14px 6px;
  overflow: auto; border-radius: 6px; background: var(--wash) }
.nba .nba-line > .nba-help { flex: 1 1 220px; width: auto }
.nba .nba-sample .nba-label { margin-top: 10px }
.nba .nba-sample .nba-wrap { margin-bottom: 6px; overflow-wrap: anywhere }
.nba .nba-sample .nba-pages > .nba-line {
  background: color-mix(in srgb, var(--ink) 5%, var(--paper)) }
div.nba .nba-sample pre.nba-text { margin-bottom: 8px; font-size: 15px }
.nba .nba-meanings { max-height: 60px; overflow: auto; overflow-wrap: anywhere }
"""
    + label_box.CSS
    + "".join(
        f'.nba .nba-key-{key}::before {{ content: "{key}" / ""; margin-right: 7px }}'
        for key in range(1, 10)
    )
)


@dataclass(frozen=True)
class Sample:
    """What there is to label.

    ``given`` reads each row's label, and ``own`` the one that this coder gave a row. Both go to the
    store, since another widget may have changed them. ``store`` takes a row and its classes, or
    None to remove the label. ``disputes`` has each coder's label of rows that are being settled.
    """

    column: str
    coder: str
    instruction: str | None
    rows: Sequence[Mapping[str, Any]]
    files: Callable[[int], tuple[Sequence[Json], Held]]
    classes: Sequence[str]
    descriptions: Sequence[str]
    multiple: bool
    given: Callable[[], list[Label | None]]
    own: Callable[[int], Label | None]
    store: Callable[[int, Label | None], None]
    disputes: Sequence[Mapping[str, Label]] = ()


def show(sample: Sample) -> None:
    _Labelling(sample)


class _Buttons:
    """The buttons of every second turn."""

    def __init__(
        self,
        maker: Widgets,
        sample: Sample,
        keys: Keys,
        click: Callable[[Action], None],
        choose: Callable[[int], None],
        commands: Mapping[str, Action],
    ) -> None:
        self._maker, self._sample, self._keys = maker, sample, keys
        self._click, self._choose = click, choose
        self._classes: dict[int, Any] = {}
        many = len(sample.classes) > _FEW
        self._choices = maker.line(classes="nba-classes" + " nba-many" * many)
        looks = {"label": "nba-primary", "none": ""}
        self.commands = {
            name: maker.button(
                name.title(), functools.partial(click, action), looks.get(name, "nba-move")
            )
            for name, action in commands.items()
        }
        line = maker.line(*self.commands.values())
        self.widget = maker.stack(self._choices, line, classes="nba-stack nba-turn")

    def offer(self, found: Sequence[int], chosen: set[int], *, disabled: bool) -> None:
        for at in found:
            button = self._classes[at] = self._classes.get(at) or self._button(at)
            button.disabled = disabled
            (button.add_class if at in chosen else button.remove_class)("nba-primary")
        self._choices.children = [self._classes[at] for at in found]

    def _button(self, at: int) -> Any:
        name = markup.visible(self._sample.classes[at])
        action = functools.partial(self._click, functools.partial(self._choose, at))
        button = self._maker.button(name, action, f"nba-key-{at + 1}" * bool(self._keys.digits))
        button.tooltip = markup.visible(self._sample.descriptions[at])
        return button


class _Labelling:
    """The widget that shows a sample's rows one at a time."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._size = sample, len(sample.rows)
        self._given = sample.given()
        self._history: list[tuple[int, Label | None, Label]] = []  # row, before, after
        self._keys = Keys(sample.classes, multiple=sample.multiple)
        self._at, self._turn, self._since, self._news = 0, 0, 0.0, ""
        self._stored, self._clicked, self._typed = set[int](), set[int](), Typed()
        self._commands: dict[str, Action] = {
            **({"label": self._enter, "none": lambda: self._label(())} if sample.multiple else {}),
            "back": lambda: self._move(-1),
            "skip": lambda: self._move(1),
            "undo": self._undo,
        }

        self._maker = maker = Widgets(lambda action: self._perform(action))
        self._head, self._said, self._meanings = (maker.html() for _ in range(3))
        self._view = maker.stack(classes="nba-view")
        shortcuts = [*self._keys.commands, *(() if sample.multiple else self._keys.digits)]
        self._box = label_box.KeyBox(maker, self._on_line, self._ignore, "".join(shortcuts))
        clicks = [functools.partial(self._on_click, turn) for turn in (0, 1)]
        self._sets = [
            _Buttons(maker, sample, self._keys, click, self._choose, self._commands)
            for click in clicks
        ]
        self._turns = maker.stack(*(buttons.widget for buttons in self._sets))
        asked = sample.instruction
        # The choices are above the row, so that they stay under the pointer from row to row.
        body = maker.stack(
            self._head,
            maker.line(self._box.widget, maker.html(_help(self._keys, sample), "nba-help")),
            self._turns,
            self._said,
            self._view,
            self._meanings,
            maker.html(markup.details("Instruction", markup.in_full(asked)) if asked else ""),
            classes="nba-stack nba-fit",
        )
        sheet = maker.html(style.BASE + style.WIDGETS + _SHEET)
        self._go(self._unlabelled(0))
        self._output = Output(maker.stack(sheet, body, classes=" ".join(style.ROOT)))
        self._output.show(self._summary())

    def _perform(self, action: Action) -> None:
        try:
            action()
        except AgentsError as error:
            self._empty()
            self._said.value = markup.note(f"Nothing was stored. {error}", "bad")

    def _ignore(self) -> None:
        self._say(_IGNORED)

    def _on_click(self, turn: int, action: Action) -> None:
        def click() -> None:
            if turn == self._turn:
                action()
            else:
                self._ignore()

        if turn != self._turn or time.monotonic() - self._since < label_box.TOO_SOON_SECONDS:
            self._ignore()
        else:
            self._box.after_typing(click)

    def _on_line(self, line: str) -> None:
        refused, self._typed = self._typed.entered, self._keys.read(line)
        if self._typed.command:
            self._commands[self._typed.command]()
        elif self._typed.entered:
            self._enter()
        elif line or not refused:  # The reason stays on view until the next key.
            self._offer()

    def _empty(self) -> None:
        self._typed = Typed()
        self._box.empty()
        self._offer()

    def _chosen(self) -> set[int]:
        """Return the classes that Enter would store. Those typed replace the stored label."""
        typed = self._typed
        return self._clicked | (set(typed.named) if typed.named or typed.search else self._stored)

    def _choose(self, at: int) -> None:
        if not self._sample.multiple:
            self._label((at,))
            return
        named, search = self._typed.named, self._typed.search
        if search and at in self._keys.find(search):  # It stands in for the search's first match.
            self._clicked |= {*(named[:-1] or self._stored), at}
        else:
            self._clicked = (self._clicked | {*(named or self._stored)}) ^ {at}
        self._stored = set()
        self._empty()

    def _enter(self) -> None:
        chosen, unknown = self._chosen(), self._typed.unknown
        if chosen and not unknown:
            self._label(tuple(sorted(chosen)))
        else:
            self._offer()
            self._say(f"No class matches {unknown!r}." if unknown else "Choose a class first.")

    def _label(self, label: Label) -> None:
        if (at := self._at) == self._size:
            self._empty()
            return
        before = self._sample.own(at)
        self._sample.store(at, label)
        self._history.append((at, before, label))
        self._given = self._sample.given()
        self._go(self._unlabelled(at + 1), f"Stored. Row {at + 1:,}: {self._names(label)}")
        self._output.update(self._summary())

    def _undo(self) -> None:
        if not self._history:
            self._go(self._at, "There is nothing to undo.")
            return
        at, before, after = self._history[-1]
        if stands := self._sample.own(at) == after:
            self._sample.store(at, before)
        self._history.pop()
        self._given = self._sample.given()
        given = self._given[at]
        now = "has no label" if given is None else f"is {self._names(given)} again"
        changed = f"Nothing was undone: the label of row {at + 1:,} has been changed elsewhere."
        self._go(at, f"Undone. Row {at + 1:,} {now}." if stands else changed)
        self._output.update(self._summary())

    def _move(self, step: int) -> None:
        self._given = self._sample.given()
        self._go(self._at + step)

    def _unlabelled(self, start: int) -> int:
        return next((at for at in range(start, self._size) if self._given[at] is None), self._size)

    def _names(self, label: Label) -> str:
        return "; ".join(self._sample.classes[at] for at in label) or "none"

    def _go(self, at: int, news: str = "") -> None:
        """Start a turn. Its row is sent to the page before anything that can answer it."""
        self._at = at = max(0, min(at, self._size))
        end = at == self._size
        current = None if end else self._given[at]
        self._turn, self._news = 1 - self._turn, news
        self._stored, self._clicked = set(current or ()), set()
        self._head.value = self._heading()
        old, self._view.children = self._view.children, (self._row(),)
        for widget in old:
            self._maker.discard(widget)
        buttons = self._sets[self._turn].commands
        for name, button in buttons.items():
            button.disabled = {"back": at == 0, "undo": not self._history}.get(name, end)
        buttons["skip"].description = "Skip" if current is None else "Next"
        self._empty()
        with self._turns.hold_sync():
            self._turns.add_class(f"nba-turn-{self._turn}")
            self._turns.remove_class(f"nba-turn-{1 - self._turn}")
        self._since = time.monotonic()

    def _offer(self) -> None:
        sample, search, chosen = self._sample, self._typed.search, self._chosen()
        every = range(len(sample.classes))
        found = self._keys.find(search) if search else list(every)
        shown = every if len(every) <= _FEW else found[:_MOST_BUTTONS]
        self._sets[self._turn].offer(shown, chosen, disabled=self._at == self._size)
        notes = []
        if sample.multiple and chosen:
            notes.append(f"Chosen: {self._names(tuple(sorted(chosen)))}")
        if not found:
            notes.append(f"No class matches {search!r}.")
        if len(found) > _MOST_BUTTONS:
            notes.append(f"Type to find the other {len(found) - _MOST_BUTTONS:,} classes.")
        self._say(" · ".join(notes))
        self._meanings.value = _meanings(sample, found[:_MOST_BUTTONS])

    def _say(self, text: str) -> None:
        parts = " · ".join(markup.text(part) for part in (self._news, text) if part)
        self._said.value = f'<span class="nba-muted">{parts or "&nbsp;"}</span>'

    def _progress(self) -> str:
        done = self._size - self._given.count(None)
        rows = "disputed rows settled" if self._sample.disputes else "sampled rows labelled"
        return f"{done:,} of {self._size:,} {rows}"

    def _heading(self) -> str:
        sample, share = self._sample, 1 - self._given.count(None) / self._size
        return views.audit_heading(
            sample.column, f"Coder: {sample.coder} · {self._progress()}", share
        )

    def _summary(self) -> dict[str, Any]:
        """Return what a saved notebook shows."""
        advice = "To go on labelling, run this cell again."
        html = f'{self._heading()}<div class="nba-muted">{advice * (None in self._given)}</div>'
        line = f"Audit of {self._sample.column}: {self._progress()}"
        return {"text/html": markup.card(html), "text/plain": markup.visible(line)}

    def _row(self) -> Any:
        """Each row gets a new box, which starts scrolled to its top."""
        maker = self._maker
        if self._at == self._size:
            return maker.html(self._end())
        pages = DocumentPages(maker, *self._sample.files(self._at))
        return maker.stack(maker.html(self._cells()), pages.widget, classes="nba-sample")

    def _cells(self) -> str:
        title, current = f"Row {self._at + 1:,}", self._given[self._at]
        title += "" if current is None else f", labelled {self._names(current)}"
        cells = "".join(
            f'<div class="nba-muted">{markup.short(name)}</div>'
            f'<pre class="nba-text">{limits.cut(markup.text(value), _LONGEST_CELL)}</pre>'
            for name, value in self._sample.rows[self._at].items()
        )
        heading = f'<div class="nba-label">{markup.text(title)}</div>'
        if self._sample.disputes:
            said = "".join(
                f"<span>{markup.short(coder)}: <b>{markup.text(self._names(label))}</b></span>"
                for coder, label in self._sample.disputes[self._at].items()
            )
            heading += f'<div class="nba-wrap">{said}</div>'
        return heading + cells

    def _end(self) -> str:
        if skipped := self._given.count(None):
            gap = markup.count(skipped, "row")
            return markup.note(f"{gap} skipped. audit.show() goes back to the first.", "warn")
        return markup.note("Every row is labelled. See audit.accuracy() and audit.shares().", "ok")


def _help(keys: Keys, sample: Sample) -> str:
    def key(name: str, does: str) -> str:
        return f"<span><kbd>{markup.text(name)}</kbd> {does}</span>"

    if keys.digits:
        tips = [key(f"1–{len(keys.digits)}", "tick" if sample.multiple else "label")]
    else:
        tips = ["<span>Type to search</span>", *[key(",", "next class")] * sample.multiple]
    if sample.multiple or not keys.digits:
        tips.append(key("Enter", "label"))
    tips += [key(*pair) for pair in keys.commands.items()]
    return f'<div class="nba-wrap nba-muted">{"".join(tips)}</div>'


def _meanings(sample: Sample, found: Sequence[int]) -> str:
    lines = "".join(
        f"<div><b>{markup.text(sample.classes[at])}</b> "
        f'<span class="nba-muted">{markup.text(sample.descriptions[at])}</span></div>'
        for at in found
        if sample.descriptions[at]
    )
    block = f'<div class="nba-wrap nba-meanings">{lines}</div>'
    return lines and markup.details("What the classes mean", block, opened=True)
