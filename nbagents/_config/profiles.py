"""Resolve a role against its workspace: instructions, tools and permissions."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._config.agents_md import read_agents_md
from nbagents._config.files import read_layers
from nbagents._config.mcp_servers import read_servers
from nbagents._config.role_files import read_roles, trusted_default
from nbagents._config.roles import DEFAULT, WORKER, KnownRole, Role
from nbagents._config.settings import Settings, read_settings
from nbagents._config.skills import read_skills
from nbagents._core import no_disk
from nbagents._core.errors import AgentsError
from nbagents._core.model import REPORT_TOOL, Model
from nbagents._core.work import SANDBOXES, Profile, Sandbox, Toolset
from nbagents._tools.files import Files
from nbagents._tools.folder import Folder
from nbagents._tools.functions import Function
from nbagents._tools.mcp_tools import Server
from nbagents._tools.patch import Patch
from nbagents._tools.questions import Questions
from nbagents._tools.shell import Shell
from nbagents._tools.skills import Skills
from nbagents._tools.web.toolset import Web, WebTools

_DELEGATION = ("spawn_agent", "send_input", "wait_agent", "resume_agent", "close_agent")


@dataclasses.dataclass(frozen=True)
class Profiles:
    """A workspace's roles. Files are read at each call, so an edit counts from the next job."""

    folder: Path
    store: Path
    sandbox: Sandbox
    trust: bool
    overrides: Mapping[str, Any]

    def settings(self, plain: bool) -> Settings:
        return read_settings([] if plain else read_layers(self.folder, self.trust), self.overrides)

    def roles(self) -> dict[str, KnownRole]:
        """Return every role by name. ``origin`` is "built-in" or the path of its file."""
        return read_roles(read_layers(self.folder, self.trust)) | {DEFAULT.name: self._default()}

    def descriptions(self) -> Mapping[str, str]:
        return {name: role.description for name, role in self.roles().items()}

    def role(self, role: str | Role | None) -> Role:
        if isinstance(role, Role):
            return role
        if role is None or role == DEFAULT.name:
            return self._default()
        roles = self.roles()
        if not isinstance(role, str) or role not in roles:
            raise AgentsError(
                f"There is no role {role!r}. Choose from {', '.join(map(repr, roles))}, "
                "pass a Role, or add a file under .codex/agents/."
            )
        return roles[role]

    def _default(self) -> KnownRole:
        return trusted_default(self.folder) if self.trust else DEFAULT

    def profile(self, role: Role, tools: Sequence[Any], model: Model | None) -> Profile:
        if not isinstance(tools, list | tuple):
            raise AgentsError(f"tools must be a list, as in tools=[lookup], not {tools!r:.80}.")
        profile = self._resolve(role, self.sandbox, may_edit=True, given=[*map(_toolset, tools)])
        return dataclasses.replace(profile, model=model)

    def child(
        self, parent: Profile, role: str | None, model: str | None, effort: str | None
    ) -> Profile:
        profile, choice = parent, None
        if role is not None and role != parent.role:
            found = self.role(role)
            edits = not parent.reads_files or any(isinstance(t, Patch) for t in parent.toolsets)
            given = [t for t in parent.toolsets if isinstance(t, Function | Server | WebTools)]
            profile, choice = self._resolve(found, parent.sandbox, edits, given), found.model
        if isinstance(choice := model or choice, str):
            from nbagents._models import choose
            from nbagents._store import default_models
            from nbagents._store.store import Store

            remember = functools.partial(default_models.local, Store(self.store))
            choice = choose.in_store(choose.named(choice, like=parent.model), remember)
        effort = effort or profile.effort or parent.effort
        return dataclasses.replace(profile, model=choice or parent.model, effort=effort)

    def _resolve(
        self, role: Role, widest: Sandbox, may_edit: bool, given: Sequence[Toolset]
    ) -> Profile:
        sandbox = _narrower(role.sandbox_mode or widest, widest)
        on_files = bool(role.sandbox_mode) or (isinstance(role, KnownRole) and role.on_files)
        # A role that wants to write keeps the tools for it in a read-only workspace, and must ask.
        edits = may_edit and (role == WORKER or (role.sandbox_mode or sandbox) != "read-only")
        given = [t for t in given if not (isinstance(t, Server) and t.name in role.mcp_servers)]
        equipment = _Equipment([*map(_toolset, role.tools), *given])
        equipment.notices += self._too_wide(role) if may_edit else []
        if on_files or role.mcp_servers or role.skills:
            self._equip(equipment, role, on_files, edits)
        toolsets = tuple(dict.fromkeys(equipment.toolsets))
        _check_names(toolsets, role)
        marked = [t.marked for t in toolsets if isinstance(t, Function | WebTools) and t.marked]
        own = role.developer_instructions.strip()
        return Profile(
            role=role.name,
            folder=self.folder,
            instructions="\n\n".join(filter(None, [own, *equipment.texts])),
            role_instructions=own,
            effort=role.model_reasoning_effort,
            toolsets=toolsets,
            python_tools=bool(user_code(toolsets)),
            caller_loop=any(function.options.caller_loop for function in marked),
            sandbox=sandbox,
            reads_files=on_files,
            delegate=role.delegate,
            nicknames=tuple(role.nickname_candidates),
            notices=tuple(equipment.notices),
        )

    def _too_wide(self, role: Role) -> list[str]:
        wanted = "workspace-write" if role == WORKER else role.sandbox_mode
        if wanted is None or _narrower(wanted, self.sandbox) == wanted:
            return []
        return [
            f"The role {role.name!r} wants {wanted}, but the workspace is {self.sandbox}, so "
            f'going past that needs approval. To allow it, set sandbox="{wanted}".'
        ]

    def _equip(self, equipment: _Equipment, role: Role, on_files: bool, edits: bool) -> None:
        """Add what comes from Codex's files. A role off files gets only what it names."""
        root = self.folder.resolve()
        layers = read_layers(root, self.trust)
        skills = []
        if on_files or role.skills:
            skills = read_skills(root, layers, role.skills, inherit=on_files)
        if on_files:
            folder = Folder(root, (root / self.store).resolve())
            if root.is_relative_to(folder.store):
                raise AgentsError(
                    f"Agents cannot see the store, and {folder.store} holds their workspace. "
                    "Give store= a folder of its own."
                )
            outside = tuple(s.folder for s in skills if not s.folder.is_relative_to(root))
            equipment.toolsets += [Files(folder), Shell(folder, outside, edits), Questions()]
            equipment.toolsets += [Patch(folder)] if edits else []
            text, notices = read_agents_md(root, layers, self.trust)
            equipment.texts += [f"From AGENTS.md:\n{text}"] if text else []
            equipment.notices += notices
        if skills:
            equipment.toolsets.append(offer := Skills(tuple(skills)))
            equipment.texts.append(offer.listing())
        servers, notices = read_servers(root, layers, role, inherit=on_files)
        inherited = {toolset.name for toolset in equipment.toolsets if isinstance(toolset, Server)}
        logs = not no_disk.applies(self.store)
        own = (server for server in servers if server.name not in inherited)
        equipment.toolsets += [dataclasses.replace(server, logs=logs) for server in own]
        equipment.notices += notices


