"""From the probabilities of a reply's tokens to confidences and expected scores."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nbagents._core.confidence import rated
from nbagents._core.fields import Field
from nbagents._core.model import Reply, Token
from nbagents._core.values import Json, dumps

ALTERNATIVES = 20  # to ask for with each token: the most that OpenAI gives

_NONE = "the model gave no logprobs"
_REFUSED = "the server refused to give logprobs"
_UNMATCHED = "the tokens do not spell the value"
_UNLISTED = "the other choices were not among the likeliest tokens"
_AMBIGUOUS = "a likely token begins several points, as 1 begins 1 and 10"
_LEEWAY = 0.02  # the share of a scale's range by which an expected score may be in doubt
_LOWEST = -9000  # OpenAI writes -9999 for a token whose probability it does not give.
_SYNTAX = re.compile(rb'"(?:[^"\\]|\\.)*+":?|[][{}]')


Options = dict[str, list[bytes]]  # the spellings of each allowed value, by its JSON


class Rating(NamedTuple):
    """What the tokens say of one field. In the place of a number, text says why there is none."""

    confidence: float | str
    expected: float | str | None = None  # only of a point on a scale


class _Fork(NamedTuple):
    """One token of a value. The sets have the values that are possible before it and after it."""

    token: Token
    before: set[str]
    left: set[str]
    others: list[tuple[set[str], float]]  # where each alternative leads, and its probability

    @property
    def along(self) -> float:
        """The probability of going the token's way."""
        alike = sum(p for leads_to, p in self.others if leads_to == self.left)
        return math.exp(min(0, self.token.logprob)) + alike

    @property
    def turns(self) -> list[tuple[set[str], float]]:
        """The alternatives that are allowed, and go another way."""
        return [(leads_to, p) for leads_to, p in self.others if leads_to and leads_to != self.left]

    def at_most(self, unlisted: Collection[str]) -> float:
        """Return the most probability that values can have to which no alternative leads."""
        each = math.exp(min(0, *(p for _, p in self.token.top))) if self.others else 1.0
        listed = math.exp(min(0, self.token.logprob)) + sum(p for _, p in self.others)
        return min(max(0.0, 1 - listed), each * len(unlisted))


def confidences(reply: Reply, result: Json, fields: Sequence[Field]) -> dict[str, Rating]:
    """Return the rating of each choice and boolean.

    ``result`` is the checked answer of the reply. A confidence is the probability of its value
    among the values that the field allows.
    """
    tokens = reply.logprobs
    if not any(token.logprob or len(token.top) > 1 for token in tokens):  # Zeros are placeholders.
        return {f.name: Rating(_REFUSED if reply.no_logprobs else _NONE) for f in rated(fields)}
    texts = [_squeezed(token.text) for token in tokens]
    whole, ends = b"".join(texts), list(itertools.accumulate(map(len, texts)))
    answer = max(0, whole.rfind(_squeezed(reply.message.text.encode(errors="replace"))))
    starts = _value_starts(whole, answer)
    found = {}
    for field in rated(fields):
        start = next((starts[key] for key in _spellings(field.name) if key in starts), None)
        if start is None:
            found[field.name] = Rating(_UNMATCHED)
            continue
        # A token that holds the colon may hold the value's start, and so may its alternatives.
        first = next(at for at, end in enumerate(ends) if end >= start - 1)
        lead = whole[ends[first] - len(texts[first]) : start]
        found[field.name] = _rating(tokens[first:], lead, field, result.get(field.name))
    return found


def _rating(tokens: Sequence[Token], lead: bytes, field: Field, value: object) -> Rating:
    """``lead`` is what the tokens spell before the value."""
    values = [*field.classes, *[None] * field.nullable]
    options = {dumps(one): [lead + text for text in _spellings(one)] for one in values}
    points = {dumps(point): point for point in field.choices if field.ordered}
    for name, point in points.items():
        if point == int(point):
            options[name] += [lead + b"%d" % point, lead + b"%d.0" % point]
    chosen = next((name for name, point in points.items() if point == value), dumps(value))
    if not (forks := _forks(tokens, options, chosen)):
        return Rating(_UNMATCHED)
    if isinstance(sure := _probability(forks, chosen), str) or chosen not in points:
        return Rating(sure)
    return Rating(sure, _expected(forks, points, chosen))


def _squeezed(text: bytes) -> bytes:
    """Tokens can hold spaces that the text lacks, and a space chooses nothing."""
    return b"".join(text.split())


def _spellings(value: object) -> set[bytes]:
    texts = (json.dumps(value, ensure_ascii=escaped) for escaped in (True, False))
    return {_squeezed(text.encode(errors="replace")) for text in texts}


