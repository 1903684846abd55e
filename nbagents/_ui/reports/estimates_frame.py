"""A frame of estimates that draws itself in a notebook."""

from __future__ import annotations

import pandas as pd

from nbagents._ui.reports import charts, views

_DRAWN = 60


class Estimates(pd.DataFrame):
    """A frame with ``estimate``, ``low`` and ``high``. What is made from it is a plain frame."""

    _metadata = ["_caption"]  # noqa: RUF012
    _caption: tuple[str, str, float | None] = "", "", None

    def _repr_html_(self) -> str:
        table, (title, aside, mark) = pd.DataFrame(self).to_html(max_rows=_DRAWN), self._caption
        if not {"estimate", "low", "high"} <= set(self.columns):
            return table
        # The intercept is in other units than the effects, and would squeeze them.
        shown = self.drop("Intercept", errors="ignore") if mark is not None else self
        rows = [
            (" / ".join(map(str, key)) if isinstance(key, tuple) else str(key), estimate, low, high)
            for key, estimate, low, high in shown[["estimate", "low", "high"]][:_DRAWN].itertuples()
        ]
        chart = charts.ranges(title, rows, mark) if rows else ""
        rest = views.note(f"The first {_DRAWN} of {len(shown):,}.") * (len(shown) > _DRAWN)
        return views.card(views.heading(title, aside), chart, rest) + table


def drawn(frame: pd.DataFrame, title: str, aside: str, mark: float | None = None) -> pd.DataFrame:
    """Return the frame with a chart. ``mark`` is the value of no effect."""
    found = Estimates(frame)
    found.attrs, found._caption = frame.attrs, (title, aside, mark)  # noqa: SLF001
    return found