@dataclasses.dataclass
class _Equipment:
    """The toolsets, instructions and notices that a role gathers while it is resolved."""

    toolsets: list[Toolset]
    texts: list[str] = dataclasses.field(default_factory=list)
    notices: list[str] = dataclasses.field(default_factory=list)


def with_model(profile: Profile, model: Model | None) -> Profile:
    """Give a job's profile its model, on which a hosted search depends. Sub-agents inherit that."""
    toolsets = [
        t.with_model(model) if model and isinstance(t, WebTools) else t for t in profile.toolsets
    ]
    return dataclasses.replace(profile, model=model, toolsets=tuple(toolsets))


def refuse_web(profile: Profile, verb: str) -> None:
    """A worker may open the addresses in its prompt, so no model may have written that."""
    if any(isinstance(toolset, WebTools) for toolset in profile.toolsets):
        raise AgentsError(
            f"{verb} cannot use Web: its later steps read what a model wrote, and could open any "
            f"address in that. Read the web with map, and {verb} its result."
        )


def user_code(toolsets: Sequence[Toolset]) -> dict[str, Any]:
    """Return the user's functions among some tools, by the names that a user knows them under."""
    code = {f"the tool {t.names[0]}": t.given for t in toolsets if isinstance(t, Function)}
    searches = [t.function for t in toolsets if isinstance(t, WebTools) and t.function]
    return code | ({"the search function": searches[0]} if searches else {})


def _toolset(given: Any) -> Toolset:
    if given is Web:
        raise AgentsError("Web needs its brackets: write tools=[nbagents.Web()].")
    return WebTools.of(given) if isinstance(given, Web) else Function(given)


def _narrower(one: Sandbox, other: Sandbox) -> Sandbox:
    return min(one, other, key=SANDBOXES.index)


def _check_names(toolsets: Sequence[Toolset], role: Role) -> None:
    if sum(isinstance(toolset, WebTools) for toolset in toolsets) > 1:
        raise AgentsError(
            f"The role {role.name!r} would have two different Web tools, counting its own and "
            "those of tools=. Keep one."
        )
    names = [name for toolset in toolsets for name in getattr(toolset, "names", ())]
    for name, count in Counter([REPORT_TOOL, *_DELEGATION * role.delegate, *names]).items():
        if count > 1:
            raise AgentsError(
                f"The role {role.name!r} would have two tools named {name!r}, counting the "
                "built-in ones. Rename your function, or set __name__ on a partial."
            )
