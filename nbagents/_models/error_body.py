"""What an error reply says, whichever shape its server gives it."""

from __future__ import annotations

import ast
import contextlib
import html
import json
import re
from dataclasses import dataclass, field

_LONGEST = 20_000  # characters of one text that are read
_MOST_PARTS = 20
_DEEPEST = 12
_MESSAGES = ("message", "msg", "error_description", "title")
_CODES = ("code", "type", "status", "error_code", "error_type", "reason", "param")
# Only these keys are followed. Others, such as failed_generation and input, hold the row's text.
_INNER = (
    *("error", "errors", "detail", "details", "innererror", "inner_error"),
    *("metadata", "raw", "violations"),
)
_ECHO = re.compile(r"""(failed_generation|flagged_input|['"]input)\\*['"]\s*:|input_value=""")
_QUOTED = re.compile(r"""(?<!\w)(['"`])(?:\\.|(?!\1(?!\w))[^\\])*+\1?""", re.DOTALL)
_EMBEDDED = re.compile(r"""(\[\s*)?\{\s*['"]""")
_PAGE = re.compile(r"\s*<(!doctype|html|head|body|h1|\?xml)", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)


@dataclass
class ErrorBody:
    """The parts of an error that the server wrote itself."""

    messages: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    quotas: list[str] = field(default_factory=list)  # Google's names of the limits that were hit
    retry_delay: str | None = None
    flagged: bool = False  # It names the input that moderation flagged.
    page: bool = False  # It is a web page, so from a gateway and not from the API.

    @property
    def said(self) -> str:
        return ": ".join(dict.fromkeys(m.rstrip(". ") for m in self.messages))

    @property
    def wording(self) -> str:
        """The codes and messages in lower case, less quoted phrases, which may be a row's."""
        own = [_QUOTED.sub(_unless_phrase, message) for message in self.messages]
        return " ".join([*self.codes, *own]).lower()


def read(body: object) -> ErrorBody:
    """Read parsed JSON, the error inside it, or text."""
    found = ErrorBody()
    _add(found, body.decode(errors="replace") if isinstance(body, bytes) else body, 0)
    return found


def _add(found: ErrorBody, part: object, depth: int) -> None:
    if depth > _DEEPEST:
        return
    if isinstance(part, str):
        _add_text(found, part, depth)
    elif isinstance(part, list):
        for item in part[:_MOST_PARTS]:
            _add(found, item, depth + 1)
    elif isinstance(part, dict):
        found.codes += [str(part[k])[:100] for k in _CODES if isinstance(part.get(k), str | int)]
        found.flagged |= "flagged_input" in part
        if "quotaId" in part:
            found.quotas.append(str(part["quotaId"]))
        if "retryDelay" in part:
            found.retry_delay = str(part["retryDelay"])
        if isinstance(place := part.get("loc"), list | tuple):
            found.messages.append(".".join(map(str, place)))
        for key in (*_MESSAGES, *_INNER):
            _add(found, part.get(key), depth + 1)
        if isinstance(choices := part.get("choices"), list):  # OpenRouter, inside a 200
            _add(found, [c.get("error") for c in choices if isinstance(c, dict)], depth + 1)


def _add_text(found: ErrorBody, text: str, depth: int) -> None:
    inner = None
    if _PAGE.match(text):
        found.page, text = True, html.unescape(_MARKUP.sub(" ", text[:_LONGEST]))
    elif (start := _EMBEDDED.search(text)) and (inner := _upstream(text, start.start())):
        text = text[: start.start()].removesuffix("b'").rstrip(":- ")
    if text := " ".join(_ECHO.split(text[:_LONGEST], maxsplit=1)[0].split()):
        found.messages.append(text)
    _add(found, inner, depth + 1)


def _upstream(text: str, start: int) -> object:
    """Parse the error that a proxy has pasted into its own message, as JSON or as Python."""
    value = None
    try:
        value = json.JSONDecoder().raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        end = text.rfind("]" if text[start] == "[" else "}", start, start + _LONGEST)
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(text[start : end + 1])
    first = value[0] if isinstance(value, list) and value else value
    return value if isinstance(first, dict) and first.keys() & {*_MESSAGES, *_INNER} else None


def _unless_phrase(quoted: re.Match[str]) -> str:
    before = quoted.string[max(0, quoted.start() - 12) : quoted.start()]
    own = " " not in quoted[0] or re.search(r"""message\\*['"]: ?\\*$""", before)
    return quoted[0] if own else "''"
