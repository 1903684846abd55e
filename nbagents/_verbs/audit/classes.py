"""The classes of a choice or boolean column, and how people spell them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.fields import Field
from nbagents._core.values import blank, plain
from nbagents._tables.matching import comparable

MOST = 1000
_MOST_UNDECLARED, _LONGEST_NAME = 100, 100
_TRUTH = {True: ("true", "yes", "y", "1"), False: ("false", "no", "n", "0")}


class Classes:
    """The values that a column's rows can have.

    ``open`` classes are only those that were seen, so a filtered frame may lack some.
    """

    def __init__(self, values: Iterable[Any], *, open: bool = False) -> None:
        self.values, self.open = list(dict.fromkeys(values)), open
        self._exact = {comparable(value): at for at, value in enumerate(self.values)}
        spellings = [
            (spelling, at)
            for at, value in enumerate(self.values)
            for spelling in (_TRUTH[value] if isinstance(value, bool) else [_loose(value)])
        ]
        counts = Counter(spelling for spelling, _ in spellings)
        self._loose = {spelling: at for spelling, at in spellings if counts[spelling] == 1}

    def find(self, value: Any) -> int | None:
        """Return the position of the class that a plain value names."""
        found = self._exact.get(comparable(value))
        return self._loose.get(_loose(value)) if found is None else found

    def unknown(self, value: Any, row: Any) -> AgentsError:
        known = suggest(str(value), map(str, self.values))
        add = " If it is a class that the model never gave, make the column a pd.Categorical."
        return AgentsError(
            f"The label {value!r:.80} of row {row!r} is none of the column's classes, so no label "
            f"was recorded. {known}{add * self.open}"
        )


def classes_of(column: pd.Series[Any], answers: Sequence[Any], field: Field | None) -> Classes:
    """Return the classes, or refuse a column of free text or measurements."""
    given = [answer for answer in answers if not blank(answer)]
    if any(isinstance(answer, list | dict) for answer in given):
        raise _not_a_choice(column, "lists or objects")
    seen = list(dict.fromkeys(given))
    if isinstance(column.dtype, pd.CategoricalDtype):
        declared = plain(column.cat.categories.tolist())
    elif pd.api.types.is_bool_dtype(column) or (seen and all(map(_is_truth, seen))):
        declared = [True, False]
    elif field and field.choices and set(seen) <= set(field.choices):
        declared = list(field.choices)
    else:
        _check_choice(column, seen, len(given), field)
        whole = [int(value) if isinstance(value, float) else value for value in seen]
        return Classes(sorted(whole, key=lambda value: (isinstance(value, str), value)), open=True)
    known = Classes(declared)
    classes = Classes([*declared, *(value for value in seen if known.find(value) is None)])
    if len(classes.values) > MOST:
        raise _not_a_choice(column, f"over {MOST:,} categories")
    return classes


def _check_choice(column: pd.Series[Any], seen: list[Any], size: int, field: Field | None) -> None:
    if not seen:
        raise AgentsError(f"{column.name!r} has no answers to audit. Run or retry its job first.")
    if any(isinstance(value, float) and not value.is_integer() for value in seen):
        raise _not_a_choice(column, "measurements")
    many = len(seen) > min(_MOST_UNDECLARED, max(2, size / 2))
    long = any(len(str(value)) > _LONGEST_NAME for value in seen)
    if many or long or (field and field.kind == "string"):
        raise _not_a_choice(column, f"free text or numbers ({len(seen):,} different values)")


def _not_a_choice(column: pd.Series[Any], holds: str) -> AgentsError:
    return AgentsError(
        f"An audit needs a choice or boolean column, and {column.name!r} holds {holds}. Give the "
        'field a list of choices in output_schema or, for classes, use .astype("category").'
    )


def _is_truth(value: Any) -> bool:
    return _loose(value) in ("true", "false")


def _loose(value: Any) -> str:
    return comparable(value).strip().casefold()
