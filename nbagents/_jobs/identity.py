"""What makes two tasks, or two calls, the same.

Stored jobs hold these digests, so a change here makes users pay for their rows again. The same goes
for ``_core/template.py``, ``Table.items`` and each ``identity()`` method. A new option may count
only when it is used. ``tests/store/test_released_stores.py`` checks that old answers are found.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._config.profiles import Profiles, user_code
from nbagents._core.errors import tell, warn
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._core.work import Toolset
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs import server_forms
from nbagents._jobs.call import OF_WORKERS
from nbagents._tools.functions import Function
from nbagents._tools.mcp_tools import Server
from nbagents._tools.skills import Skills
from nbagents._tools.web.toolset import WebTools

if TYPE_CHECKING:
    from nbagents._jobs.user_code.watch import Watch
    from nbagents._store.store import Store

_NAMES = {"model": "the model", "local": "the model", "script": "the model", "server": "the server"}
_VERSION = 'give the tool a version, as in nbagents.tool(function, version="1").'


@dataclasses.dataclass(frozen=True)
class Identity:
    """All that shapes an answer besides the row's own prompt, as digests."""

    digests: tuple[str, ...]  # New jobs get the first. Answers under any of them count.
    parts: dict[str, str]  # by the name that a user knows each part under
    _store: Store
    _task: str
    _call_id: str
    _watch: Watch | None
    _claim: Callable[[], None] | None  # takes the answers that a release stored

    @classmethod
    def of(
        cls,
        config: WorkerConfig,
        schema: Schema | None,
        profiles: Profiles,
        store: Store,
        call_id: str,
    ) -> Identity:
        """``call_id`` is part of the identity if the code holds a value that cannot be compared."""
        toolsets, watch, claim = config.profile.toolsets, None, None
        described = _described(config, schema, profiles)
        code = config.backend.functions() | user_code(toolsets)
        if code:
            from nbagents._jobs.user_code.watch import Watch

            watch = Watch(code, store)
        held = {"held": sorted(watch.digests.items())} if watch else {}
        task = _digest(described | held)
        if watch and watch.doubts:
            task = digest(task + call_id)
        while watch and store.fact(f"edited {task}"):
            task = digest(task)
        found: Sequence[str] = [task]
        if store.migrated and not (watch and watch.doubts):
            from nbagents._jobs.migrations.identities import Claim

            released = Claim(task, described, code, config, schema, store)
            found, claim = released.identities, released.record
        parts = _parts(described, toolsets, watch.digests if watch else {})
        if watch and watch.doubts:  # The warning names the difference.
            parts |= dict.fromkeys(("this call", "its values"), call_id)
        return cls(tuple(found), parts, store, task, call_id, watch, claim)

    @property
    def has_releases(self) -> bool:
        """Whether the store may hold answers that a release gave to this task."""
        return self._claim is not None

    def difference(self, part: str, earlier: str) -> str:
        """Name a part that was ``earlier`` otherwise, with the values in it that have changed."""
        if not (self._watch and part in self._watch.digests):
            return part
        names = self._watch.changed_since(part, earlier.rpartition(" ")[2])
        return f"{_listed(names)} of {part}" if names else part

    def unwatched(self) -> Identity:
        """Return it for a part of a job, since that job watches the tools."""
        return dataclasses.replace(self, _watch=None)

    def before_run(self) -> None:
        """Act as a run starts, on the caller's thread."""
        if self._claim:
            self._claim()
        if self._watch:
            self._retire(self._watch.start())
            self._name_doubts(self._watch.doubts)

    def after_run(self, *, follow_up: bool = False) -> None:
        """Act as a run or a follow-up ends, off the loop and before its caller wakes."""
        if self._watch and (edits := self._watch.end()) and not follow_up:
            self._retire(edits)

    def _retire(self, edits: list[str]) -> None:
        """Some answers are from before the edit and some from after it, so neither is reused."""
        if edits and not self._store.fact(f"edited {self._task}"):
            self._store.keep_fact(f"edited {self._task}", True)
            tell(
                f"{_listed(edits)} changed after the job began, so a later call asks its rows "
                f"again. If that does not shape the answers, {_VERSION}"
            )

    def _name_doubts(self, doubts: list[str]) -> None:
        """It is a note on the first call, and a warning when rows are paid for again."""
        name = f"doubts {doubts}"
        if doubts and (earlier := self._store.fact(name)) != self._call_id:
            self._store.keep_fact(name, self._call_id)
            (warn if earlier else tell)(
                f"{_listed(doubts)} cannot be compared between calls, so each call asks every row "
                f"again. To reuse answers, {_VERSION}"
            )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _digest(value: object) -> str:
    return digest(dumps(value))


def _described(config: WorkerConfig, schema: Schema | None, profiles: Profiles) -> Json:
    """Return the one form that all spellings and orders of a task share, less the user's code."""
    profile = config.profile
    parts: Json = {
        "schema": schema and [schema.json, []],
        "instructions": profile.instructions,
        "backend": config.backend.identity() | config.wrapping,
        "model": server_forms.of_model(profile.model.identity() if profile.model else None)[0],
        "effort": profile.effort,
        "tools": sorted((server_forms.of_toolset(t)[0] for t in profile.toolsets), key=dumps),
        "sandbox": profile.sandbox if config.reads_files else None,
    }
    if profile.delegate:
        roles = sorted(profiles.roles().items())
        parts["roles"] = [[name, r.developer_instructions, str(r.model)] for name, r in roles]
    return parts


def _parts(task: Json, toolsets: Sequence[Toolset], code: Mapping[str, str]) -> dict[str, str]:
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    model = dict(task["model"] or {})
    for key, value in [*model.pop("parameters", {}).items(), *model.items()]:
        parts[_NAMES.get(key, key)].append(value)
    backend = dict(task["backend"])
    for name in OF_WORKERS.keys() & backend.keys():
        parts[f"{name}="].append(backend.pop(name))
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
            parts[f"the tool {toolset.names[0]}"].append(toolset.identity())
        elif isinstance(toolset, WebTools):
            parts["the arguments of Web"].append(toolset.identity())
        elif isinstance(toolset, Server):
            parts[f"the MCP server {toolset.name}"].append(server_forms.of_toolset(toolset)[0])
        else:
            name = "the skills" if isinstance(toolset, Skills) else "the built-in tools"
            parts[name].append(toolset.identity())
    named = {name: _digest(values) for name, values in parts.items()}
    return named | {name: f"{named.get(name, '')} {held}" for name, held in code.items()}
