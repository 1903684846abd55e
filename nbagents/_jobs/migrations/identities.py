"""The identities under which formats 1 and 2 stored a task's answers.

Those show less of the user's code and values than an identity does now. So the first task to run
with one takes its answers, and for a task that differs they are stale.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._backends.agents_sdk.backend import AgentsSDK
from nbagents._backends.vote import Vote
from nbagents._core.busy_files import retried
from nbagents._core.loaded_code import edited
from nbagents._core.schema import Schema
from nbagents._core.secrets import SECRET_NAME, redact
from nbagents._core.values import Json, digest, dumps, plain, source_of
from nbagents._core.work import Toolset
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs import server_forms, workers
from nbagents._jobs.migrations.format_2_code.digests import digests
from nbagents._jobs.migrations.results import ReleasedResults
from nbagents._jobs.user_code.snapshot import snapshot
from nbagents._store import lookups
from nbagents._tools.functions import Function, Marked
from nbagents._tools.signatures import code_of

if TYPE_CHECKING:
    from nbagents._store.store import Store

_MOST_REORDERED = 4  # Each order of the tools had an identity of its own in format 1.
_SCHEMA = "the schema or its validators"


class Claim:
    """A task's claim on what a release stored. ``identities`` has the task's own first."""

    def __init__(
        self,
        task: str,
        described: Json,
        code: Mapping[str, Any],
        config: WorkerConfig,
        schema: Schema | None,
        store: Store,
    ) -> None:
        self._described, self._config, self._store = described, config, store
        self._facts: Json = {}
        self._results = ReleasedResults(schema) if schema and schema.model else None
        fixed = {_SCHEMA: self._results.fixed} if self._results and self._results.fixed else {}
        # Validators have changed these results, and only the same validators may have them.
        claimant = digest(task + digests(fixed)[0][_SCHEMA]) if fixed else task
        if (found := store.fact(f"released {claimant}")) is None:
            found = self._granted(claimant, {**code, **fixed})
            if fixed and not store.ask(
                lookups.in_use, workers.identities(found, *Vote(2).lenders())
            ):
                found, self._facts = [], dict.fromkeys(self._facts, task)
            self._facts[f"released {claimant}"] = found
        if schema and self._results:
            self._results.converted = bool(found)
            schema.without_answer = self._results.refreshed
        own = [claimant if found else task] if code or fixed or not found else []
        self.identities = list(dict.fromkeys([*own, *found]))

    def record(self) -> None:
        while self._facts:
            self._store.keep_fact(*self._facts.popitem())

    def _granted(self, claimant: str, code: Mapping[str, Any]) -> list[str]:
        unmarked = {n: f.function if isinstance(f, Marked) else f for n, f in code.items()}
        held, left_out = digests(unmarked)
        if any(_may_differ(code[label], names) for label, names in left_out.items()):
            return []
        first, toolsets = self._format_1(code), self._config.profile.toolsets
        second = _digest(self._described | ({"code": sorted(held.items())} if code else {}))
        if code and not self._takes(f"format 2 {second}", claimant):
            return []
        found, lent = [second], self._file(f"{second}.released")
        # Format 1 gave a schema the same identity with and without a conversion in ``Annotated``.
        # Format 2 went on to store unconverted results there.
        bare = []
        if code.keys() <= {_SCHEMA} and first["backend"] == self._described["backend"]:
            bare = _variants(first | {"schema": self._described["schema"]}, toolsets)
        found += [one for one in lent if one not in bare] if code else [*bare, *lent]
        validators = self._results.validators if self._results else []
        # Format 1 read source from disk, which shows nothing of code that was loaded earlier.
        if any(map(_edited, [*unmarked.values(), *validators])):
            return found
        earlier = _variants(first, toolsets)
        owner = self._file(f"{earlier[-1]}.owner")
        if owner:
            found += [one for one in earlier if one not in bare] if owner == [second] else []
        elif self._takes(f"format 1 {earlier[-1]}", claimant):
            found += earlier
            if self._results:
                self._results.doubt()
        elif earlier[-1] == second:  # The results there are converted, and these will not be.
            return [digest(second)]
        return list(dict.fromkeys(found))

    def _takes(self, name: str, claimant: str) -> bool:
        if (owner := self._store.fact(name)) is None:
            self._facts[name] = claimant
        return owner in (None, claimant)

    def _file(self, name: str) -> list[str]:
        """Read one of the claims that format 2 made on format 1."""
        with contextlib.suppress(OSError):
            return retried((self._store.folder / name).read_text, "ascii", "replace").split()
        return []

    def _format_1(self, code: Mapping[str, Any]) -> Json:
        task, profile, backend = dict(self._described), self._config.profile, self._config.backend
        task["model"] = profile.model and profile.model.identity()
        task["tools"] = [
            _forms(t)[0] if isinstance(t, Function) else t.identity() for t in profile.toolsets
        ]
        if self._results:
            task["schema"] = [task["schema"][0], list(map(source_of, self._results.validators))]
        if isinstance(backend, AgentsSDK):
            from nbagents._jobs.migrations.format_1_agents import agent_digest

            task["backend"] = task["backend"] | {"agent": agent_digest(backend)}
        elif "build_prompt" in code:
            task["backend"] = task["backend"] | {"build_prompt": source_of(code["build_prompt"])}
        return task


def _may_differ(function: Any, left_out: set[str]) -> bool:
    """Say if a function reads what the old digest did not show. A version vouches for that."""
    now = snapshot(function)
    if not left_out.isdisjoint(route[-1] for route in now.values if route[0] or route[2:]):
        return True
    return any(route in now.mutable for route in now.imports)


def _digest(value: object) -> str:
    return digest(dumps(value))


def _edited(function: Any) -> bool:
    code = getattr(code_of(function), "__code__", None) if callable(function) else None
    return code is not None and edited(code)


def _forms(toolset: Toolset) -> list[Any]:
    if not isinstance(toolset, Function):
        return server_forms.of_toolset(toolset)
    return [{"function": [*toolset.identity()["function"], _source(toolset.marked.function)]}]


def _source(function: Any) -> str:
    parts = [source_of(code_of(function))]
    while isinstance(function, functools.partial):
        named = {k: v for k, v in function.keywords.items() if not SECRET_NAME.search(k)}
        for name, value in [*enumerate(function.args), *sorted(named.items())]:
            text = source_of(value) if inspect.isroutine(value) else dumps(plain(value))
            parts.append(f"{name}={re.sub(r' at 0x[0-9a-fA-F]+', '', redact(text))}")
        function = function.func
    return digest(dumps(parts))


def _variants(task: Json, toolsets: Sequence[Toolset]) -> list[str]:
    """Digest a task as it is written, then with its servers respelled and its tools reordered.

    The last is the form that all of those share.
    """
    forms = list(map(_forms, toolsets))
    lists = [task["tools"], *([f[n % len(f)] for f in forms] for n in range(6))]
    count = sum(isinstance(toolset, Function) for toolset in toolsets)  # Functions come first.
    orders: list[Sequence[int]] = [range(count), range(count)[::-1]]
    if count <= _MOST_REORDERED:
        orders = list(itertools.permutations(range(count)))
    found = [
        _digest(task | {"model": model, "tools": [*(tools[n] for n in order), *tools[count:]]})
        for model in (task["model"], *server_forms.of_model(task["model"]))
        for tools in {dumps(tools): tools for tools in lists}.values()
        for order in orders
    ]
    usual = {"model": server_forms.of_model(task["model"])[0]}
    return [*found, _digest(task | usual | {"tools": sorted((f[0] for f in forms), key=dumps)})]
