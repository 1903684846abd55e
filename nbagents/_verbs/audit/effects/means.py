"""The true mean of a score, in all rows or in each segment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError, warn
from nbagents._verbs.audit import segments
from nbagents._verbs.audit.effects.correction import Design, Sample, corrected
from nbagents._verbs.audit.effects.variable import Codes, Variable
from nbagents._verbs.audit.scores import FEWEST_LABELS

_COLUMNS = ["estimate", "low", "high", "raw", "labels"]


def means(score: Variable, by: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each segment of the columns ``by``, or one if there are none."""
    if by.shape[1]:
        groups = segments.members(by)
        index = pd.MultiIndex.from_tuples(list(groups), names=list(by.columns))
    else:
        groups = {(score.name,): list(range(len(by)))}
        index = pd.MultiIndex.from_tuples(list(groups))
    found = pd.DataFrame([_mean(score, rows) for rows in groups.values()], index, _COLUMNS)
    few = [key for key, n in zip(groups, found["labels"], strict=True) if n < FEWEST_LABELS]
    advice = f"a mean needs {FEWEST_LABELS} labelled rows with a score. Label a larger sample."
    if len(few) == len(groups):
        raise AgentsError(f"Too few labels for {segments.listed(few)}: {advice}")
    if few:
        warn(f"No estimate for {segments.listed(few)}: {advice}")
    return found if by.shape[1] > 1 else found.set_axis(index.get_level_values(0))


def _mean(score: Variable, rows: Sequence[int]) -> list[float]:
    points = np.append(score.values.to_numpy(float), np.nan)

    def design(codes: Codes) -> Design:
        return Design(np.ones((len(codes), 1)), points[codes])

    here = np.isin(score.rows, rows)
    labels, said, counts = score.labels[here], score.answers[rows], score.counts[rows]
    if (size := int((labels >= 0).sum())) < FEWEST_LABELS:
        total = counts[said >= 0].sum()
        raw = np.nansum(points[said] * counts) / total if total else np.nan
        return [np.nan, np.nan, np.nan, raw, size]
    sample = Sample(
        design(labels),
        design(score.answers[score.rows[here]]),
        map(design, score.mistakes(labels, np.arange(len(score.values)))),
        score.weights[here],
        score.copies[here],
        score.together[here],
    )
    estimate, low, high, raw = corrected(sample, design(said), counts)[0]
    return [*np.clip([estimate, low, high], points[0], points[-2]), raw, size]
