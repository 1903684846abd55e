"""Finding a quotation in a text, whatever its line breaks and the curl of its quotation marks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—‐", "''\"\"---")
_SOFT = "\xad"  # a hyphen that may only be there because a line ended
_BROKEN = re.compile(rf"(?<=\w)(?:-[ \t\r]*[\n\f]|{_SOFT})\s*(?=\w)")
_UNSPACED = "[\u0e00-\u0e7f\u3001-\u30ff\u3400-\u9fff]"  # Thai, Japanese and Chinese
_WRAPPED = re.compile(f"(?<={_UNSPACED}) | (?={_UNSPACED})")
_AROUND = 16  # characters, which show if a quotation has cut a number short


def comparable(text: str) -> str:
    text = _BROKEN.sub(_SOFT, unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION))
    return _WRAPPED.sub("", " ".join(text.split()))


def occurrences(wanted: str, source: str) -> Iterator[str]:
    """Yield each occurrence with a little of what is around it. Both texts are ``comparable``.

    A word that is broken over two lines may be quoted with its hyphen or without.
    """
    pattern = re.escape(wanted)
    if wanted not in source:
        if _SOFT not in source and _SOFT not in wanted:
            return
        pattern = "".join(
            f"(?:- ?|{_SOFT})" if piece[0] in f"-{_SOFT}" else _whole_or_broken(piece)
            for piece in re.findall(r"- ?|[^\W\d]+|.", wanted)
        )
    for found in re.finditer(pattern, source):
        before = source[max(0, found.start() - _AROUND) : found.start()]
        yield before + wanted + source[found.end() : found.end() + _AROUND]


def _whole_or_broken(word: str) -> str:
    return f"{_SOFT}?".join(map(re.escape, word))
