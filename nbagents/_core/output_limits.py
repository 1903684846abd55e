"""The output limit that a cap puts on a model that has none, so that no call can pass its reserve.

A reply that reaches it is paid for and asked again, so the limit is generous while there is money
to spare or the replies' length is unknown. Limits are powers of two, as models' own maxima are.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from nbagents._core.faults import Fault, JobFault, Overflow, RowFault, Truncated
from nbagents._core.model import Tokens

_SHORTEST, _USUAL, _GENEROUS, _LONGEST = 256, 2048, 16_384, 131_072
_KNOWN_AFTER = 5  # whole replies
_SPARE = 3  # Generous calls hold at most a quarter of the money, since a cancel forfeits it.
LONGER = "The reply reached the {:,} tokens that the cap had reserved, and is asked for with more."
_STATED = re.compile(r"(?:at most|up to|equal to|<=|maximum[^\d.]{0,40})\W*(\d{3,})", re.IGNORECASE)
_OF_PROMPT = re.compile(r"(\d+) (?:in (?:the|your) (?:messages|prompt)|input tokens)")
_TOO_HIGH = re.compile(r"max(imum)?[_ ]?(\w+[_ ]?)?tokens", re.IGNORECASE)


@dataclass(slots=True)
class OutputLimit:
    """The limit of one request, over its tries. Whoever admits a try sets ``tokens``."""

    tokens: int | None = None  # None without a cap
    cut: int = 0  # the limit that its reply has reached
    ceiling: int = _LONGEST  # the highest that the server has not refused

    def raised(self, used: Tokens | None) -> bool:
        """Take a reply that was cut off, and say if a higher limit of ours could complete it."""
        if not self.tokens or self.tokens >= self.ceiling:
            return False
        if used and used.output < 0.9 * self.tokens:  # The server's own limit did that.
            return False
        self.cut = self.tokens
        return True

    def lowered(self, refusal: Fault) -> bool:
        """Take a fault, and say if it may be about our limit and a lower one is left to try."""
        if not self.tokens or refusal.billed or not isinstance(refusal, JobFault | RowFault):
            return False
        said = str(refusal)
        if not (
            isinstance(refusal, Overflow) or _TOO_HIGH.search(said) or str(self.tokens) in said
        ):
            return False
        stated, prompt = _STATED.search(said), _OF_PROMPT.search(said)
        most = int(stated[1]) - (int(prompt[1]) if prompt else 0) if stated else self.tokens
        lower = self.tokens * 7 // 8 if stated else _power_of_two(self.tokens) // 2
        self.ceiling = most if most < self.tokens else lower
        if self.cut and self.ceiling <= self.cut:
            raise Truncated(
                f"truncated: the reply passed {self.cut:,} tokens, and the server refuses a limit "
                f"of {self.tokens:,}. Ask for less, or set the model's max_tokens."
            )
        return self.ceiling >= _SHORTEST


class ReplyLengths:
    """What one model's replies have been like in a run. ``earlier`` is the job's longest before."""

    def __init__(self, earlier: int = 0) -> None:
        self._whole, self._longest, self._ceiling = 0, 0, _LONGEST
        self._cut = 0  # the limit that a reply has reached, until others show it to be an exception
        self._earlier = earlier

    @property
    def usual(self) -> int:
        """The tokens to reserve for a reply that has no limit."""
        return max(_USUAL, self._longest)

    def take(self, used: Tokens, limit: OutputLimit | None) -> None:
        if limit and limit.tokens and used.output >= limit.tokens:
            self._whole, self._cut = 0, max(self._cut, limit.tokens)
            return
        self._whole, self._longest = self._whole + 1, max(self._longest, used.output)
        if self._whole >= _KNOWN_AFTER:
            self._cut = self._earlier = 0
        if limit and limit.ceiling < _LONGEST:
            self._ceiling = max(_USUAL, limit.ceiling)

    def least(self, limit: OutputLimit) -> int:
        """Return the lowest limit that is worth paying for."""
        cut = limit.cut or (0 if self._longest else self._cut)
        return min(max(self.usual, 2 * cut), limit.ceiling)

    def choose(self, limit: OutputLimit, affordable: float, in_flight: int) -> tuple[int, int]:
        """Return a try's limit, and for how many such calls there must be room before it goes."""
        most = limit.ceiling if limit.cut else min(limit.ceiling, self._ceiling)
        least, longest = min(most, self.least(limit)), max(self._longest, self._earlier)
        cut = max(limit.cut, self._cut)
        enough = min(most, _power_of_two(max(least, 1.25 * longest, 4 * cut)))
        generous, spare = min(most, max(enough, _GENEROUS)), 1 + _SPARE * in_flight
        if generous * spare <= affordable:
            return generous, 1
        if self._whole < _KNOWN_AFTER and not limit.cut:
            enough = generous
            if in_flight:
                return generous, spare
        return (enough if in_flight else int(max(least, min(enough, affordable)))), 1

    def for_batch(self, limit: OutputLimit, affordable: float) -> int:
        """Return the limit for each line of a batch, given the tokens that each could afford."""
        generous, _ = self.choose(limit, float("inf"), 0)
        if affordable >= self.least(limit):
            return int(min(generous, affordable))
        return generous if self._whole < _KNOWN_AFTER else self.least(limit)  # Not all rows fit.


def _power_of_two(at_least: float) -> int:
    return 1 << (int(at_least) - 1).bit_length()
