"""The code that Python has loaded, which the file on disk may no longer show."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import linecache
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from nbagents._core.values import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_NO_EFFECT = {"annotation", "returns", "ctx", "kind", "type_comment", "type_params"}
_INSTALLED = (
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    *map(Path, [*site.getsitepackages(), site.getusersitepackages()]),
    Path(__file__).parents[1],
)
_definitions: dict[CodeType, Definition] = {}  # They outlive an edit of the file.


def is_users(value: Any) -> bool:
    """Say if a function, class or module is the user's own, and not of an installed package."""
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        if not file.startswith("<"):
            return not is_installed(file)
        value = sys.modules.get(value.__globals__.get("__name__", ""))
    elif isinstance(value, type):
        value = sys.modules.get(value.__module__)
    elif not isinstance(value, ModuleType):
        return False
    if value is None or value.__name__ == "__main__":
        return True
    place = vars(value).get("__file__") or next(iter(vars(value).get("__path__", ())), None)
    return bool(place) and not is_installed(str(place))


@functools.cache
def is_installed(file: str) -> bool:
    path = Path(file)
    return "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))


def code_digest(code: CodeType) -> str:
    """Digest what code does, whatever its comments and layout.

    Its syntax tree is the same under every Python version. Bytecode serves where that is lost.
    """
    if (node := definition(code)) is None:
        return digest(_bytecode(code))
    arguments = [argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)]
    return digest(ascii([arguments, _syntax(node.body)]))


def definition(code: CodeType) -> Definition | None:
    """Return the syntax tree that compiles to this code, if its file has or had one."""
    if code not in _definitions and (node := _on_disk(code)):
        _definitions[code] = node
    return _definitions.get(code)


def edited(code: CodeType) -> bool:
    """Say if the code's file now holds other code in its place."""
    return _on_disk(code) is None and bool(linecache.getlines(code.co_filename))


def variables(function: FunctionType, names: Iterable[str]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, owner and value of each default, closed-over variable and named global."""
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    for name, value in (defaults | (function.__kwdefaults__ or {})).items():
        yield name, None, value
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell, cell.cell_contents
    for name in function.__globals__.keys() & names:
        yield name, function.__globals__, function.__globals__[name]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of code, and of the code that is defined in it."""
    for inner in _nested(code):
        yield from dis.get_instructions(inner)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _on_disk(code: CodeType) -> Definition | None:
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    flags, wanted = code.co_flags & __future__.annotations.compiler_flag, _bytecode(code)
    for whole in (True, False):  # A notebook compiles a cell one statement at a time.
        for compiled, node in _compiled(text, flags, whole).get(code.co_qualname, ()):
            if _bytecode(compiled) == wanted:
                return node
    return None


@functools.lru_cache(maxsize=32)
def _compiled(text: str, flags: int, whole: bool) -> dict[str, list[tuple[CodeType, Definition]]]:
    """Return the functions of a file by name. Compiling runs none of it."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            units = [tree] if whole else [ast.Module([statement], []) for statement in tree.body]
            modules = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError):
        return {}
    nodes: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = [*getattr(node, "decorator_list", ()), node][0]
            nodes.setdefault((getattr(node, "name", "<lambda>"), first.lineno), []).append(node)
    found: dict[str, list[tuple[CodeType, Definition]]] = {}
    for code in (code for module in modules for code in _nested(module)):
        if len(there := nodes.get((code.co_name, code.co_firstlineno), [])) == 1:
            found.setdefault(code.co_qualname, []).append((code, there[0]))
    return found


def _syntax(node: Any) -> Any:
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.JoinedStr):  # Some versions of Python add empty parts.
        return ["f", _syntax([part for part in node.values if getattr(part, "value", 0) != ""])]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _NO_EFFECT]
    return [type(node).__name__, {k: _syntax(v) for k, v in sorted(fields) if v not in (None, [])}]


def _says_nothing(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(code: CodeType) -> str:
    steps: list[Any] = []
    positions: dict[int, int] = {}
    for step in dis.get_instructions(code):
        positions[step.offset] = len(steps)
        if step.opname not in ("NOP", "EXTENDED_ARG"):  # They come and go with line breaks.
            steps.append(step)

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst and step.arg is not None:
            return _constant(code.co_consts[step.arg])
        return positions[step.argval] if step.opcode in dis.hasjrel else step.argrepr or step.arg

    handlers = [
        [positions.get(offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    return ascii([code.co_varnames, handlers, [(step.opname, argument(step)) for step in steps]])


def _constant(value: Any) -> str:
    if isinstance(value, frozenset):
        return ascii(sorted(map(_constant, value)))
    return _bytecode(value) if isinstance(value, CodeType) else ascii(value)
