"""A digest of a function's loaded code, of the user's code that it names, and of their values."""

from __future__ import annotations

import abc
import contextlib
import datetime as dt
import enum
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import typing
import uuid
from collections import defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import pandas as pd

from nbagents._core.loaded_code import code_digest, is_installed, is_users, variables
from nbagents._core.values import digest
from nbagents._jobs.user_code import data
from nbagents._jobs.user_code.names import Names, names_in
from nbagents._tools.functions import Marked

Route = tuple[str, ...]  # a function, class or module, then a variable and its attributes

_PROCESS = uuid.uuid4().hex
_BY_VALUE = (dt.date, dt.time, dt.timedelta, dt.tzinfo, Decimal, PurePath, uuid.UUID, re.Pattern)
_LOGS = (list, dict, set, deque, *data.SCALARS)
_BARE_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, SimpleNamespace)
_FIND_BY_TEXT = {"globals", "import_module", "__import__"}


@dataclass
class Snapshot:
    """All that one function can reach, at one time."""

    values: dict[Route, bytes] = field(default_factory=dict)
    mutable: set[Route] = field(default_factory=set)
    doubts: dict[Route, str] = field(default_factory=dict)  # such as "db (Connection)"
    added: list[bytes] = field(default_factory=list)  # nbagents' columns, the earliest first
    imports: set[Route] = field(default_factory=set)  # of modules, inside a function
    names: Names = field(default_factory=Names)

    def digests(self) -> list[str]:
        """Digest it as it is, then as it was before each column that nbagents added."""
        held = data.pickled(sorted(self.values.items())).hex()
        counts = range(len(self.added), -1, -1)
        return [digest(held + b"".join(self.added[:count]).hex()) for count in counts]

    def changes(self, later: Snapshot) -> set[Route]:
        """Return the values that differ. What only one of the two reaches is part of those."""
        shared = self.values.keys() & later.values.keys()
        single = {
            route for route in self.values.keys() ^ later.values.keys() if route[:-1] in shared
        }
        return single | {route for route in shared if self.values[route] != later.values[route]}


def snapshot(function: Any) -> Snapshot:
    return _Walk().over(function)


