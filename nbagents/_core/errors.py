"""The errors and the warning that users see."""

from __future__ import annotations

import difflib
import inspect
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class AgentsError(Exception):
    """Base of every error that nbagents raises. The message says what to do next.

    Examples
    --------
    >>> try:
    ...     df.agents.map("Summarise {txet}")
    ... except nbagents.AgentsError as error:
    ...     print(error)
    """


class JobError(AgentsError):
    """The error of a job that stopped, or that left rows without the answer that a call needs.

    ``job`` holds what was finished. After a ``filter``, ``result`` has the rows that it kept among
    those that were answered. Otherwise it is None.

    Examples
    --------
    >>> try:
    ...     out = df.agents.map("Summarise {text}")
    ... except nbagents.JobError as error:
    ...     out = error.job.to_frame()
    """

    def __init__(self, message: str, job: Any = None, result: Any = None) -> None:
        super().__init__(message)
        self.job, self.result = job, result


class StillRunning(AgentsError, TimeoutError):
    """The error of a wait that ended before the job did."""


class Unanswered(AgentsError):
    """The error of ``reuse="only"``. ``missing`` counts the rows that have no stored answer."""

    def __init__(self, message: str, missing: int = 0) -> None:
        super().__init__(message)
        self.missing = missing


class Damaged(AgentsError):
    """The error for a job file that cannot be read."""


class Locked(AgentsError):
    """The error for a job file that another process or connection has open."""


class Running(Locked):
    """The error for a job that another process is working on."""


class AgentsWarning(UserWarning):
    """The category of every warning that nbagents gives.

    Examples
    --------
    >>> warnings.simplefilter("error", nbagents.AgentsWarning)  # a failed row now raises
    """


def warn(message: str) -> None:
    """Warn from the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("nbagents."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AgentsWarning, stacklevel=level)


def tell(message: str) -> None:
    """Show one line on what a call does, where nothing is wrong."""
    print(f"nbagents: {message}", file=sys.stderr, flush=True)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the nearest known name, or else the first few."""
    names = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    listed = ", ".join(map(repr, list(names.values())[:20])) or "nothing"
    return f"Choose from {listed}{', …' if len(names) > 20 else '.'}"


def missing_extra(extra: str, purpose: str) -> AgentsError:
    """Return the error for an optional dependency that is not installed."""
    return AgentsError(
        f"{purpose} needs the {extra!r} extra. In your clone of nbagents, run: "
        f'pip install ".[{extra}]". Install by path or git URL: the package called '
        "nbagents on PyPI is another project."
    )
