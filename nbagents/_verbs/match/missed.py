"""An estimate of the matches that were not among their row's candidates."""

from __future__ import annotations

from collections.abc import Sequence

from nbagents._core.intervals import proportion
from nbagents._core.values import Json, digest
from nbagents._verbs.match.choosing import Choice, Chooser

_SAMPLE, _DEEPER = 30, 3  # unmatched rows that see this many times as many further candidates


def missed_matches(chooser: Chooser, choices: Sequence[Choice]) -> Json | None:
    """Search deeper for a sample, to estimate the share of matches that the candidates lacked."""
    left, size = chooser.left, chooser.size
    unmatched = [row for row, choice in enumerate(choices) if choice.picked == []]
    matched = sum(bool(choice.picked) for choice in choices)
    first = {left.of_row[row]: row for row in reversed(unmatched)}
    sample = sorted(first, key=lambda record: digest(left.shown[record]))[:_SAMPLE]
    near = chooser.nearest(sample, size * (1 + _DEEPER))
    deeper = {record: found[size:] for record, found in near.items()}
    answers = [choices[first[record]] for record in sample]
    if any(deeper.values()):
        rows, step = [first[record] for record in sample], ", deeper search"
        answers = [*chooser.choose(deeper, rows, size * _DEEPER, many=False, step=step)[0].values()]
    picks = [answer.picked for answer in answers if answer.picked is not None]
    if unmatched and not picks:
        return None
    found = sum(map(bool, picks))
    rates = proportion(found, len(picks)) if picks else (0.0, 0.0, 0.0)
    rates = (rates[0],) * 3 if len(picks) == len(first) else rates  # It was no sample, but all.
    lacked = [rate * len(unmatched) for rate in rates]
    share, low, high = (float(rows / (rows + matched)) if rows else 0.0 for rows in lacked)
    return {"share": share, "low": low, "high": high, "sampled": len(picks), "found": found}
