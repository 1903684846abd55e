"""A formula, and the numbers that it makes of a frame's rows."""

from __future__ import annotations

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Factor, Term

from nbagents._core.errors import AgentsError
from nbagents._core.template import find_column
from nbagents._verbs.audit.effects.correction import Design

_QUOTED = re.compile(r"""`([^`]*)`|\bQ\(["'](.*?)["']\)""")
_TYPES = {"boolean": "bool", "integer": "int64", "string": "object"} | dict.fromkeys(
    ("floating", "decimal", "mixed-integer-float"), "float64"
)
_YEAR, _DAY = pd.Timedelta(days=365.25), pd.Timedelta(days=1)


class Formula:
    """``columns`` are those that it reads. ``terms`` are known once it has ``learn``ed the rows."""

    def __init__(self, text: str, columns: Sequence[str], audited: str) -> None:
        self._text, self._audited = text, audited
        with self._explained():
            parsed = formulaic.Formula(text) if isinstance(text, str) else None
            self._sides: dict[str, Any] = {s: getattr(parsed, s, None) for s in ("lhs", "rhs")}
            if not all(isinstance(s, formulaic.SimpleFormula) and s for s in self._sides.values()):
                raise AgentsError(
                    f'A formula has an outcome and terms, as in "y ~ a + b", and {text!r:.200} '
                    "does not."
                )
            factors = [f for side in self._sides.values() for term in side for f in term.factors]
            self._bare = [f.expr for f in factors if f.eval_method is Factor.EvalMethod.LOOKUP]
            code = [f.expr for f in factors if f.eval_method is Factor.EvalMethod.PYTHON]
            named = {name for expression in code for name in _names(expression)}
        named.update(find_column(name, columns, f"{name!r} in the formula") for name in self._bare)
        self.columns = [name for name in columns if name in named]
        if audited not in self.columns:
            raise AgentsError(
                f"The formula does not use {audited!r}, so this audit has nothing to correct."
            )

    def prepared(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return rows without missing values in NumPy's types, with a number for each time."""
        with self._explained():
            rows = pd.DataFrame({name: _typed(rows[name]) for name in rows}, rows.index)
        renamed = {}
        for name in dict.fromkeys(name for name in self._bare if name in rows):
            if rows[name].dtype.kind == "M":
                start = rows[name].min().normalize()
                renamed[name] = f"{name} (years since {start:%Y-%m-%d})"
                rows[renamed[name]] = (rows[name] - start) / _YEAR
            elif rows[name].dtype == object and pd.to_numeric(rows[name], "coerce").notna().all():
                raise AgentsError(
                    f"{name!r} holds numbers as text, as a CSV file gives them. Write "
                    f"pd.to_numeric({name}) for one slope, or C({name}) for a term for each value."
                )
            elif rows[name].dtype.kind == "m":
                renamed[name] = f"{name} (days)"
                rows[renamed[name]] = rows[name] / _DAY
        # formulaic would put a column of this name in the place of the constant.
        factors = {"Intercept": Factor("I(Intercept)", eval_method="python")}
        factors |= {old: Factor(new, eval_method="lookup") for old, new in renamed.items()}
        self._sides = {
            side: [Term(factors.get(f.expr, f) for f in term.factors) for term in terms]
            for side, terms in self._sides.items()
        }
        return rows

    def learn(self, rows: pd.DataFrame) -> None:
        """Fix the levels of categories and the constants of transforms, for any later rows."""
        with self._explained():
            formula = formulaic.Formula(**self._sides)
            self._spec = formula.get_model_matrix(rows, {"pd": pd}, na_action="ignore").model_spec
        outcomes, self.terms = (
            list(side.column_names) for side in (self._spec.lhs, self._spec.rhs)
        )
        if len(outcomes) != 1:
            raise AgentsError(
                f"The outcome must be one number or boolean, and here it is {len(outcomes):,} "
                """columns. For a class, write it as I(team == "billing")."""
            )
        self.outcome = outcomes[0]
        states = self._spec.lhs.transform_state | self._spec.rhs.transform_state
        alias = re.sub(r"\W", "_", self._audited).lstrip("_")  # as formulaic spells it in code
        for call, state in states.items():
            if state and alias in {name.lstrip("_") for name in _names(call)}:
                raise AgentsError(
                    f"{call} takes its constants from the true values of all rows, which are not "
                    "known. Write them out, as in I(score - 3) or I(score ** 2)."
                )

    def design(self, rows: pd.DataFrame, *, real: bool = True) -> Design:
        """Rows that are not ``real`` may give no number, and then take no part."""
        with self._explained():
            missing = "raise" if real else "ignore"
            found = self._spec.get_model_matrix(rows, {"pd": pd}, na_action=missing)
            both = np.column_stack([side.to_numpy(float) for side in (found.lhs, found.rhs)])
        finite = np.isfinite(both)
        if real and not finite.all():
            term = [self.outcome, *self.terms][finite.all(axis=0).argmin()]
            raise AgentsError(f"{term!r} is infinite in some rows. Change the term or the rows.")
        both = np.where(finite, both, 0.0)
        return Design(both[:, 1:], np.where(finite.all(axis=1), both[:, 0], np.nan))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            strict = warnings.catch_warnings(action="error", category=DataMismatchWarning)
            with strict, np.errstate(all="ignore"):
                yield
        except AgentsError:
            raise
        except Exception as error:  # The formula is the user's code, and may raise anything.
            cause = str(error).partition("\n")[0]
            raise AgentsError(
                f"The formula {self._text!r:.200} cannot be worked out: {cause:.300} It may use "
                "the frame's columns, np and pd. Put a name with spaces in `backticks`."
            ) from error


def _names(expression: str) -> set[str]:
    """formulaic's own list misses a column that has a dot, or a transform's name such as scale."""
    quoted = {"".join(groups) for groups in _QUOTED.findall(expression)}
    nodes = list(ast.walk(ast.parse(_QUOTED.sub("(0)", expression).strip(), mode="eval")))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return quoted | {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def _typed(column: pd.Series[Any]) -> pd.Series[Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind not in "iufb":
        column = column.astype(object).infer_objects()
    kind = pd.api.types.infer_dtype(column)
    if kind in ("date", "datetime"):  # Python's own, which may be in several zones
        return pd.to_datetime(column, utc=kind == "datetime")
    return column.astype(np.dtype(_TYPES[kind])) if kind in _TYPES else column
