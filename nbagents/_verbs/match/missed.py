"""An estimate of the matches that were not among their row's candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nbagents._core.intervals import proportion
from nbagents._core.values import Json, digest
from nbagents._verbs.match.choosing import Choice, Chooser

_SAMPLE, _DEEPER = 30, 3  # unmatched rows that see this many times as many further candidates


def missed_matches(chooser: Chooser, choices: Sequence[Choice]) -> Json | None:
    """Search deeper for a sample, to bound the share of matches that the candidates lacked.

    ``share`` and ``low`` count only the matches that the deeper search finds, and a poor search
    is poor at that depth too. So ``high`` grants a match to each unmatched row, unless the model
    has seen all of its block. Equal rows count once, as they do in the sample.
    """
    left, size = chooser.left, chooser.size
    matched = len({left.of_row[row] for row, choice in enumerate(choices) if choice.picked})
    unmatched = {left.of_row[row]: row for row, c in [*enumerate(choices)][::-1] if c.picked == []}
    sample = sorted(unmatched, key=lambda record: digest(left.shown[record]))[:_SAMPLE]
    seen, near = chooser.nearest(sample, size), chooser.nearest(sample, size * (1 + _DEEPER))
    deeper = {r: [at for at in near[r] if at not in seen[r]][: size * _DEEPER] for r in sample}
    rows = [unmatched[record] for record in sample]
    answers = {row: choices[row] for row in rows}
    if any(deeper.values()):
        step = ", deeper search"
        answers, _ = chooser.choose(deeper, rows, size * _DEEPER, many=False, step=step)
    picks = {left.of_row[row]: c.picked for row, c in answers.items() if c.picked is not None}
    if unmatched and not picks:
        return None
    sizes, found = Counter(chooser.right.blocks), sum(map(bool, picks.values()))
    possible = sum(
        bool(picked) or len(seen[r]) + len(deeper[r]) < sizes[left.blocks[r]]
        for r, picked in picks.items()
    )
    lacked: list[float] = [found, found, possible]
    if len(picks) < len(unmatched):  # Otherwise it was no sample, but all.
        rate, least, _ = proportion(found, len(picks))
        most = proportion(possible, len(picks)).high
        lacked = [part * len(unmatched) for part in (rate, least, most)]
    share, low, high = (count / (count + matched) if count else 0.0 for count in lacked)
    return {"share": share, "low": low, "high": high, "sampled": len(picks), "found": found}


def missed_notices(missed: Json | None) -> list[str]:
    """Warn only of matches that were seen: most unmatched rows may simply have none."""
    if not (missed and missed["found"]):
        return []
    return [
        f"The candidates lacked about {missed['share']:.1%} of the matches, and any that rank "
        f"lower than a deeper search went ({missed['low']:.1%} to {missed['high']:.1%} in all). "
        f"It found one for {missed['found']} of {missed['sampled']} unmatched rows. Raise "
        "candidates=, or pass embedder=."
    ]
