"""Remembering a call and an environment without keeping the user's objects alive.

A tool may hold an index of gigabytes, and a notebook makes a new one each time its cell runs.
"""

from __future__ import annotations

import dataclasses
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from nbagents._core.model import Model
from nbagents._core.work import Backend
from nbagents._jobs import kinds
from nbagents._jobs.call import Call
from nbagents._jobs.environment import ApprovalSetting, Environment
from nbagents._tools.web.toolset import Web, WebTools

_CALL_OBJECTS = ("output_schema", "role", "model", "backend")


class WeakCall:
    """A call that can be had back for as long as the user keeps its tools and model."""

    def __init__(self, call: Call) -> None:
        self._rest = dataclasses.replace(
            call, tools=(), columns=None, output_schema=None, role=None, model=None, backend=None
        )
        self._tools = [_weak(tool) for tool in call.tools]
        given = {name: getattr(call, name) for name in _CALL_OBJECTS}
        self._objects = {name: _weak(v) for name, v in given.items() if v is not None}

    def get(self) -> Call | None:
        tools = [tool() for tool in self._tools]
        objects = {name: found() for name, found in self._objects.items()}
        if any(value is None for value in (*tools, *objects.values())):
            return None
        return dataclasses.replace(self._rest, tools=tools, **objects)


class WeakEnvironment:
    """An environment whose model, cluster and approval function last while the user keeps them."""

    def __init__(self, environment: Environment) -> None:
        policy = environment.approval()
        # Without its function, a job must not ask less than it would have.
        lasting = ApprovalSetting("untrusted" if callable(policy) else policy)
        self._rest = dataclasses.replace(environment, approval=lasting, executor=None, model=None)
        names = ("approval", "executor", "model")
        self._objects = {name: _weak(getattr(environment, name)) for name in names}

    def get(self) -> Environment:
        found = {name: value() for name, value in self._objects.items()}
        return dataclasses.replace(self._rest, **{k: v for k, v in found.items() if v is not None})


def _weak(value: Any) -> Callable[[], Any]:
    """Return a function that gives the value back, or None once it has been collected."""
    if isinstance(value, Web):  # It is mostly written inside the call, where nothing keeps it.
        web = WebTools.of(value)
        search, rest, needed = _weak(web.search), (web.allow, web.max_pages), bool(web.function)
        return lambda: None if (found := search()) is None and needed else Web(found, *rest)
    try:
        reference = weakref.WeakMethod(value) if inspect.ismethod(value) else weakref.ref(value)
    except TypeError:  # Text, or a plain dict: small enough to keep.
        return lambda: value
    if isinstance(value, Model | Backend) and (recipe := value.recipe()):
        return lambda: reference() or kinds.rebuilt(recipe)
    return reference
