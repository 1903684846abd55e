"""The state of some functions: the logs, counters and caches that they change themselves."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from nbagents._core import loaded_code
from nbagents._core.loaded_code import is_users
from nbagents._jobs.migrations.format_2_code.effects import ANY, MUTATORS, Route, effects_of

MISSING: Any = object()
CONTAINERS = (list, dict, set, deque, bytearray)


def variables(function: FunctionType) -> Iterator[tuple[str, Any, Any]]:
    return loaded_code.variables(function, effects_of(function.__code__).globals)


def member(owner: Any, name: Any) -> Any:
    """Return an attribute or item, without running a property or adding to a defaultdict."""
    if isinstance(owner, dict) and name in owner:
        return owner[name]
    if not isinstance(name, str):
        return MISSING
    found = inspect.getattr_static(owner, name, MISSING)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, owner if isinstance(owner, type) else type(owner))
    if inspect.ismemberdescriptor(found) and not isinstance(owner, type):
        return getattr(owner, name, MISSING)
    inherited = found is inspect.getattr_static(type(owner), name, None)
    return MethodType(found, owner) if inherited and callable(found) else found


def wrapped(value: Any) -> Any:
    """Return the function that a decorator says it stands for."""
    return inspect.getattr_static(value, "__wrapped__", MISSING)


class State:
    """The objects and variables that some functions, or those that they call, write to."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._places: dict[tuple[int, Any], Any] = {}
        self._visited: dict[tuple[Any, ...], Any] = {}
        self.unknown: set[int] = set()  # the containers that code without source may write to

    def __len__(self) -> int:
        return len(self._objects) + len(self._places) + len(self.unknown)

    def has(self, value: Any) -> bool:
        return id(value) in self._objects

    def has_place(self, owner: Any, name: Any) -> bool:
        return _place(owner, name) in self._places

    def add(self, callee: Any, given: dict[int | str, Any] | None = None) -> None:
        """Note what a call writes to. ``given`` has the arguments that are known."""
        given = given or {}
        if isinstance(callee, functools.partial):
            self.add(callee.func, callee.keywords | _after(callee.args, given))
        elif isinstance(callee, MethodType):
            self.add(callee.__func__, _after([callee.__self__], given))
        elif isinstance(callee, BuiltinMethodType):
            if callee.__name__ in MUTATORS:
                self._mutate(callee.__self__)
        elif callable(callee) and not isinstance(callee, type):
            call = (id(callee), *((key, id(value)) for key, value in given.items()))
            if call not in self._visited:
                self._visited[call] = callee, given
                if isinstance(callee, FunctionType):
                    self._read(callee, given)
                elif is_users(type(callee)):
                    self.add(member(callee, "__call__"), given)
                self.add(wrapped(callee), given)

    def _read(self, function: FunctionType, given: dict[int | str, Any]) -> None:
        code = function.__code__
        if not is_users(function) or code.co_name in ("__init__", "__post_init__"):
            return
        held = list(variables(function))
        owners = {name: owner for name, owner, _ in held}
        scope = {name: value for name, _, value in held}
        names = dict[int | str, str](enumerate(code.co_varnames[: code.co_argcount]))
        scope |= {names.get(key, str(key)): v for key, v in given.items() if v is not MISSING}
        effects = effects_of(code)
        for route in effects.assigned:
            if len(route) == 1:
                self._assign(owners.get(route[0]) or function.__globals__, route[0])
                continue
            owner, whole = _follow(scope, route[:-1])
            if whole and route[-1] is not ANY and not isinstance(owner, list):
                self._assign(owner, route[-1])
            if (whole and route[-1] is ANY) or isinstance(owner, list) or not whole:
                self._mutate(owner, any_type=whole or route[-2] in ("loc", "at", "iloc", "iat"))
        for route in effects.mutated:
            self._mutate(_follow(scope, route)[0])
        for route, arguments in effects.calls:
            known = {key: _value(scope, argument) for key, argument in arguments.items()}
            self.add(_value(scope, route), known)
        if effects.mutates_unknown:
            inner = [member(value, name) for value in scope.values() for name in effects.names]
            self.unknown |= {id(v) for v in (*scope.values(), *inner) if isinstance(v, CONTAINERS)}

    def _assign(self, owner: Any, name: Any) -> None:
        if owner is not MISSING:
            self._places[_place(owner, name)] = owner

    def _mutate(self, value: Any, any_type: bool = False) -> None:
        if isinstance(value, CONTAINERS) or (any_type and value is not MISSING):
            self._objects[id(value)] = value


def _place(owner: Any, name: Any) -> tuple[int, Any]:
    owner = vars(owner) if isinstance(owner, ModuleType) else owner
    return id(owner), None if isinstance(owner, CellType) else name


def _after(first: Any, given: dict[int | str, Any]) -> dict[int | str, Any]:
    moved = {key + len(first) if isinstance(key, int) else key: v for key, v in given.items()}
    return dict[int | str, Any](enumerate(first)) | moved


def _follow(scope: dict[str, Any], route: Route) -> tuple[Any, bool]:
    """Return the last object on a route that can be told, and whether that is its end."""
    value = scope.get(route[0], MISSING) if route else MISSING
    for step in route[1:]:
        inner = MISSING if value is MISSING else member(value, step)
        if inner is MISSING or isinstance(inner, property):
            return value, False
        value = inner
    return value, True


def _value(scope: dict[str, Any], route: Route) -> Any:
    value, whole = _follow(scope, route)
    return value if whole else MISSING
