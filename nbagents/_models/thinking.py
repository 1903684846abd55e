"""Telling a model's thinking from its answer, where both come in one text."""

from __future__ import annotations

import itertools
import re

_NAMES = "think|thinking|thought|seed:think"
_OPEN = re.compile(rf"<(?:{_NAMES})>|(?-i:\[THINK\])|◁think▷", re.IGNORECASE)
_CLOSE = re.compile(rf"</(?:{_NAMES})>|(?-i:\[/THINK\])|◁/think▷", re.IGNORECASE)
_NAMED_PAIR = re.compile(r" (and|or) ")  # "<think> and </think> are tags"
_SENTENCE_GOES_ON = re.compile(r"[.,;:)]( |\n|$)| [a-z]+ \w")
_MOST_TAGS = 32  # Each tag costs a pass over the text.


def split_thinking(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer. A text with no thinking comes back unchanged.

    A block counts where it starts the text or has lines of its own. One that is never closed leaves
    no answer. A tag in quotes, in code or in the middle of a sentence is part of the answer.
    """
    if not (_OPEN.search(text) or _CLOSE.search(text)):
        return "", text
    thoughts: list[str] = []
    if end := _end_of_unopened(text):
        thoughts, text = [text[: end.start()]], text[end.end() :]
    while len(thoughts) < _MOST_TAGS and (block := _next_block(text)):
        thought, text = block
        thoughts.append(thought)
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return reasoning, text.strip() if thoughts else text


def _next_block(text: str) -> tuple[str, str] | None:
    """Return the first block's thought, and the text without that block."""
    for start in _unquoted(_OPEN, text):
        before, rest = text[: start.start()], text[start.end() :]
        end = next(iter(_unquoted(_CLOSE, rest)), None) or _CLOSE.search(rest)
        thought, after = (rest[: end.start()], rest[end.end() :]) if end else (rest, "")
        if _NAMED_PAIR.fullmatch(thought):
            return None
        if not before.strip():
            return thought, after
        own_lines = before.endswith("\n") and after[:1] in ("", "\r", "\n")
        if end and own_lines and not before.rstrip().endswith(":"):  # A colon leads to an example.
            return thought, before + after.lstrip("\r\n")
    return None


def _end_of_unopened(text: str) -> re.Match[str] | None:
    """Find the end of a block that the chat template opened, as part of the prompt."""
    opened = next((tag.start() for tag in _unquoted(_OPEN, text)), len(text))
    for tag in _unquoted(_CLOSE, text):
        if tag.start() > opened:
            break
        before, after = text[: tag.start()], text[tag.end() :]
        line = before.rpartition("\n")[2]
        if line.strip() and line.endswith(" "):
            ends = line.rstrip()[-1] in ".!?" or after.startswith("\n\n")
        else:
            ends = not before.rstrip().endswith((":", "("))
        if ends and not _SENTENCE_GOES_ON.match(after):
            return tag
    return None


def _unquoted(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    tags = itertools.islice(pattern.finditer(text), _MOST_TAGS)
    return [tag for tag in tags if not _quoted(text[: tag.start()], text[tag.end() :])]


def _quoted(before: str, after: str) -> bool:
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    if before[-1:] + after[:1] in ("''", "“”", "‘’", "«»"):
        return True
    left = re.sub(r"\\.|```", "", before.rpartition("\n")[2])
    right = re.sub(r"\\.|```", "", after.partition("\n")[0])
    return any(left.count(mark) % 2 and right.count(mark) % 2 for mark in '"`')
