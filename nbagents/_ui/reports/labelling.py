"""The widget that asks a person for labels. It is never given the model's answers.

Clicks and keys can reach the kernel long after they were made, so each says which turn it is from.
Two sets of buttons take turns, and the box for keys holds an invisible mark of its turn. The next
turn cannot be answered before the page has shown it, so two are enough to tell a late one.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._ui import markup, style
from nbagents._ui.output import Output
from nbagents._ui.reports import views
from nbagents._ui.reports.label_keys import Keys, Typed
from nbagents._ui.widgets import Action, Widgets

Label = tuple[int, ...]

_FEW, _MOST_BUTTONS, _LONGEST_CELL = 15, 100, 50_000
_TOO_SOON_SECONDS = 0.25  # Nobody has read a row by then.
_TURN_MARKS = ("\u2060", "\u2063")
_IGNORED = "A click or key came before this row was shown, and was ignored."
_SHEET = style.sheet(
    """
.nba .nba-turn-0 > :last-child, .nba .nba-turn-1 > :first-child { display: none }
.nba .nba-turn { animation: nba-turn .5s step-end }
@keyframes nba-turn { from { pointer-events: none } }
.nba .nba-turn .nba-line { flex-wrap: wrap }
.nba .nba-classes { flex-wrap: wrap; gap: 6px; align-content: flex-start }
.nba .widget-box.nba-many { height: 146px; padding: 6px; overflow: hidden auto;
  border: 1px solid var(--line); border-radius: 6px; scrollbar-width: thin }
.nba .nba-classes .nba-button { height: auto; min-height: 28px; max-width: 100%; padding: 3px 12px;
  white-space: normal; overflow-wrap: anywhere; text-align: left }
.nba .nba-classes .nba-button::before { color: inherit; opacity: .6; font: 11px var(--mono) }
.nba .nba-move { background: none }
.nba .nba-keys { flex: 0 0 min(280px, 45%); width: auto }
.nba .nba-keys textarea { height: 28px; padding: 3px 8px; resize: none; overflow: hidden;
  white-space: pre }
.nba .nba-keys label { width: auto; color: var(--muted) }
.nba kbd { padding: 0 5px; border: 1px solid var(--line); border-radius: 4px;
  background: var(--wash); color: var(--ink); font: 11px var(--mono) }
.nba .nba-sample { min-height: 110px; max-height: 420px; padding: 0 14px 6px; overflow: auto;
  border-radius: 6px; background: var(--wash) }
