"""Digests of functions, with the helpers that they name and the values that they hold."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sized
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from nbagents._core import loaded_code as loaded
from nbagents._core.values import digest
from nbagents._jobs.migrations.format_2_code import comparable
from nbagents._jobs.migrations.format_2_code.effects import effects_of
from nbagents._jobs.migrations.format_2_code.state import MISSING, State, member, variables, wrapped
from nbagents._jobs.user_code import data

# Methods that run without being named.
_IMPLICIT = frozenset(
    f"__{name}__"
    for name in (
        *("call", "init", "post_init", "getitem", "getattr", "contains", "iter", "len", "str"),
        *("enter", "exit", "aenter", "aexit"),
    )
)
_DEEPEST = 100


def digests(functions: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Return a digest of each function, and the names of the values that it leaves out."""
    state = State()
    walks = {label: _Walk(state) for label in functions}
    for function in functions.values():
        state.add(function)
    before = None
    # A walk finds more code, which names more methods and writes to more state.
    while before != (now := (len(state), [len(walk.names) for walk in walks.values()])):
        before = now
        found = {label: walk.digest(functions[label]) for label, walk in walks.items()}
    return found, {label: walk.left_out for label, walk in walks.items()}


class _TooLarge(Exception):
    """A held value with more parts than can be compared on every call."""


