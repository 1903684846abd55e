"""Whether an approval function is still the one that denied a request."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from nbagents._core.values import digest, dumps, plain, source_of

_SCALARS = (bool, int, float, str, type(None))


def state_of(policy: Any) -> dict[str, str]:
    """Digest a function's code and each plain value that it holds or reads, by name."""
    values: dict[str, Any] = {}
    while isinstance(policy, functools.partial):
        values |= {"*": policy.args, **policy.keywords}
        policy = policy.func
    if not inspect.isroutine(policy):
        policy = policy.__call__
    values |= getattr(getattr(policy, "__self__", None), "__dict__", {})
    if code := getattr(policy, "__code__", None):
        names = set(code.co_names)
        for inner in filter(inspect.iscode, code.co_consts):
            names.update(inner.co_names)
        values |= {name: policy.__globals__[name] for name in names & policy.__globals__.keys()}
        values["="] = [policy.__defaults__, policy.__kwdefaults__]
        for name, cell in zip(code.co_freevars, policy.__closure__ or (), strict=True):
            try:
                values[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
    texts = {name: dumps(plain(value)) for name, value in values.items() if _is_plain(value)}
    texts |= {name: source_of(value) for name, value in values.items() if inspect.isfunction(value)}
    return {name: digest(text)[:8] for name, text in (texts | {"": source_of(policy)}).items()}


def _is_plain(value: Any, depth: int = 4) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in list(value))
    return isinstance(value, _SCALARS)