.nba .nba-sample .nba-label { margin-top: 10px }
div.nba .nba-sample pre.nba-text { margin-bottom: 8px; font-size: 15px }
.nba .nba-meanings { max-height: 220px; overflow: auto; overflow-wrap: anywhere }
"""
    + "".join(
        f'.nba .nba-key-{key}::before {{ content: "{key}" / ""; margin-right: 7px }}'
        for key in range(1, 10)
    )
)


@dataclass(frozen=True)
class Sample:
    """What there is to label.

    ``given`` has each row's label so far, and ``own`` those of them that this coder gave.
    ``store`` takes a row and its classes, or None to remove the label.
    """

    column: str
    instruction: str | None
    rows: Sequence[Mapping[str, Any]]
    pictures: Callable[[int], str]  # the HTML of a row's attachments
    classes: Sequence[str]
    descriptions: Sequence[str]
    multiple: bool
    given: Sequence[Label | None]
    own: Sequence[Label | None]
    store: Callable[[int, Label | None], None]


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
        self._given, self._own = list(sample.given), list(sample.own)
        self._history: list[tuple[int, Label | None, Label | None]] = []  # row, given, own
        self._keys = Keys(sample.classes, multiple=sample.multiple)
        self._at, self._turn, self._since, self._news = 0, 0, 0.0, ""
        self._ticked, self._typed = set[int](), Typed()
        self._commands: dict[str, Action] = {
            **({"label": self._enter, "none": lambda: self._label(())} if sample.multiple else {}),
            "back": lambda: self._go(self._at - 1),
            "skip": lambda: self._go(self._at + 1),
            "undo": self._undo,
        }

        self._maker = maker = Widgets(lambda action: self._perform(action))
        self._head, self._row, self._said, self._meanings = (maker.html() for _ in range(4))
        # In a Textarea, Enter is part of the text, and so cannot overtake the keys before it.
        self._box = maker.make(widgets.Textarea, "nba-keys", rows=1, description="Keys")
        maker.watch(self._box, "value", self._on_keys)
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
            maker.line(self._box, maker.html(_help(self._keys, sample), "nba-grow")),
            self._turns,
            self._row,
            self._said,
            self._meanings,
            maker.html(markup.details("Instruction", markup.in_full(asked)) if asked else ""),
            classes="nba-stack",
        )
        sheet = maker.html(style.BASE + style.WIDGETS + _SHEET)
        self._go(self._unlabelled(0))
        self._output = Output(maker.stack(sheet, body, classes=" ".join(style.ROOT)))
        self._output.show(self._summary())

    def _perform(self, action: Action) -> None:
        try:
            action()
        except AgentsError as error:
            self._set_keys("")
            self._said.value = markup.note(f"Nothing was stored. {error}", "bad")

    def _in_time(self, turn: int) -> bool:
        """Say whether a click or key is for the row on view. One that is held down never is."""
        now = time.monotonic()
        if turn == self._turn:
            if now - self._since >= _TOO_SOON_SECONDS:
                return True
            self._since = now
        self._set_keys("")
        self._say(_IGNORED)
        return False

    def _on_click(self, turn: int, action: Action) -> None:
        if self._in_time(turn):
            action()
            # The clicked button is gone, and keys would go to the notebook. Version 7 cannot.
            getattr(self._box, "focus", lambda: None)()

    def _on_keys(self) -> None:
        text = self._box.value
        turn = next((at for at, mark in enumerate(_TURN_MARKS) if mark in text), None)
        if turn is None:  # The mark was deleted, so this may search but not label.
            typed = self._keys.read(text := text.partition("\n")[0])
            self._set_keys("" if typed.entered or typed.command else text)
        elif self._in_time(turn):
            self._typed = typed = self._keys.read(text.replace(_TURN_MARKS[turn], ""))
            if typed.command:
                self._commands[typed.command]()
            elif typed.entered:
                self._enter()
            else:
                self._offer()

    def _set_keys(self, text: str) -> None:
        with self._maker.quietly():
            self._box.value = _TURN_MARKS[self._turn] + text
        self._typed = self._keys.read(text)
        self._offer()

    def _text(self) -> str:
        return str(self._box.value).replace(_TURN_MARKS[self._turn], "").partition("\n")[0]

    def _chosen(self) -> set[int]:
        """Return the classes that Enter would store. With several, naming one turns it over."""
        named = set(self._typed.named)
        if self._sample.multiple:
            return self._ticked ^ named
        return named if named or self._typed.search else self._ticked

    def _choose(self, at: int) -> None:
        if not self._sample.multiple:
            self._label((at,))
            return
        if self._typed.search:  # The click stands in for the search's first match.
            self._typed = self._keys.read(self._text().rpartition(",")[0])
        self._ticked = self._chosen() ^ {at}
        self._set_keys("")

    def _enter(self) -> None:
        chosen, unknown = self._chosen(), self._typed.unknown
        if chosen and not unknown:
            self._label(tuple(sorted(chosen)))
        else:
            self._set_keys(self._text())
            self._say(f"No class matches {unknown!r}." if unknown else "Choose a class first.")

    def _label(self, label: Label) -> None:
        if (at := self._at) == self._size:
            self._set_keys("")
            return
        self._sample.store(at, label)
        self._history.append((at, self._given[at], self._own[at]))
        self._given[at] = self._own[at] = label
        self._go(self._unlabelled(at + 1), f"Stored. Row {at + 1:,}: {self._names(label)}")
        self._output.update(self._summary())

    def _undo(self) -> None:
        if not self._history:
            self._go(self._at, "There is nothing to undo.")
            return
        at, given, own = self._history[-1]
        self._sample.store(at, own)
        self._history.pop()
        self._given[at], self._own[at] = given, own
        now = "has no label" if given is None else f"is {self._names(given)} again"
        self._go(at, f"Undone. Row {at + 1:,} {now}.")
        self._output.update(self._summary())

    def _unlabelled(self, start: int) -> int:
        return next((at for at in range(start, self._size) if self._given[at] is None), self._size)

    def _names(self, label: Label) -> str:
        return "; ".join(self._sample.classes[at] for at in label) or "none"

    def _go(self, at: int, news: str = "") -> None:
        """Start a turn. Its row is sent to the page before anything that can answer it."""
        self._at = at = max(0, min(at, self._size))
        end = at == self._size
        current = None if end else self._given[at]
        self._turn, self._ticked, self._news = 1 - self._turn, set(current or ()), news
        self._head.value = self._heading()
        self._row.value = self._end() if end else self._cells() + self._sample.pictures(self._at)
        self._say("")
        buttons = self._sets[self._turn].commands
        for name, button in buttons.items():
            button.disabled = {"back": at == 0, "undo": not self._history}.get(name, end)
        buttons["skip"].description = "Skip" if current is None else "Next"
        self._set_keys("")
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

    def _heading(self) -> str:
        done = self._size - self._given.count(None)
        return views.audit_heading(self._sample.column, done, self._size)

    def _summary(self) -> dict[str, Any]:
        """Return what a saved notebook shows."""
        advice = "To go on labelling, run this cell again."
        html = f'{self._heading()}<div class="nba-muted">{advice * (None in self._given)}</div>'
        done = self._size - self._given.count(None)
        line = f"Audit of {self._sample.column}: {done:,} of {self._size:,} sampled rows labelled"
        return {"text/html": markup.card(html), "text/plain": markup.visible(line)}

    def _cells(self) -> str:
        title, current = f"Row {self._at + 1:,}", self._given[self._at]
        title += "" if current is None else f", labelled {self._names(current)}"
        cells = "".join(
            f'<div class="nba-muted">{markup.short(name)}</div>'
            f'<pre class="nba-text">{limits.cut(markup.text(value), _LONGEST_CELL)}</pre>'
            for name, value in self._sample.rows[self._at].items()
        )
        heading = f'<div class="nba-label">{markup.text(title)}</div>'
        return f'<div class="nba-sample">{heading}{cells}</div>'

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
    block = f'<div class="nba-meanings">{lines}</div>'
    return lines and markup.details("What the classes mean", block, opened=True)
