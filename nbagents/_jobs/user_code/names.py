"""The names that loaded code reads, writes to and imports."""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType

from nbagents._core import loaded_code

_RETURN_NOTHING = {"append", "appendleft", "extend", "insert", "add", "update", "discard", "clear"}
_MUTATORS = _RETURN_NOTHING | {"setdefault", "pop", "popleft", "popitem", "remove", "move_to_end"}
_GIVE_A_PART = {"get", "loc", "iloc", "at", "iat"}
_ITEM_WRITES = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}
_ASSIGNMENTS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"}


@dataclass
class Names:
    """Variables and attributes by their bare names, whoever owns them."""

    globals: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)  # for more than to write to them
    assigned: set[str] = field(default_factory=set)  # as in ``count += 1``
    mutated: set[str] = field(default_factory=set)  # as in ``log.append(line)``
    texts: set[str] = field(default_factory=set)  # string constants
    imports: set[tuple[str, tuple[str, ...]]] = field(default_factory=set)  # with ``from``'s names

    def add(self, other: Names) -> None:
        for kind, names in vars(other).items():
            vars(self)[kind] |= names


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    steps, found = list(loaded_code.instructions(code)), Names()
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    aliases: dict[str, str] = {}  # as in ``cache = self.cache``
    reads: dict[int, tuple[str, ...]] = {}
    # A write and the name that it writes to start at the same place in the source.
    latest: dict[object, tuple[int, str]] = {}
    for at, step in enumerate(steps):
        kind, value = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        method = value if kind in ("LOAD_METHOD", "LOAD_ATTR") else None
        load, target = latest.get(start, (-1, ""))
        if kind in _ITEM_WRITES or method in _MUTATORS:
            found.mutated.add(target)
            if kind in _ITEM_WRITES or method in _RETURN_NOTHING:
                reads.pop(load, None)
        elif kind in _ASSIGNMENTS and (kind != "STORE_DEREF" or value in code.co_freevars):
            found.assigned.add(value)
            if target == value:
                reads.pop(load, None)
        elif kind == "STORE_FAST" and at - 1 in reads:
            aliases[value] = reads[at - 1][-1]
        if kind == "IMPORT_NAME":
            found.imports.add(("." * steps[at - 2].argval + value, steps[at - 1].argval or ()))
        elif step.opcode in dis.hasconst:
            values = value if isinstance(value, tuple | frozenset) else [value]
            found.texts.update(text for text in values if isinstance(text, str))
        elif "LOAD_" in kind or kind == "IMPORT_FROM":
            names = value if isinstance(value, tuple) else (value,)
            if isinstance(name := names[0], str):
                reads[at] = names
                if "FAST" in kind and name not in parameters:
                    name = aliases.get(name, "")
                if method not in _GIVE_A_PART | _MUTATORS:
                    latest[start] = at, name
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                found.globals.add(value)
    found.read.update(*reads.values())
    if code.co_name in ("__init__", "__post_init__"):  # They write to a new object.
        found.assigned, found.mutated = set(), set()
    return found