def _value_starts(text: bytes, start: int) -> dict[bytes, int]:
    """Return where the value of each top-level key begins."""
    found, depth, key = {}, 0, b""
    for match in _SYNTAX.finditer(text, start):
        depth += (match[0] in b"[{") - (match[0] in b"]}")
        if depth == 1 and match[0].endswith(b":"):
            found[key := match[0][:-1]] = match.end()
        elif depth == 2 and match[0] == b'"value":':  # of a ``Sourced`` field
            found[key] = match.end()
    return found


def _open(text: bytes, options: Options, *, whole_digits: bool = False) -> set[str]:
    """Return the values that a text can still become. With ``whole_digits``, no digit follows."""
    written = _squeezed(text)
    if text[-1:].isspace() and (ended := {v for v, texts in options.items() if written in texts}):
        return ended  # After "1 ", there can be no 10.
    return {
        value
        for value, texts in options.items()
        for one in texts
        if written.startswith((one + b",", one + b"}"))
        or (one.startswith(written) and not (whole_digits and one[len(written) :][:1].isdigit()))
    }


def _last_digits(text: bytes) -> int:
    return len(text) - len(text.rstrip(b"0123456789"))


def _forks(tokens: Sequence[Token], options: Options, chosen: str) -> list[_Fork]:
    """Follow the tokens until one value is left. There are no forks if it is not ``chosen``."""
    fold = len({value.lower() for value in options}) == len(options)  # "Yes" is a vote for "yes".
    if fold:
        options = {value: [text.lower() for text in texts] for value, texts in options.items()}
    forks, written, before = [], b"", set(options)
    for token in tokens:
        own = token.text.lower() if fold else token.text
        if chosen not in (left := _open(written + own, options)):
            break
        # Where "10" is one token, a model that meant 10 would not have begun with "1".
        longest = max(map(_last_digits, [own, *(text for text, _ in token.top)]))
        others = [
            (
                _open(
                    written + (text.lower() if fold else text),
                    options,
                    whole_digits=chosen[0] != '"' and 0 < _last_digits(text) < longest,
                ),
                math.exp(min(0, logprob)),
            )
            for text, logprob in token.top
            if text != token.text
        ]
        forks.append(_Fork(token, before, left, others))
        if left == {chosen}:
            return forks
        written, before = written + _squeezed(own), left
    return []


def _probability(forks: Sequence[_Fork], chosen: str) -> float | str:
    """Share out each step among the allowed values."""
    reached, settled = 1.0, 0.0
    for fork in forks:
        along, ours, rival, undecided = fork.along, 0.0, 0.0, 0.0
        for leads_to, p in fork.turns:
            if leads_to == {chosen}:
                ours += p
            elif chosen in leads_to:
                undecided += p
            else:
                rival += p
        if fork.left != fork.before and not rival:
            rival = fork.at_most(fork.before - fork.left)
            if rival + undecided > along + ours:
                return _UNLISTED
        if fork.left != fork.before and fork.token.logprob < _LOWEST:
            return _UNLISTED
        if along:
            settled += reached * ours / (along + ours + rival)
            reached *= along / (along + ours + rival)
    return round(settled + reached, 9)


def _expected(forks: Sequence[_Fork], points: dict[str, float], chosen: str) -> float | str:
    """Return the mean of a scale's points, weighted by their probabilities.

    Nothing shows what would have followed a token that was not taken. One that begins several
    points counts for that nearest to the answer, unless this could move the mean noticeably.
    """
    answer, reached = points[chosen], 1.0
    shares: list[tuple[float, float]] = []  # a point and its probability
    hidden = doubt = 0.0
    for fork in forks:
        turns = [(leads_to, p) for leads_to, p in fork.turns if leads_to != fork.before]
        if not (total := fork.along + sum(p for _, p in turns)):
            continue
        for leads_to, p in turns:
            if meant := [points[value] for value in leads_to & points.keys()]:
                nearest = min(sorted(meant), key=lambda point: abs(point - answer))
                shares.append((nearest, reached * p / total))
                doubt += reached * p / total * (max(meant) - min(meant))
        if unlisted := points.keys() & fork.before.difference(fork.left, *(to for to, _ in turns)):
            most = fork.at_most(unlisted)
            farthest = max(abs(points[value] - answer) for value in unlisted)
            hidden += reached * most / (total + most) * farthest
        reached *= fork.along / total
    shares.append((answer, reached))
    total = sum(p for _, p in shares)  # null takes no part
    span = max(points.values()) - min(points.values())
    if not total or doubt + hidden > _LEEWAY * span * total:
        return _AMBIGUOUS if doubt > hidden else _UNLISTED
    return float(f"{sum(point * p for point, p in shares) / total:.12g}")
