"""An upper bound on the mistakes that a random check did not see.

Each task is checked independently, with a chance `p` fixed beforehand. A wrong task of weight `w`
multiplies a bettor's wealth by `exp(stake * w)` if it escapes the check, and by `exp(-penalty)` if
it is caught. The penalty makes that bet fair, so by Ville's inequality the wealth passes
`1 / risk` with a chance of at most `risk`, however far down a fixed order of tasks one reads.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Bet:
    """What a mistake on each task weighs, and the stake on each unit of that weight."""

    weights: np.ndarray
    stake: float

    @classmethod
    def sized(cls, weights: np.ndarray, allowed: float) -> "Bet":
        """Balance the cost of the check against the room it leaves in `allowed` mistakes."""
        balanced = 2.0 * np.sqrt(len(weights)) / max(weights.sum(), 1.0)
        return cls(weights, float(max(balanced, 8.0 / max(allowed, 1e-3))))

    def rates(self, doubt: np.ndarray) -> np.ndarray:
        """How hard to check each task: it escapes with the chance `exp(-rate)`.

        `doubt` guesses the chance of a mistake. A poor guess costs questions, never validity.
        """
        least = self.stake * self.weights
        return np.asarray(1.05 * least + np.sqrt(least * doubt))

    def penalties(self, rates: np.ndarray) -> np.ndarray:
        """The weight of unseen mistakes that each task stands for, if it is caught wrong."""
        fair = np.log(np.expm1(-rates) / np.expm1(self.stake * self.weights - rates))
        return np.asarray(fair / self.stake)

    def slack(self, risk: float) -> float:
        """The weight of mistakes that cannot be ruled out when the check finds none."""
        return float(-np.log(risk) / self.stake)
