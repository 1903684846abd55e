"""The known answers of a frame, read as people and files spell them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.fields import Field
from nbagents._core.template import find_column
from nbagents._core.values import blank, plain
from nbagents._tables import cells, given_values

Chosen = frozenset[int]  # the positions of a row's classes: one, or for a list any number


class Truth:
    """One field's classes, and the column that has its known answers."""

    def __init__(self, field: Field, column: str) -> None:
        if not field.classes:
            raise AgentsError(
                f"The field {field.name!r} cannot be scored. Give it a list of choices, bool or a "
                "Codebook in output_schema."
            )
        self.field, self.column = field, column
        self.classes = given_values.class_names(field)

    def known(self, frame: pd.DataFrame) -> list[Chosen | None]:
        """Return each row's true classes, or None where the cell is blank."""
        found, column = [], frame[self.column]
        self.classes.check_not_lost(column, bool(column.isna().any()))
        for key, cell in zip(frame.index, cells.values(column), strict=True):
            try:
                found.append(None if blank(cell) else self._read(cell))
            except LookupError as error:
                hint = suggest(str(error.args[0]), map(str, self.classes.values))
                raise AgentsError(
                    f"The truth {error.args[0]!r:.80} in row {plain(key)!r} of {self.column!r} is "
                    f"none of the classes of {self.field.name!r}, so nothing was sent. {hint}"
                ) from None
        return found

    def answered(self, value: Any) -> Chosen:
        """Return the classes in a model's answer. One that is unknown matches no truth."""
        values = value if isinstance(value, list) else [] if value is None else [value]
        return frozenset(-1 if at is None else at for at in map(self.classes.find, values))

    def shown(self, chosen: Chosen) -> Any:
        values = [self.classes.values[at] for at in sorted(chosen)]
        return values if self.field.members else next(iter(values), None)

    def _read(self, cell: Any) -> Chosen:
        known, unknown = self.classes.read(cell, multiple=bool(self.field.members))
        if unknown or not (known or self.field.members or self.field.nullable):
            raise LookupError(unknown[0] if unknown else cell)
        return frozenset(known)


def truths(given: Any, fields: Sequence[Field], columns: Sequence[str]) -> list[Truth]:
    """Pair fields with columns. A lone column belongs to its namesake, or to the one choice."""
    by_name = {field.name: field for field in fields}
    if not isinstance(given, Mapping):
        if given is None or pd.api.types.is_list_like(given):
            raise AgentsError("truth must be a column's name, or a dict of field to column.")
        choices = [field.name for field in fields if field.classes] or list(by_name)
        if str(given) not in by_name and len(choices) != 1:
            raise AgentsError(
                f"truth={given!r} could be for any of the fields {choices}. Give a dict of field "
                "to column."
            )
        given = {str(given) if str(given) in by_name else choices[0]: given}
    if not given:
        raise AgentsError("truth is empty. Give a column's name, or a dict of field to column.")
    for name in given:
        if name not in by_name:
            raise AgentsError(f"{name!r} in truth= names no field. {suggest(str(name), by_name)}")
    return [
        Truth(by_name[name], find_column(str(column), columns, f"{column!r} in truth="))
        for name, column in given.items()
    ]
