"""How an audited column's accuracy varies with the model's confidence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nbagents._ui import markup
from nbagents._verbs.audit.scores import Evidence

_BANDS = 4


def html(evidence: Evidence, confidences: Sequence[float | None]) -> str:
    """Return a table of accuracy in bands that hold about equal numbers of rows."""
    known = {row: value for row, value in enumerate(confidences) if value is not None}
    if not known:
        return ""
    values = np.array(list(known.values()))
    counts = np.ones(len(known), int) if evidence.counts is None else evidence.counts[list(known)]
    order = np.argsort(values)
    ranks = np.floor(np.linspace(0, 1, _BANDS + 1)[1:] * (counts.sum() - 1))
    tops = np.unique(values[order][np.searchsorted(counts[order].cumsum(), ranks, side="right")])
    # The rows at the highest value, such as unanimous votes, stand apart if they fill a band.
    bands = np.searchsorted(tops, values)
    if counts[values == tops[-1]].sum() * _BANDS >= counts.sum():
        bands[values == tops[-1]] += 1
    members = defaultdict[int, list[int]](list)
    for row, band in zip(known, bands.tolist(), strict=True):
        members[band].append(row)
    groups = [(_span([known[row] for row in rows]), rows) for _, rows in sorted(members.items())]
    if missing := [row for row in range(len(confidences)) if row not in known]:
        groups.append(("missing", missing))
    lines = [[name, *_scores(evidence.within(rows))] for name, rows in groups]
    titles = ["Confidence", "Rows", "Labels", "Accuracy", "95% interval"]
    return markup.label("Accuracy by confidence") + markup.table(lines, ["auto"] * 5, titles)


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3f}" for value in (min(values), max(values))))


def _scores(evidence: Evidence) -> list[str]:
    rows = f"{evidence.size:,}"
    if not evidence.rows:
        return [rows, "0", "–", "–"]
    found = evidence.accuracy()
    interval = f"{found.low:.1%} to {found.high:.1%}"
    return [rows, f"{found.labels:,}", f"{found.estimate:.1%}", interval]