class _Walk:
    """A walk from one function over all of the user's code and values that it can reach."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.names = set(_IMPLICIT)  # A method or a module's member counts if some code names it.

    def digest(self, function: Any) -> str:
        self._seen: dict[int, tuple[int, Any]] = {}
        self._open: set[int] = set()
        self._room = comparable.MOST_VALUES
        self.left_out: set[str] = set()
        self._root = function
        while isinstance(self._root, functools.partial | MethodType):
            self._root = getattr(self._root, "__func__", None) or self._root.func  # type: ignore[union-attr]
        return digest(ascii(self._describe(function, "self")))

    def _held(self, held: Iterable[tuple[str, Any, Any]]) -> list[Any]:
        """Describe variables or attributes, given with their names and owners."""
        found, outer = [], self._room
        for name, owner, value in sorted(held, key=lambda entry: entry[0]):
            if self._counts(owner, name, value, name):
                self._room = comparable.MOST_VALUES
                try:
                    found.append([name, digest(ascii(self._describe(value, name)))])
                except _TooLarge:
                    self.left_out.add(name)
                outer -= 1
        self._room = outer
        return found

    def _counts(self, owner: Any, name: Any, value: Any, variable: str) -> bool:
        if comparable.is_key(name, value) and data.without_key(name, value):
            self.left_out.add(variable)  # a setting that was taken for a key
        ours = isinstance(name, str) and name.startswith("@")  # pytest's, in an assert
        return not (ours or self._state.has_place(owner, name) or comparable.is_key(name, value))

    def _describe(self, value: Any, name: str) -> Any:
        self._room -= 1
        if self._room < 0 or len(self._open) > _DEEPEST:
            raise _TooLarge
        if self._state.has(value):
            if not isinstance(value, Sized) or len(value):
                self.left_out.add(name)
            return "state"
        if id(value) in self._state.unknown:
            return self._leave_out(value, name)
        if (text := comparable.text_of(value)) is not None:
            return text
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        try:
            return self._composite(value, name)
        finally:
            self._open.remove(id(value))

    def _composite(self, value: Any, name: str) -> Any:
        if isinstance(value, dict | MappingProxyType):
            return self._mapping(value, name)
        if isinstance(value, list | tuple | deque):
            return ["list", [self._describe(item, name) for item in value]]
        if isinstance(value, set | frozenset):
            return ["set", sorted(ascii(self._describe(item, name)) for item in value)]
        if isinstance(value, functools.partial):
            self._state.add(value)
            given = [*_positional(value), *value.keywords.items()]
            return [self._describe(value.func, name), self._held((k, None, v) for k, v in given)]
        if isinstance(value, MethodType):
            self._state.add(value)
            return [self._describe(value.__func__, name), self._describe(value.__self__, name)]
        if isinstance(value, staticmethod | classmethod):
            return self._describe(value.__func__, name)
        if isinstance(value, property | functools.cached_property):
            return self._describe(_getter(value), name)
        if (contents := comparable.contents_of(value)) is not None:
            self._room += comparable.MOST_VALUES  # for its labels
            return self._describe(contents, name)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._object(value, name)

    def _mapping(self, value: Mapping[Any, Any], name: str) -> Any:
        entries = [(k, v) for k, v in list(value.items()) if self._counts(value, k, v, name)]
        if any(self._state.has_place(value, key) and value[key] for key in list(value)):
            self.left_out.add(name)
        if isinstance(value, defaultdict) and value.default_factory:  # Reading it adds entries.
            if value.default_factory not in (int, float, str, list, set, dict):
                return self._leave_out(value, name)
            empty: Any = value.default_factory()
            entries = [(k, v) for k, v in entries if type(v) is not type(empty) or v]
        pairs = [ascii([self._describe(k, name), self._describe(v, name)]) for k, v in entries]
        # A dict that was filled from a set has another order in every process.
        return ["dict", pairs if isinstance(value, OrderedDict) else sorted(pairs)]

    def _object(self, value: Any, name: str) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._members(value) if loaded.is_users(value) else value.__name__
        if isinstance(value, type):
            own = [self._members(kind) for kind in value.__mro__ if loaded.is_users(kind)]
            return [value.__name__, own]
        if loaded.is_users(type(value)) or isinstance(value, SimpleNamespace):
            return self._instance(value)
        if (inner := wrapped(value)) is not MISSING:
            return self._describe(inner, name)
        if inspect.isroutine(value) or type(value).__name__ == "ufunc":
            owner = getattr(value, "__self__", None)
            bound = not isinstance(owner, ModuleType) and self._describe(owner, name)
            return [getattr(value, "__name__", ""), bound]
        if comparable.is_machinery(value) or inspect.isdatadescriptor(value):
            return "state"
        return self._leave_out(value, name)

    def _function(self, function: FunctionType) -> Any:
        if not loaded.is_users(function):
            # A library's decorator holds the user's function. Its own code changes with upgrades.
            cells = [(n, o, v) for n, o, v in variables(function) if o is not function.__globals__]
            inner = [(n, o, v) for n, o, v in cells if loaded.is_users(v)]
            if (original := wrapped(function)) is not MISSING:
                self._root = original if function is self._root else self._root
                return self._describe(original, function.__name__)
            if function is not self._root:
                return [function.__name__, self._held(inner)]
            return [loaded.code_digest(function.__code__), self._held(cells)]
        self._state.add(function)
        self.names |= effects_of(function.__code__).names
        held = self._held(variables(function))
        return [loaded.code_digest(function.__code__), held, self._members(function)]

    def _members(self, owner: Any) -> Any:
        members = [(name, vars(owner)[name]) for name in self.names & vars(owner).keys()]
        return self._held((name, owner, value) for name, value in members if _written(name, value))

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        names = set(getattr(value, "__dict__", ()))
        for base in filter(loaded.is_users, kind.__mro__):
            for name, found in vars(base).items():
                if inspect.ismemberdescriptor(found):
                    names.add(name)
                elif name in self.names:
                    self._state.add(_getter(found), {0: value})
        held = [
            (name, value, found)
            for name in names
            if not isinstance(inspect.getattr_static(kind, name, None), functools.cached_property)
            if (found := member(value, name)) is not MISSING
            if name == "__wrapped__" or not name.startswith("__")
        ]
        private = (
            getattr(value, "__pydantic_private__", None) if hasattr(kind, "model_dump") else {}
        )
        held += [(name, value, found) for name, found in (private or {}).items()]
        return [self._describe(kind, kind.__name__), self._held(held)]

    def _leave_out(self, value: Any, name: str) -> str:
        self.left_out.add(name)
        return "uncompared"


def _getter(value: Any) -> Any:
    if isinstance(value, functools.cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod):
        return None
    return value.fget if isinstance(value, property) else value


def _written(name: str, value: Any) -> bool:
    """Leave out what Python and libraries put into a class, which differs between versions."""
    if not name.startswith("__"):
        return name not in ("model_config", "model_fields")
    code = getattr(value, "__code__", None)
    generated = name == "__init__" and code and code.co_qualname.startswith("__create_fn__")
    return name in _IMPLICIT and not generated


def _positional(partial: functools.partial[Any]) -> list[tuple[str, Any]]:
    """Name a partial's positional arguments, so that a key among them is known as one."""
    try:
        parameters = inspect.signature(partial.func).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    names += [f"argument {n + 1}" for n in range(len(names), len(partial.args))]
    return list(zip(names, partial.args, strict=False))
