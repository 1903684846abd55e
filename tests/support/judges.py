"""Models that put rows in order."""

import re
import zlib

import numpy as np
import pandas as pd

from nbagents.testing import ScriptedModel


def listed(seen):
    """Return the text of each row in a request to the loopback server, by its letter."""
    return dict(re.findall(r"^([A-Z]) (\{.*)$", seen.prompt.rpartition("Rows:\n")[2], re.M))


def in_order(seen):
    rows = listed(seen)
    return {"order": sorted(rows, key=rows.get)}


def simulated(size, seed=0, noise=0.5, bonus=0.3):
    """Return rows with a ``quality``, and a noisy judge of it that favours early rows."""
    quality = np.random.default_rng(seed).normal(size=size)

    def order(turn):
        rows = [int(prompt.rpartition(" ")[2]) for prompt in turn.rows]
        errors = np.random.default_rng([seed, zlib.crc32(turn.prompt.encode())]).normal
        seen = quality[rows] + errors(0, noise, len(rows)) + np.linspace(bonus, 0, len(rows))
        return [turn.rows[at] for at in np.argsort(-seen)]

    frame = pd.DataFrame({"text": [f"item {n}" for n in range(size)], "quality": quality})
    return frame, ScriptedModel(order, name=f"judge {seed} {noise} {bonus}")