class _Walk:
    """One walk from a function. Each variable and attribute gets a digest of its own."""

    def __init__(self) -> None:
        self._found = Snapshot()
        self._names = self._found.names
        self._waiting: list[tuple[Route, Any, bool]] = []  # True: it counts only if it is named
        self._routes: dict[int, tuple[Route, Any]] = {}  # of what has its own entries
        self._digests: dict[int, tuple[bytes, Any]] = {}
        self._added: list[tuple[Route, str, bytes]] = []

    def over(self, function: Any) -> Snapshot:
        self._hold(("",), {"self": function})
        # Each function that is found names more members, and may read what others only write to.
        while ready := [entry for entry in self._waiting if self._counts(*entry)]:
            self._waiting = [entry for entry in self._waiting if not self._counts(*entry)]
            for route, value, _ in ready:
                self._digest(route, value)
        texts = " ".join(self._names.texts)
        for route, name, column in self._added:
            if name in self._names.read or re.search(rf"\b{re.escape(name)}\b", texts):
                self._found.values[*route, name] = column
            else:
                self._found.added.append(column)
        return self._found

    def _hold(self, owner: Route, values: dict[str, Any], *, if_named: bool = False) -> None:
        self._waiting += [((*owner, name), values[name], if_named) for name in sorted(values)]

    def _counts(self, route: Route, value: Any, if_named: bool) -> bool:
        name, names = route[-1], self._names
        if name in names.read or name in names.texts:
            return True
        if name in names.assigned or name in names.mutated:
            return not isinstance(value, _LOGS)
        return not if_named or not names.read.isdisjoint(("getattr", "vars", "__dict__"))

    def _digest(self, route: Route, value: Any) -> None:
        value = data.without_key(route[-1], value)
        if type(value) not in data.SCALARS and not inspect.isroutine(value):
            self._found.mutable.add(route)
        if id(value) not in self._digests:
            try:
                found = self._pickled(self._opened(route, value), route, {})
            except Exception:  # An object may raise anything when it is pickled.
                self._found.doubts[route] = f"{route[-1]} ({type(value).__name__})"
                found = f"{_PROCESS} {id(value)}".encode()
            self._digests[id(value)] = found, value
        self._found.values[route] = self._digests[id(value)][0]

    def _opened(self, route: Route, value: Any) -> Any:
        """Give the parts of a variable their own digests, so that a change has a name."""
        if isinstance(value, functools.partial):
            self._hold(route, _arguments(value))
            return "partial", self._opened(route, value.func)
        if isinstance(value, MethodType) and is_users(value.__func__):
            self._hold(route, {"self": value.__self__})
            return "method", value.__func__
        if isinstance(value, Marked) and value.options.version is None:
            return self._opened(route, value.function)
        if (attributes := _attributes(value)) is not None:
            self._hold(route, attributes)
            return "object", type(value)
        return value

    def _pickled(self, value: Any, route: Route, seen: dict[int, tuple[int, Any]]) -> bytes:
        def stand_in(part: Any) -> Any:
            if isinstance(part, set | frozenset):  # Its order differs between processes.
                if len(kinds := set(map(type, part))) == 1 and kinds <= {str, int, bytes}:
                    return "set", sorted(part)
                return "set", sorted(self._pickled(item, route, dict(seen)) for item in list(part))
            if (found := data.contents(part)) is not None:
                return found
            if type(part) in (list, tuple) or isinstance(part, _BY_VALUE):
                return None
            if isinstance(part, defaultdict):  # Reading it adds empty entries.
                make = part.default_factory
                empty: Any = make() if make in (int, float, str, list, set, dict) and make else ...
                kept = {k: v for k, v in dict(part).items() if type(v) is not type(empty) or v}
                return make, kept
            if (found := self._code(part)) is not None:
                return found
            if id(part) in seen:
                return "again", seen[id(part)][0]
            seen[id(part)] = len(seen), part
            if isinstance(part, pd.DataFrame):
                return self._frame(part, route)
            if (attributes := _attributes(part)) is not None:
                return type(part), attributes
            return "machinery" if data.is_machinery(part) else None

        return data.pickled(value, stand_in)

    def _frame(self, frame: pd.DataFrame, route: Route) -> Any:
        added = data.added_columns(frame)
        for name in added:
            self._added.append((route, name, self._pickled(frame[name], route, {})))
        own = [(name, data.column(values)) for name, values in frame.items() if name not in added]
        return frame.index, own, *data.own_attrs(frame)

    def _code(self, value: Any) -> Any:
        """Return what stands for a function, class or module. Installed ones go by their names."""
        if isinstance(value, Marked) and value.options.version is not None:
            return "version", value.options.version
        if isinstance(value, enum.Enum):
            return type(value).__name__, value.name, value.value
        if is_users(value):
            return self._route(value)
        if isinstance(value, type | ModuleType):
            return "installed", value.__name__
        if isinstance(value, staticmethod | classmethod | MethodType):
            return "method", value.__func__, getattr(value, "__self__", None)
        if isinstance(value, functools.singledispatchmethod):
            return "wrapped", dict(value.dispatcher.registry)
        if isinstance(value, property | functools.cached_property):
            return "property", value.fget if isinstance(value, property) else value.func
        if inner := inspect.getattr_static(value, "__wrapped__", None):
            if inspect.isfunction(value) and hasattr(value, "registry"):  # of ``singledispatch``
                return "wrapped", inner, dict(value.registry)
            return ("wrapped", inner) if callable(inner) else None
        if isinstance(value, FunctionType):
            held = {n: v for n, owner, v in variables(value, ()) if owner is not None}
            return "installed", value.__name__, held
        return "descriptor" if inspect.ismemberdescriptor(value) else None

    def _route(self, owner: Any) -> Route:
        """Take in a function, class or module of the user's."""
        if id(owner) in self._routes:
            return self._routes[id(owner)][0]
        name = owner.__code__.co_name if isinstance(owner, FunctionType) else owner.__name__
        while (name,) in self._found.values:
            name += "'"
        self._routes[id(owner)] = (route := (name,)), owner
        self._found.values[route] = b""
        members = dict(vars(owner))
        named = {n: v for n, v in members.items() if not n.startswith(("__", "_abc_"))}
        always: dict[str, Any] = {}
        if isinstance(owner, FunctionType):
            self._found.values[route] = code_digest(owner.__code__).encode()
            always = self._variables(owner, route)
        elif isinstance(owner, type):
            # Python calls special methods without their names, and so may a library its hooks.
            hooks = any(not is_users(base) and base not in _BARE_BASES for base in owner.__mro__)
            always = {n: v for n, v in members.items() if (hooks or n not in named) and is_users(v)}
            fields = members.get("__pydantic_fields__", {}).items()
            always["defaults"] = [(n, f.default, f.default_factory) for n, f in fields]
            always["bases"] = owner.__bases__, dict(getattr(owner, "__members__", {}))
            named = {n: v for n, v in named.items() if n not in always}
        self._hold(route, always)
        self._hold(route, named, if_named=True)
        return route

    def _variables(self, function: FunctionType, route: Route) -> dict[str, Any]:
        names, scope = names_in(function.__code__), function.__globals__
        self._names.add(names)
        wanted = set(names.globals)
        if names.read & {"query", "eval", "sql", "execute"}:  # pandas and DuckDB find variables.
            for at, word in re.findall(r"(@?)(\w+)", " ".join(names.texts)):
                if at or isinstance(scope.get(word), pd.DataFrame):
                    wanted.add(word)
        for name in names.read & _FIND_BY_TEXT:
            self._found.doubts[*route, name] = f"what {name}() finds"
        held = {name: value for name, _, value in variables(function, wanted)}
        for module, members in names.imports:
            for name in (module, *(f"{module.removesuffix('.')}.{member}" for member in members)):
                held[f"import {name}"] = _imported(name, scope.get("__package__"))
                self._found.imports.add((*route, f"import {name}"))
        return held


