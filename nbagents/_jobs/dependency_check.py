"""Whether what a stored answer rests on is still so. ``_engine/dependencies.py`` records that."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from nbagents._core.errors import warn
from nbagents._core.faults import ToolError
from nbagents._core.unread_files import UNREAD
from nbagents._core.values import file_digest
from nbagents._core.work import Query
from nbagents._engine.dependencies import DENIED, EDITED, FOUND, WRITES, WROTE, differing, query_of
from nbagents._engine.policy_state import state_of
from nbagents._jobs.plan import Plan
from nbagents._tools.findings import Finder
from nbagents._tools.folder import Folder

_HALF_DONE = (
    "Some rows were denied a request that might now be allowed. They keep their answers, since "
    "they also changed files and would do so twice. To run them again, pass reuse=False."
)


def checker(
    plan: Plan,
    stored: Iterable[str | None],
    is_own_job: Callable[[str], bool],
    *,
    attended: bool,
) -> Callable[[str], bool]:
    """Return a function that says if an answer holds, given the JSON text of its ``files``.

    ``stored`` has that text for all of the call's answers, and tells which edits the job made.
    ``is_own_job`` says if a job id has the plan's identity. ``attended``: a person can approve.
    """
    return _Check(plan, stored, is_own_job, attended).holds


class _Check:
    """The workspace and the approval policy as they are now, for one look at stored answers."""

    def __init__(
        self,
        plan: Plan,
        stored: Iterable[str | None],
        is_own_job: Callable[[str], bool],
        attended: bool,
    ) -> None:
        self._plan, self._stored, self._is_own_job = plan, stored, is_own_job
        self._root, self._attended, self._warned = plan.environment.folder, attended, False
        self._finder = Finder(Folder(self._root, plan.environment.profiles.store))
        self._digest = functools.cache(lambda name: file_digest(self._root / name))
        self._findings = functools.lru_cache(256)(self._find)
        self._is_export = functools.cache(self._is_own_export)
        self._still_denied = functools.cache(self._denies)

    def holds(self, text: str) -> bool:
        entries: dict[str, str] = json.loads(text)
        for name in (name for entry in entries.items() for name in self._changed(*entry)):
            if not (WRITES in entries and name in self._edits):
                return False
        denials = [key.removeprefix(DENIED) for key in entries if key.startswith(DENIED)]
        if all(map(self._still_denied, denials)):
            return True
        if entries.get(WRITES) != EDITED:
            return False
        if not self._warned:
            self._warned = True
            warn(_HALF_DONE)
        return True

    def _changed(self, key: str, value: str) -> Iterable[str]:
        """Return the files that are not as an entry says. "" stands for a query that now fails."""
        if not key.startswith("./"):
            return [] if self._digest(key) == value else [key]
        if key.startswith(UNREAD):
            return [""]
        if not key.startswith(FOUND):
            return []
        query = query_of(key)
        if (now := self._findings(query)) is None:
            return [""]
        hidden = self._finder.folder.holds_credentials
        names = (n for n in differing(json.loads(value), now) if not hidden(self._root / n))
        return (name for name in names if name == query.path or not self._is_export(name))

    def _find(self, query: Query) -> dict[str, str] | None:
        try:
            return self._finder.findings(query) if (self._root / query.path).exists() else None
        except (ToolError, OSError):
            return None

    @functools.cached_property
    def _edits(self) -> set[str]:
        """The files that are as some row's edit left them, and the folders that they are in."""
        names = {
            name
            for text in self._stored
            if text and WROTE in text
            for key, value in json.loads(text).items()
            if (name := key.removeprefix(WROTE)) != key and self._digest(name) == value
        }
        return names | {parent.as_posix() for name in names for parent in Path(name).parents}

    def _is_own_export(self, name: str) -> bool:
        from nbagents._files import export

        path, output = self._root / name, self._plan.call.output_csv_path
        if output is not None and path == Path(output).expanduser().resolve():
            return True
        job_id = export.job_of(path)
        return job_id is not None and self._is_own_job(job_id)

    def _denies(self, how: str) -> bool:
        """Say if the request would surely be denied again."""
        routine, by, state = json.loads(how)
        policy = self._plan.environment.approval()
        if callable(policy):
            same = bool(state) and state.items() <= state_of(policy).items()
            return same and (by == "function" or not self._attended)
        if routine and policy != "untrusted":
            return False
        return policy == "never" or not self._attended
