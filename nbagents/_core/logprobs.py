"""From the probabilities of a reply's tokens to a confidence in each of its choices."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Sequence

from nbagents._core.confidence import Confidences, rated
from nbagents._core.fields import Field
from nbagents._core.model import Reply, Token
from nbagents._core.values import Json, dumps

ALTERNATIVES = 20  # to ask for with each token: the most that OpenAI gives

_NONE = "the model gave no logprobs"
_REFUSED = "the server refused to give logprobs"
_UNMATCHED = "the tokens do not spell the value"
_UNLISTED = "the other choices were not among the likeliest tokens"
_LOWEST = -9000  # OpenAI writes -9999 for a token whose probability it does not give.
_SYNTAX = re.compile(rb'"(?:[^"\\]|\\.)*+":?|[][{}]')


def confidences(reply: Reply, result: Json, fields: Sequence[Field]) -> Confidences:
    """Return each choice's and boolean's confidence, or why it has none.

    ``result`` is the checked answer of the reply. A confidence is the probability of its value
    among the values that the field allows.
    """
    tokens = reply.logprobs
    if not any(token.logprob or len(token.top) > 1 for token in tokens):  # Zeros are placeholders.
        return {field.name: _REFUSED if reply.no_logprobs else _NONE for field in rated(fields)}
    texts = [_squeezed(token.text) for token in tokens]
    whole, ends = b"".join(texts), list(itertools.accumulate(map(len, texts)))
    answer = max(0, whole.rfind(_squeezed(reply.message.text.encode(errors="replace"))))
    starts = _value_starts(whole, answer)
    found: Confidences = {}
    for field in rated(fields):
        start = next((starts[key] for key in _spellings(field.name) if key in starts), None)
        if start is None:
            found[field.name] = _UNMATCHED
            continue
        # A token that holds the colon may hold the value's start, and so may its alternatives.
        first = next(at for at, end in enumerate(ends) if end >= start - 1)
        lead = whole[ends[first] - len(texts[first]) : start]
        values = [*(field.choices or (True, False)), *[None] * field.nullable]
        options = {dumps(value): [lead + text for text in _spellings(value)] for value in values}
        found[field.name] = _probability(tokens[first:], options, dumps(result.get(field.name)))
    return found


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


def _open(written: bytes, options: dict[str, list[bytes]]) -> set[str]:
    """Return the values that a text can still become."""
    return {
        value
        for value, texts in options.items()
        for text in texts
        if text.startswith(written) or written.startswith((text + b",", text + b"}"))
    }


def _probability(
    tokens: Sequence[Token], options: dict[str, list[bytes]], chosen: str
) -> float | str:
    """Follow the tokens until one value is left, and share out each step among the allowed ones."""
    fold = len({value.lower() for value in options}) == len(options)  # "Yes" is a vote for "yes".
    if fold:
        options = {value: [text.lower() for text in texts] for value, texts in options.items()}

    def read(text: bytes) -> bytes:
        return _squeezed(text.lower() if fold else text)

    written, before, reached, settled = b"", set(options), 1.0, 0.0
    for token in tokens:
        left = _open(written + read(token.text), options)
        if chosen not in left:
            break
        others = [(text, math.exp(min(0, p))) for text, p in token.top if text != token.text]
        taken = along = math.exp(min(0, token.logprob))
        ours = rival = undecided = 0.0
        for text, p in others:
            if (leads_to := _open(written + read(text), options)) == left:
                along += p
            elif leads_to == {chosen}:
                ours += p
            elif chosen in leads_to:
                undecided += p
            elif leads_to:
                rival += p
        if left != before and not rival:  # The other values get the most that they can have.
            listed = [p for _, p in token.top]
            each = math.exp(min(0, *listed)) if others else 1.0
            rest = max(0.0, 1 - taken - sum(p for _, p in others))
            rival = min(rest, each * len(before - left))
            if rival + undecided > along + ours:
                return _UNLISTED
        if left != before and token.logprob < _LOWEST:
            return _UNLISTED
        if along:
            settled += reached * ours / (along + ours + rival)
            reached *= along / (along + ours + rival)
        if left == {chosen}:
            return round(settled + reached, 9)
        written, before = written + read(token.text), left
    return _UNMATCHED