def _imported(name: str, package: str | None) -> list[ModuleType] | None:
    """Return a module of the user's and its packages, imported now if the tool has yet to."""
    with contextlib.suppress(Exception, SystemExit):  # The tool meets the same error.
        parts = importlib.util.resolve_name(name, package).split(".")
        if top := sys.modules.get(parts[0]):
            own = is_users(top)
        else:
            spec = importlib.util.find_spec(parts[0])
            places = [spec.origin] if spec and spec.has_location else []
            places += (spec and spec.submodule_search_locations) or []
            own = any(place and not is_installed(place) for place in places)
        if own:
            return [importlib.import_module(".".join(parts[: n + 1])) for n in range(len(parts))]
    return None


def _attributes(value: Any) -> dict[str, Any] | None:
    """Return the attributes of a user's object, or None if they may not be all that it holds."""
    kind = type(value)
    if isinstance(value, type) or not (kind is SimpleNamespace or is_users(kind)):
        return None
    if not all(is_users(b) or b in _BARE_BASES or b.__name__ == "BaseModel" for b in kind.__mro__):
        return None
    found = dict(getattr(value, "__dict__", {}))
    for name, member in (entry for base in kind.__mro__ for entry in vars(base).items()):
        if isinstance(member, functools.cached_property):
            found.pop(name, None)
        elif inspect.ismemberdescriptor(member) and name != "__dict__":
            with contextlib.suppress(AttributeError):
                found[name] = member.__get__(value)
    return found


def _arguments(partial: functools.partial[Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(partial.func).bind_partial(*partial.args).arguments
    except (TypeError, ValueError):
        bound = {"arguments": partial.args}
    return {**bound, **partial.keywords}
