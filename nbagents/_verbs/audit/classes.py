"""The classes of a choice, boolean or list column, as an audit codes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.fields import Field, is_scale
from nbagents._core.values import blank, plain
from nbagents._tables.class_names import ClassNames
from nbagents._tables.matching import comparable

Coding = tuple[int, ...]  # the positions of a row's classes, in order

MOST = 1000
_MOST_UNDECLARED, _LONGEST_NAME = 100, 100


class Classes:
    """The values that a column's rows can have.

    ``open`` classes are only those that were seen, so a filtered frame may lack some. A row has
    any number of ``multiple`` classes. ``optional`` ones end with a class that stands for none.
    A single choice among numbers is a scale, and its ``points`` are the first classes, in order.
    """

    def __init__(
        self,
        values: Iterable[Any],
        *,
        open: bool = False,
        multiple: bool = False,
        optional: bool = False,
    ) -> None:
        self.values, self.open, self.multiple = list(dict.fromkeys(values)), open, multiple
        if ordered := is_scale(self.values) and not multiple and len(self.values) > 1:
            self.values.sort()
        self.points: list[float] = list(self.values) if ordered else []
        self.none: Coding | None = () if multiple else None
        self.names = ClassNames(self.values)
        self._none_name = self.names.none_name
        if optional and not multiple:
            self.none = (len(self.values),)
            self.values.append(self._none_name)

    def widened(self, labels: Iterable[Any]) -> Classes:
        """Return open classes with those of stored labels too."""
        if not self.open:
            return self
        fitting = [label for label in labels if self.multiple or not isinstance(label, list)]
        named = [v for label in fitting for v in (label if isinstance(label, list) else [label])]
        values = [*(self.values[:-1] if self.none else self.values), *named]
        return Classes(values, open=True, multiple=self.multiple, optional=bool(self.none))

    def read(self, value: Any) -> Coding | None:
        """Return the classes that a plain label or answer names, if it names nothing else."""
        if self.names.says_none(value):
            return self.none
        known, unknown = self._read(value)
        return known if not unknown and (self.multiple or len(known) == 1) else None

    def stored(self, coding: Coding) -> Any:
        """Return the plain value that ``read`` takes back, whatever the order of the classes."""
        return [] if coding == self.none else self.value(coding)

    def value(self, coding: Coding) -> Any:
        return [self.values[at] for at in coding] if self.multiple else self.values[coding[0]]

    def text(self, coding: Coding) -> str:
        if self.multiple:
            return self.names.written(self.value(coding))
        return str(self.values[coding[0]]) if coding else self._none_name

    def unknown(self, value: Any, row: Any) -> AgentsError:
        wrong = next(iter(self._read(value)[1]), value)
        advice = suggest(str(wrong), map(str, self.values))
        if self.multiple:
            advice += f' Write several as "a; b", and no class as "{self._none_name}".'
        elif self.open:
            advice += (
                " If it is a class that the model never gave, make the column a pd.Categorical."
            )
        return AgentsError(
            f"The label {wrong!r:.80} of row {row!r} is none of the column's classes, so no label "
            f"was recorded. {advice}"
        )

    def _read(self, value: Any) -> tuple[Coding, list[Any]]:
        return self.names.read(value, multiple=self.multiple or isinstance(value, list))


def classes_of(
    column: pd.Series[Any], answers: Sequence[Any], field: Field | None, *, optional: bool
) -> Classes:
    """Return the classes, or refuse a column of free text or measurements."""
    given = [answer for answer in answers if not blank(answer)]
    if any(isinstance(answer, list | dict) for answer in given) or (
        field and field.members and not given
    ):
        return _of_lists(column, given, field)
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
        return Classes(sorted(whole, key=_order), open=True, optional=optional)
    known = ClassNames(declared)
    others = [value for value in seen if known.find(value) is None]
    classes = Classes([*declared, *others], optional=optional)
    if len(classes.values) > MOST:
        raise _not_a_choice(column, f"over {MOST:,} categories")
    return classes


def _of_lists(column: pd.Series[Any], given: list[Any], field: Field | None) -> Classes:
    members = [v for answer in given for v in (answer if isinstance(answer, list) else [answer])]
    if any(isinstance(member, list | dict) for member in members):
        raise _not_a_choice(column, "objects or nested lists")
    seen = [member for member in dict.fromkeys(members) if not blank(member)]
    if field and field.members and set(seen) <= set(field.members):
        return Classes(field.members, multiple=True)
    _check_choice(column, seen, len(members), None)
    return Classes(sorted(seen, key=_order), open=True, multiple=True)


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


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
        f"An audit needs a choice or boolean column, or lists of choices, and {column.name!r} "
        f"holds {holds}. Give the field a list of choices or a Codebook in output_schema or, for "
        'classes, use .astype("category").'
    )


def _is_truth(value: Any) -> bool:
    return comparable(value).strip().casefold() in ("true", "false")
