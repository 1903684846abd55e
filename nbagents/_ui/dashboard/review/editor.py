"""The inputs that correct one row. They never stand for another row."""

from __future__ import annotations

import functools
from collections.abc import Collection

from nbagents._core.fields import options
from nbagents._core.values import Json, as_text
from nbagents._ui import forms
from nbagents._ui.dashboard.review.inputs import Input, Inputs
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.widgets import Action, Widgets


class Editor:
    """An input for each field of a row. Each edit calls ``edited``."""

    def __init__(self, maker: Widgets, listing: Listing, row: int, edited: Action) -> None:
        self._maker, self._listing, self._row, self._edited = maker, listing, row, edited
        info = listing.tally.state.info
        self._schema = info.result_schema or info.schema or {}
        self._inputs: dict[str, Input] = {}
        self._saved: Json = {}  # what each input held when it was last shown or saved
        self._stored: Json = {}  # and what the job had then
        self.touched: set[str] = set()  # the fields that the user has ever edited
        self.widget = maker.stack(classes="nba-fields")
        self.follow()

    def changes(self) -> Json:
        """Return what is entered and not saved, as ``job.correct`` takes it."""
        now = {name: self._inputs[name].read() for name in self._inputs if name in self.touched}
        return {name: value for name, value in now.items() if value != self._saved[name]}

    def described(self, changes: Json) -> str:
        return ", ".join(
            name if isinstance(value, dict | list) else f"{name} to {as_text(value) or 'nothing'}"
            for name, value in changes.items()
        )

    def problems(self, changes: Json) -> list[str]:
        """Say why changes were refused, if that is known."""
        return forms.problems(self._schema, changes)

    def mark_saved(self, changes: Json) -> None:
        """This leaves the inputs alone, since the page may hold newer text."""
        values = self._listing.tally.values(self._row)
        self._saved |= changes
        self._stored |= {name: values.get(name) for name in changes}

    def follow(self, drop: Collection[str] = ()) -> None:
        """Show the job's values where they have changed. An unsaved edit stays, unless dropped."""
        values, unsaved = self._listing.tally.values(self._row), self.changes()
        for name in self._listing.fields:
            value = values.get(name)
            if name not in self._inputs:
                inputs = Inputs(self._maker, self._schema, functools.partial(self._touch, name))
                self._inputs[name] = inputs.of(name, self._node(name), value)
            elif name in drop or (name not in unsaved and value != self._stored[name]):
                with self._maker.quietly():
                    self._inputs[name].show(value)
            elif value == self._stored[name]:
                continue
            self._saved[name] = self._stored[name] = value
        self.widget.children = tuple(one.widget for one in self._inputs.values())

    def _node(self, name: str) -> Json | None:
        found = (form.get("properties", {}) for form in options(self._schema, self._schema))
        return next((fields[name] for fields in found if name in fields), None)

    def _touch(self, name: str) -> None:
        self.touched.add(name)
        self._edited()
