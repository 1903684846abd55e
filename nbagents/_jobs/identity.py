"""What makes two tasks, or two calls, the same.

Stored jobs hold these digests, so a change here makes users pay for their rows again. The same goes
for ``_core/template.py``, ``Table.items`` and each ``identity()`` method. A new option may count
only when it is used. ``tests/store/test_released_stores.py`` checks that old answers are found.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nbagents._config.profiles import Profiles
from nbagents._core.code.digests import Digests, digests
from nbagents._core.code.loaded import edited
from nbagents._core.errors import warn
from nbagents._core.schema import Schema
from nbagents._core.servers import spellings
from nbagents._core.values import Json, digest, dumps
from nbagents._core.work import Toolset
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs.released_identities import Claim
from nbagents._tools.functions import Function
from nbagents._tools.mcp_tools import Server
from nbagents._tools.signatures import code_of
from nbagents._tools.skills import Skills

if TYPE_CHECKING:
    from nbagents._store.store import Store

_MOST_REORDERED = 4  # Each order of the tools had an identity of its own in the release.
_NAMES = {"model": "the model", "local": "the model", "script": "the model", "server": "the server"}


@dataclasses.dataclass(frozen=True)
class Identity:
    """All that shapes an answer besides the row's own prompt, as digests."""

    digests: tuple[str, ...]  # New jobs get the first. Answers under any of them count.
    parts: dict[str, str]  # by the name that a user knows each part under
    uncompared: list[str]  # the values that the code holds, and no digest shows
    claim: Claim

    def before_run(self, *, reused: bool) -> None:
        """Act as a call's job starts. ``reused`` says that it has found stored answers."""
        self.claim.record()
        if reused and (names := self.uncompared):
            more = f" and {len(names) - 5} more" if names[5:] else ""
            warn(
                f"Stored answers were reused, but {', '.join(names[:5])}{more} cannot be compared "
                "with the earlier run. If that has changed, pass reuse=False."
            )

    def after_run(self) -> None:
        """Act as a run or a follow-up ends, off the loop and before its caller wakes."""

    @classmethod
    def of(
        cls, config: WorkerConfig, schema: Schema | None, profiles: Profiles, store: Store
    ) -> Identity:
        released = _released(config, schema, profiles)
        functions = [tools for tools in config.profile.toolsets if isinstance(tools, Function)]
        backend, code = config.backend.loaded()
        code |= {f"the tool {tool.names[0]}": tool.marked.function for tool in functions}
        if schema and schema.fixed_code:
            code["the schema or its validators"] = schema.fixed_code
        held = digests(code) if code else Digests({}, [])
        toolsets = config.profile.toolsets
        usual = _usual(released, toolsets)
        now = usual | {"schema": schema and [schema.json, []], "backend": backend}
        if code:
            tools = [t.described() if isinstance(t, Function) else _forms(t)[0] for t in toolsets]
            now |= {"tools": sorted(tools, key=dumps), "code": sorted(held.of.items())}
        task = _digest(now)
        if code or backend != released["backend"]:
            own = [task]
        else:  # The released form shows all of such a task.
            own = _variants(released | {"schema": now["schema"]}, toolsets)
        # The release read source from disk, which shows nothing of code that was loaded earlier.
        stale = any(map(_edited, [*code.values(), *(schema.validators if schema else ())]))
        earlier = () if stale else tuple(_variants(released, toolsets))
        claim = Claim(store.folder, task, _digest(usual), earlier)
        if schema and claim.is_first:
            schema.doubt_results()
        found = tuple(dict.fromkeys([*own, *claim.granted()]))
        return cls(found, _parts(now, toolsets, held), held.uncompared, claim)


def _released(config: WorkerConfig, schema: Schema | None, profiles: Profiles) -> Json:
    """Return a task as the release described it."""
    profile = config.profile
    parts: Json = {
        "schema": schema and [schema.json, schema.rules],
        "instructions": profile.instructions,
        "backend": config.backend.identity(),
        "model": profile.model and profile.model.identity(),
        "effort": profile.effort,
        "tools": [toolset.identity() for toolset in profile.toolsets],
        "sandbox": profile.sandbox if config.reads_files else None,
    }
    if profile.delegate:
        roles = sorted(profiles.roles().items())
        parts["roles"] = [[name, r.developer_instructions, str(r.model)] for name, r in roles]
    return parts


def _digest(value: object) -> str:
    return digest(dumps(value))


def _edited(function: Any) -> bool:
    code = getattr(code_of(function), "__code__", None) if callable(function) else None
    return code is not None and edited(code)


def _models(model: Json | None) -> list[Json | None]:
    """Return a model's identity under each spelling of its server."""
    if not model or not isinstance(model.get("server"), str):
        return [model]
    return [model | {"server": url} for url in spellings(model["server"])]


def _forms(toolset: Toolset) -> list[Any]:
    """Return a toolset's identity under each spelling of its server."""
    if not isinstance(toolset, Server):
        return [toolset.identity()]
    addresses = [replace(toolset.address, url=url) for url in spellings(toolset.address.url)]
    return [replace(toolset, address=address).identity() for address in addresses]


def _usual(task: Json, toolsets: Sequence[Toolset]) -> Json:
    """Return the one form that all spellings and orders of a task share."""
    tools = sorted((_forms(toolset)[0] for toolset in toolsets), key=dumps)
    return task | {"model": _models(task["model"])[0], "tools": tools}


def _variants(task: Json, toolsets: Sequence[Toolset]) -> list[str]:
    """Digest a task as it is written, then with its servers respelled and its tools reordered."""
    forms = list(map(_forms, toolsets))
    lists = [task["tools"], *([f[n % len(f)] for f in forms] for n in range(6))]
    count = sum(isinstance(toolset, Function) for toolset in toolsets)  # Functions come first.
    orders: list[Sequence[int]] = [range(count), range(count)[::-1]]
    if count <= _MOST_REORDERED:
        orders = list(itertools.permutations(range(count)))
    found = [
        _digest(task | {"model": model, "tools": [*(tools[n] for n in order), *tools[count:]]})
        for model in (task["model"], *_models(task["model"]))
        for tools in {dumps(tools): tools for tools in lists}.values()
        for order in orders
    ]
    return list(dict.fromkeys([*found, _digest(_usual(task, toolsets))]))


def _parts(task: Json, toolsets: Sequence[Toolset], held: Digests) -> dict[str, str]:
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    model = dict(task["model"] or {})
    for key, value in [*model.pop("parameters", {}).items(), *model.items()]:
        parts[_NAMES.get(key, key)].append(value)
    backend = dict(task["backend"])
    if split := backend.pop("split", None):
        parts["split="].append(split)
    task = task | {"backend": backend}
    for key, name in {
        "schema": "the schema or its validators",
        "instructions": "system=, examples=, the role's instructions or AGENTS.md",
        "backend": "the backend",
        "effort": "the reasoning effort",
        "sandbox": "the sandbox",
        "roles": "the roles of sub-agents",
    }.items():
        if task.get(key):
            parts[name].append(task[key])
    for toolset in toolsets:
        if isinstance(toolset, Function):
            parts[f"the tool {toolset.names[0]}"].append(toolset.described())
        elif isinstance(toolset, Server):
            parts[f"the MCP server {toolset.name}"].append(_forms(toolset)[0])
        else:
            name = "the skills" if isinstance(toolset, Skills) else "the built-in tools"
            parts[name].append(toolset.identity())
    for name, code in held.of.items():
        parts[name].append(code)
    return {name: _digest(values) for name, values in parts.items()}
