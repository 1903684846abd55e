"""Resolve a role against its workspace: instructions, tools and permissions."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._config.files import read_layers
from nbagents._config.role_files import read_roles, trusted_default
from nbagents._config.roles import DEFAULT, KnownRole, Role
from nbagents._config.settings import Settings, read_settings
from nbagents._core.errors import AgentsError
from nbagents._core.model import Model
from nbagents._core.work import Profile, Sandbox
from nbagents._tools.functions import Function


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
        functions = tuple(dict.fromkeys(map(Function, (*role.tools, *tools))))
        return Profile(
            role.name,
            self.folder,
            role.developer_instructions,
            role.developer_instructions,
            model,
            role.model_reasoning_effort,
            functions,
            bool(functions),
            sandbox=self.sandbox,
            delegate=role.delegate,
            nicknames=tuple(role.nickname_candidates),
        )
