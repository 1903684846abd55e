"""What a function names, calls and writes to, read from its code."""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from nbagents._core import loaded_code as loaded

# A variable, then attributes and keys, as in ("self", "cache", ANY).
Route = tuple[Any, ...]
ANY = ...  # a key that only a run can tell

MUTATORS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem"}
    | {"add", "update", "setdefault", "remove", "discard", "clear", "sort", "reverse", "rotate"}
    | {"move_to_end", "subtract", "difference_update", "intersection_update", "__setitem__"}
)
_MUTATE_ARGUMENT = {"heappush", "heappop", "heappushpop", "heapreplace", "insort", "shuffle"}
_SET_ATTRIBUTE = {"setattr", "__setattr__"}
_LOOK_INSIDE = {"get", "setdefault", "values", "items"}


@dataclass
class Effects:
    """What one function's code does to things outside it."""

    globals: set[str]
    names: set[str]  # all globals and attributes
    assigned: list[Route] = field(default_factory=list)
    mutated: list[Route] = field(default_factory=list)
    calls: list[tuple[Route, dict[int | str, Route]]] = field(default_factory=list)
    mutates_unknown: bool = False  # It has no source, and changes some container or attribute.


def effects_of(code: CodeType) -> Effects:
    return _effects(code, loaded.definition(code))


@functools.lru_cache(maxsize=1024)
def _effects(code: CodeType, node: loaded.Definition | None) -> Effects:
    steps = list(loaded.instructions(code))
    found = Effects(
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        {step.argval for step in steps if step.opcode in dis.hasname},
    )
    if found.names & {"query", "eval"}:  # pandas finds a variable by "@name" in the text.
        texts = [step.argval for step in steps if isinstance(step.argval, str)]
        found.globals.update(re.findall(r"@(\w+)", " ".join(texts)))
    for step in steps:
        shared = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        if shared or step.opname == "STORE_GLOBAL":
            found.assigned.append((step.argval,))
    if node is not None:
        _Reader(node).read(found)
        return found
    for before, step in itertools.pairwise(steps):
        if step.opname == "STORE_ATTR":
            found.assigned.append((before.argval, step.argval))
            found.assigned += [(name, step.argval) for name in code.co_varnames[:1]]
        found.mutates_unknown |= step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")
    found.mutates_unknown |= not found.names.isdisjoint(MUTATORS | _SET_ATTRIBUTE)
    return found


def leaves_alone(code: CodeType, name: str) -> bool:
    """Say if code writes to no part of one of its arguments."""
    found = effects_of(code)
    written = [route[0] for route in (*found.assigned, *found.mutated)]
    return name not in written and not found.mutates_unknown


def returns_only(code: CodeType, name: str) -> bool:
    """Say if code always returns one of its arguments, as it came."""
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opname.startswith("STORE_") and name in _variables(step):
            return False
        if step.opname.startswith("RETURN_"):
            loads = "LOAD_FAST" in before.opname or before.opname == "LOAD_DEREF"
            direct = step.opname == "RETURN_VALUE" and not step.is_jump_target
            if not (direct and loads and _variables(before)[-1] == name):
                return False
    return True


def _variables(step: dis.Instruction) -> tuple[Any, ...]:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


class _Reader:
    """A reader of one syntax tree, which sees through a local name that is bound once."""

    def __init__(self, function: loaded.Definition) -> None:
        body = function.body if isinstance(function.body, list) else [function.body]
        self._nodes = [node for statement in body for node in ast.walk(statement)]
        grown = {node.target for node in self._nodes if isinstance(node, ast.AugAssign)}
        self._bindings = Counter(
            node.id
            for node in self._nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in grown
        )
        self._aliases: dict[str, Route] = {}
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                self._alias(node.targets[0], self._route(node.value))
            elif isinstance(node, ast.For | ast.comprehension):
                self._alias(node.target, (route := self._route(node.iter)) and (*route, ANY))

    def _alias(self, target: ast.AST, route: Route) -> None:
        if isinstance(target, ast.Name) and self._bindings[target.id] == 1:
            self._aliases[target.id] = route

    def _route(self, node: ast.AST) -> Route:
        match node:
            case ast.Name(id=name):
                return self._aliases.get(name, () if self._bindings[name] else (name,))
            case ast.Attribute(value=owner, attr=key):
                return (route := self._route(owner)) and (*route, key)
            case ast.Subscript(value=owner, slice=index):
                step = index.value if isinstance(index, ast.Constant) else ANY
                copy = isinstance(index, ast.Slice) and isinstance(node.ctx, ast.Load)
                return () if copy else (route := self._route(owner)) and (*route, step)
            case ast.Call(func=ast.Attribute(value=owner, attr=key)) if key in _LOOK_INSIDE:
                return (route := self._route(owner)) and (*route, ANY)
        return ()

    def read(self, found: Effects) -> None:
        for node in self._nodes:
            if isinstance(node, ast.Attribute | ast.Subscript):
                if not isinstance(node.ctx, ast.Load) and (route := self._route(node)):
                    found.assigned.append(route)
            elif isinstance(node, ast.AugAssign) and (route := self._route(node.target)):
                found.mutated.append(route)
            elif isinstance(node, ast.Call):
                self._call(node, found)

    def _call(self, node: ast.Call, found: Effects) -> None:
        given: dict[int | str, Route] = dict(enumerate(map(self._route, node.args)))
        given |= {word.arg: self._route(word.value) for word in node.keywords if word.arg}
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if callee := self._route(node.func):
            found.calls.append((callee, given))
            if name in MUTATORS and callee[:-1]:
                found.mutated.append(callee[:-1])
        if name in _MUTATE_ARGUMENT and given.get(0):
            found.mutated.append(given[0])
        if name in _SET_ATTRIBUTE and given.get(0):
            key = getattr(node.args[1], "value", ANY) if node.args[1:] else ANY
            found.assigned.append((*given[0], key if isinstance(key, str) else ANY))
