"""What a failure of the user's tool means: a mistake in the call, a passing fault or a breakage."""

from __future__ import annotations

import builtins
import dis
import math
import re
from collections.abc import Collection

from nbagents._core.faults import ToolBroken, ToolError
from nbagents._core.values import Json, dumps

# Exceptions go by the names of their classes, so that no library has to be imported for this.
_MISTAKES = re.compile(
    r"^(Value|Type|Lookup|Arithmetic|Assertion|Syntax|Programming|Data|Integrity|Validation)Error$"
    r"|^(IsADirectory|NotADirectory|FileExists)Error$|(?<!Module)NotFound|DoesNotExist|NoResult"
)
_PASSING = re.compile(
    r"Connect|Timeout|Transport|Network|Unavailable|RateLimit|Throttl|ServerError|JSONDecode"
    r"|^(URLError|gaierror|SSLError)$"
)
_SAYS_NO_ACCESS = re.compile(
    r"api[-_ ]?key|credential|unauthori[sz]ed|authenticat|quota|invalid (access )?token"
    r"|(session|token) (has )?expired",
    re.IGNORECASE,
)
_SAYS_PASSING = re.compile(
    r"(http|status|error)\D{0,8}\b(408|429|5\d\d)\b|service unavailable|temporarily|timed out"
    r"|rate.?limit|too many requests|try again later|overloaded|database is locked|bad gateway"
    r"|connection (refused|reset|closed|lost|error)|internal server error|outage|fetch failed"
    r"|network error|socket hang up|\bE(CONN\w+|NOTFOUND|TIMEDOUT|AI_AGAIN|HOSTUNREACH)\b",
    re.IGNORECASE,
)
_MAY_SAY_PASSING = re.compile(r"(^|: )\W*(408|429|5\d\d)\b|timeout|unreachable|is down", re.I)
_SAYS_MISTAKE = re.compile(
    r"^\W*(400|404|410|422)\b|not found|no such|does not exist|unknown (?!error)|invalid"
    r"|syntax error",
    re.IGNORECASE,
)
_MISTAKEN_STATUSES = (400, 404, 405, 409, 410, 413, 414, 422)
_MISSING_TABLE = re.compile(r"(?:no such table:|table with name|relation) \W?([\w.]+)", re.I)
# The MCP package and the Agents SDK keep the cause of a crash to themselves.
_CRASHED = re.compile(r"^Error executing tool \S+$|^An error occurred while running the tool")
_STORED_EXCEPTION = re.compile(r"Error: ([A-Z]\w*[A-Z]\w*|Exception): (.*)", re.DOTALL)
_STORED_BREAKAGE = re.compile(
    r"^Error: (The MCP server .* failed|\S+ timed out after|KeyError: '[A-Z]+_[A-Z_]+'$)", re.M
)


def of_exception(error: BaseException, arguments: Json) -> ToolError:
    text = f"{type(error).__name__}: {error}"
    if status := _http_status(error):
        if status in _MISTAKEN_STATUSES:
            return ToolError(text)
        return ToolBroken(text, math.inf if status in (408, 429) or status >= 500 else 0)
    if (cause := error.__cause__) and cause is not error and not isinstance(error, LookupError):
        behind = of_exception(cause, arguments)
        if isinstance(behind, ToolBroken) and behind.retries:
            return ToolBroken(text, behind.retries)
    if _is_the_tools_own(error, arguments):
        return ToolBroken(text)
    return _of([kind.__name__ for kind in type(error).__mro__], str(error), text)


def of_report(text: str) -> ToolError:
    """Judge an error that another program's tool has reported in words."""
    if _SAYS_PASSING.search(text) or (
        _MAY_SAY_PASSING.search(text) and not _SAYS_MISTAKE.search(text)
    ):
        return ToolBroken(text, math.inf)
    broken = _CRASHED.search(text) or _SAYS_NO_ACCESS.search(text)
    return ToolBroken(text) if broken else ToolError(text)


def shows_breakage(output: str) -> bool:
    """Judge a failed call from its text alone, as other backends and earlier releases record it."""
    if _STORED_BREAKAGE.search(output):
        return True
    if found := _STORED_EXCEPTION.match(output):
        kinds = getattr(getattr(builtins, found[1], None), "__mro__", ())
        names = [found[1], *(kind.__name__ for kind in kinds)]
        return isinstance(_of(names, found[2], output), ToolBroken)
    return isinstance(of_report(output.removeprefix("Error: ")), ToolBroken)


def _of(classes: Collection[str], said: str, text: str) -> ToolError:
    if any(map(_PASSING.search, classes)):
        return ToolBroken(text, math.inf)
    if "LookupError" in classes:  # Its text is a key, which may be any words.
        return ToolError(text)
    if _SAYS_PASSING.search(said):
        return ToolBroken(text, math.inf)
    if _SAYS_NO_ACCESS.search(said):
        return ToolBroken(text)
    if any(map(_MISTAKES.search, classes)) or _SAYS_MISTAKE.search(said):
        return ToolError(text)
    return ToolBroken(text, math.inf if _MAY_SAY_PASSING.search(said) else 0)


def _is_the_tools_own(error: BaseException, arguments: Json) -> bool:
    """Say if an error of a kind that suggests a mistake is about something that no call gave."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last and isinstance(error, KeyError):
        return last.tb_frame.f_globals.get("__name__") == "os"  # an environment variable
    if last and isinstance(error, TypeError):  # The arguments' types are checked before the call.
        return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"
    table = _MISSING_TABLE.search(str(error))
    if not (missing := getattr(error, "filename", None) or (table and table[1])):
        return False
    given = set(_words(dumps([*arguments.values()])))
    return given.isdisjoint(_words(str(missing)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None
