"""What a failure of the user's tool means: a mistake in the call, a passing fault or a breakage."""

from __future__ import annotations

import builtins
import math
import re
import traceback
from collections.abc import Collection

from nbagents._core.faults import ToolBroken, ToolError

# Exceptions go by the names of their classes, so that no library has to be imported for this.
_MISTAKES = re.compile(
    r"^(Value|Type|Lookup|Arithmetic|Assertion|Syntax|Programming|Data|Integrity|Validation)Error$"
    r"|^(IsADirectory|NotADirectory|FileExists)Error$|(?<!Module)NotFound|DoesNotExist|NoResult"
)
_PASSING = re.compile(
    r"Connect|Timeout|Transport|Network|Unavailable|RateLimit|Throttl|ServerError|JSONDecode"
    r"|^(URLError|gaierror|SSLError)$"
)
_SAYS_NO_ACCESS = re.compile(r"api[-_ ]?key|credential|unauthori[sz]ed|authenticat", re.IGNORECASE)
_SAYS_PASSING = re.compile(
    r"^\W*(408|429|5\d\d)\b|(http|status|error)\D{0,8}\b(408|429|5\d\d)\b|service unavailable"
    r"|temporar|timed? ?out|rate.?limit|too many requests|try again later|overloaded|is locked"
    r"|connection (refused|reset|closed|lost|error)|bad gateway|internal server error|outage",
    re.IGNORECASE,
)
_SAYS_MISTAKE = re.compile(
    r"^\W*(400|404|410|422)\b|not found|no such|does not exist|unknown (?!error)|invalid"
    r"|syntax error",
    re.IGNORECASE,
)
_MISTAKEN_STATUSES = (400, 404, 405, 409, 410, 413, 414, 422)
# The MCP package and the Agents SDK keep the cause of a crash to themselves.
_CRASHED = re.compile(r"^Error executing tool \S+$|^An error occurred while running the tool")
_STORED_EXCEPTION = re.compile(r"Error: ([A-Z]\w*[A-Z]\w*|Exception): (.*)", re.DOTALL)
_STORED_BREAKAGE = re.compile(r"^Error: (The MCP server .* failed|\S+ timed out after)", re.M)


def of_exception(error: BaseException) -> ToolError:
    text = f"{type(error).__name__}: {error}"
    if status := _http_status(error):
        if status in _MISTAKEN_STATUSES:
            return ToolError(text)
        return ToolBroken(text, math.inf if status in (408, 429) or status >= 500 else 0)
    *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, KeyError) and raiser.f_globals.get("__name__") == "os":
        return ToolBroken(f"{text} (an environment variable is not set)")
    return _of([kind.__name__ for kind in type(error).__mro__], str(error), text)


def of_report(text: str) -> ToolError:
    """Judge an error that another program's tool has reported in words."""
    if _SAYS_PASSING.search(text):
        return ToolBroken(text, math.inf)
    broken = _CRASHED.search(text) or _SAYS_NO_ACCESS.search(text)
    return ToolBroken(text) if broken else ToolError(text)


def shows_breakage(output: str) -> bool:
    """Judge a failed call from its text alone, as other backends and earlier releases record it."""
    if found := _STORED_EXCEPTION.match(output):
        kinds = getattr(getattr(builtins, found[1], None), "__mro__", ())
        names = [found[1], *(kind.__name__ for kind in kinds)]
        return isinstance(_of(names, found[2], output), ToolBroken)
    reported = of_report(output.removeprefix("Error: "))
    return bool(_STORED_BREAKAGE.search(output)) or isinstance(reported, ToolBroken)


def _of(classes: Collection[str], said: str, text: str) -> ToolError:
    if any(map(_PASSING.search, classes)):
        return ToolBroken(text, math.inf)
    if _SAYS_NO_ACCESS.search(said):
        return ToolBroken(text)
    if any(map(_MISTAKES.search, classes)):
        return ToolError(text)
    if _SAYS_PASSING.search(said):
        return ToolBroken(text, math.inf)
    return ToolError(text) if _SAYS_MISTAKE.search(said) else ToolBroken(text)


def _http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None
