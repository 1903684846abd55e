"""Roles from Codex's TOML files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from nbagents._config.files import Layer, codex_folders, entry, read_toml
from nbagents._config.roles import BUILT_IN, DEFAULT, KnownRole
from nbagents._config.skills import switches_of
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json

_REQUIRED = ("name", "description", "developer_instructions")
_OPTIONAL = (
    "nickname_candidates",
    "model",
    "model_reasoning_effort",
    "sandbox_mode",
    "mcp_servers",
    "delegate",
)


def read_roles(layers: Sequence[Layer]) -> dict[str, KnownRole]:
    """Return the built-in roles under each layer's, all but a file's ``default``."""
    roles = dict(BUILT_IN)
    for layer in layers:
        found: dict[str, KnownRole] = {}
        for role in _roles_of(layer):
            if twin := found.get(role.name):
                raise AgentsError(
                    f"{twin.path} and {role.path} both define the role {role.name!r}. Rename one."
                )
            found[role.name] = role
        roles |= found
    return roles | {DEFAULT.name: DEFAULT}


def trusted_default(folder: Path) -> KnownRole:
    """Return the nearest file's ``default`` role. Faults in other files stop no plain job."""
    for codex in reversed(codex_folders(folder)):
        for path in _files(codex):
            try:
                table = read_toml(path)
            except AgentsError:
                if path.stem == DEFAULT.name:
                    raise
                continue
            if table.get("name", path.stem) == DEFAULT.name:
                return _role(table, path, trusted=True)
    return DEFAULT


def _files(codex: Path) -> list[Path]:
    # Hidden folders hold stale copies, such as Jupyter's .ipynb_checkpoints.
    return sorted(
        path
        for path in (codex / "agents").rglob("*.toml")
        if not any(part.startswith(".") for part in path.relative_to(codex).parts)
    )


def _roles_of(layer: Layer) -> Iterator[KnownRole]:
    declared = set()
    for name, table in entry(layer.config, "agents", {}, layer.path).items():
        if isinstance(table, dict) and "config_file" in table:  # [agents.NAME] in config.toml
            path = layer.folder / Path(entry(table, "config_file", "", layer.path)).expanduser()
            declared.add(path.resolve())
            given = {"name": name, "developer_instructions": "", **table}
            yield _role(given | read_toml(path), path, layer.trusted)
    for path in _files(layer.folder):
        if path.resolve() not in declared:
            yield _role(read_toml(path), path, layer.trusted)


def _role(table: Json, path: Path, trusted: bool) -> KnownRole:
    if missing := [key for key in _REQUIRED if key not in table]:
        raise AgentsError(f"{path} lacks {' and '.join(missing)}, which a role file needs.")
    fields = {key: table[key] for key in (*_REQUIRED, *_OPTIONAL) if key in table}
    skills = switches_of(table, path)
    try:
        return KnownRole(**fields, skills=skills, path=path, trusted=trusted)
    except AgentsError as error:
        raise AgentsError(f"{path}: {error}") from None
