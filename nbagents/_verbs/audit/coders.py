"""Several people's labels of one row, and the one that estimates use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from nbagents._core.errors import AgentsError
from nbagents._verbs.audit.classes import Coding

UNNAMED, SETTLED = "", "settled"


def checked(coder: object) -> str:
    if coder is None:
        return UNNAMED
    if not isinstance(coder, str) or not coder.strip():
        raise AgentsError(f'coder is a name, such as "ann", not {coder!r}.')
    return SETTLED if coder.strip().casefold() == SETTLED else coder.strip()


def shown(coder: str) -> str:
    return coder or "(unnamed)"


def independent(labels: Mapping[str, Coding]) -> dict[str, Coding]:
    return {coder: label for coder, label in labels.items() if coder != SETTLED}


def disputed(labels: Mapping[str, Coding]) -> bool:
    return SETTLED not in labels and len(set(labels.values())) > 1


def final(labels: Mapping[str, Coding], preferred: str) -> Coding:
    """Return the settled label, else the commonest: in a tie ``preferred``'s, or the earliest.

    A disputed row is kept, since leaving out the hard rows would flatter the model.
    """
    if SETTLED in labels:
        return labels[SETTLED]
    votes = Counter(labels.values())
    return max(votes, key=lambda label: (votes[label], label == labels.get(preferred)))
