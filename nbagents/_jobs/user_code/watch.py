"""Telling what a run changes in its tools' values, such as a cache, from what the user edits."""

from __future__ import annotations

import inspect
import sys
import threading
import weakref
from collections.abc import Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from nbagents._jobs.user_code.names import Names
from nbagents._jobs.user_code.snapshot import Route, Snapshot, snapshot
from nbagents._tools.functions import Marked
from nbagents._tools.signatures import core_of

if TYPE_CHECKING:
    from nbagents._store.store import Store

_running: weakref.WeakSet[Watch] = weakref.WeakSet()
_lock = threading.Lock()


class Watch:
    """The user's functions in one call, by names such as "the tool lookup".

    A function keeps its digest through the changes that its own runs make: the store has a fact
    from each later state to the first. While the user can edit, a change counts as the function's
    own only if its code writes to that name, so an edit of that same value goes unnoticed.
    """

    def __init__(self, functions: Mapping[str, Any], store: Store) -> None:
        self._functions, self._store = functions, store
        self._latest = {label: snapshot(function) for label, function in functions.items()}
        self._own: set[Route] = set()  # the values that a run has changed
        self._caller: FrameType | None = None
        self._has_run = False
        self._known = {label: self._recognise(label) for label in functions}
        self.digests: dict[str, str] = {label: k["digest"] for label, k in self._known.items()}
        self.doubts = [f"{n} of {label}" for label, k in self._known.items() for n in k["doubts"]]

    def start(self) -> list[str]:
        """Begin a run, and name the values that were edited since the last."""
        edits = self._compare(waited=False) if self._has_run else []
        for known in self._known.values():
            if not (known["doubts"] or self._store.fact(self._fact(known["digest"]))):
                self._store.keep_fact(self._fact(known["digest"]), known)
        self._has_run, self._caller = True, _call_of_nbagents(inspect.currentframe())
        with _lock:
            _running.add(self)
        return edits

    def end(self) -> list[str]:
        """End a run, and name the values that someone else changed meanwhile."""
        caller, self._caller = self._caller, None
        main = sys._current_frames().get(threading.main_thread().ident or 0)  # noqa: SLF001
        edits = self._compare(waited=caller is not None and caller is _call_of_nbagents(main))
        with _lock:
            _running.discard(self)
        return edits

    def changed_since(self, label: str, earlier: str) -> list[str]:
        """Name the values that differ from when a function had another digest."""
        then = (self._store.fact(self._fact(earlier)) or {}).get("values", {})
        now = self._known[label].get("values", {})
        return sorted(name for name in now.keys() & then.keys() if now[name] != then[name])

    def _fact(self, state: str, *, together: bool = False) -> str:
        """A value that another tool changes is only unchanged in a call with that tool."""
        return " ".join(["code", state, *sorted(self._functions if together else ())])

    def _recognise(self, label: str) -> dict[str, Any]:
        now = self._latest[label]
        for state in (states := now.digests()):
            for together in False, True:
                if known := self._store.fact(self._fact(state, together=together)):
                    return dict(known)
        with _lock:
            others = [other for other in _running if label in other.digests]
        for other in others:  # A job that is still running has yet to keep its fact.
            if known := other.known_as(label, now):
                return known
        core = core_of(self._functions[label])
        versioned = isinstance(core, Marked) and core.options.version is not None
        doubts = [] if versioned else sorted({*now.doubts.values()})
        values = {route[-1]: found[:4].hex() for route, found in now.values.items() if route[1:]}
        return {"digest": states[0], "doubts": doubts, "values": values}

    def known_as(self, label: str, now: Snapshot) -> dict[str, Any] | None:
        changes, names = self._latest[label].changes(now), self._names()
        own = all(route in self._own or _is_written(route, names) for route in changes)
        own &= self._latest[label].added == now.added[: len(self._latest[label].added)]
        return self._known[label] if own else None

    def _names(self) -> Names:
        names = Names()
        for found in self._latest.values():
            names.add(found.names)
        return names

    def _compare(self, *, waited: bool) -> list[str]:
        """``waited`` says that the caller has run no code of its own, so it edited nothing."""
        edits, names = [], self._names()
        for label, before in list(self._latest.items()):
            now = snapshot(self._functions[label])
            changes = before.changes(now)
            self._own |= {route for route in changes if _is_written(route, names)}
            self._own |= changes & before.mutable if waited else set()
            if edited := changes - self._own:
                edits += sorted({f"{route[-1]} of {label}" for route in edited})
            elif changes:
                alone = len(self._latest) == 1 or all(_is_written(r, before.names) for r in changes)
                # Columns that were added meanwhile are left to the next look-up.
                state = now.digests()[max(0, len(now.added) - len(before.added))]
                if not now.doubts:  # Such a state holds an address, which another value may get.
                    self._store.keep_fact(self._fact(state, together=not alone), self._known[label])
                self._latest[label] = now
        return edits


def _is_written(route: Route, names: Names) -> bool:
    return route[-1] in names.mutated or not names.assigned.isdisjoint(route[1:])


def _call_of_nbagents(frame: FrameType | None) -> FrameType | None:
    """Return the outermost frame of nbagents on a stack."""
    found = None
    while frame:
        if frame.f_globals.get("__name__", "").startswith("nbagents."):
            found = frame
        frame = frame.f_back
    return found
