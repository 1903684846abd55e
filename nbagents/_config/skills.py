"""Find skills, and switch them on and off."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nbagents._config.files import Layer, codex_home, entry, project_folders, read_text
from nbagents._core.errors import AgentsError, suggest
from nbagents._core.values import Json, digest
from nbagents._tools.skills import SKILL_FILE, Skill

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# "description: Use when: ..." is not YAML, but people write it.
_LOOSE = re.compile(r"^(description:[ \t]+)(?=[^\s'\"|>].*: )", re.MULTILINE)
_DEPTH = 4


def switches_of(table: Json, path: Path) -> dict[str, bool]:
    """Return a file's ``[[skills.config]]``, by skill name or absolute path."""
    switches = {}
    for item in entry(entry(table, "skills", {}, path), "config", [], path):
        if not isinstance(item, dict) or not item.keys() & {"name", "path"}:
            raise AgentsError(f"{path}: each [[skills.config]] needs a name or a path.")
        key = entry(item, "path" if "path" in item else "name", "", path)
        key = str(path.parent / Path(key).expanduser()) if "path" in item else key
        switches[key] = entry(item, "enabled", True, path)
    return switches


def read_skills(
    folder: Path, layers: Sequence[Layer], own: Mapping[str, bool], *, inherit: bool
) -> list[Skill]:
    """Return the skills that are on: a role's own switches beat those of the configuration."""
    given = [switches_of(layer.config, layer.path) for layer in layers]
    switches = [(_target(k, folder), on) for table in (*given, own) for k, on in table.items()]
    deciding = switches if inherit else switches[len(switches) - len(own) :]
    by_path = {key: on for key, on in switches if isinstance(key, Path)}
    added = [path for path, on in by_path.items() if on and (path / SKILL_FILE).is_file()]
    off = {key for key, on in dict(switches).items() if not on}
    skills: dict[str, Skill] = {}
    known: list[Skill] = []
    for path in [*_discover(folder), *added]:
        try:
            known.append(skill := _skill(path))
        except AgentsError:
            if off & {path, path.name}:  # Switching a broken skill off is one way to mend it.
                continue
            raise
        if [inherit, *(on for key, on in deciding if key in (path, skill.name))][-1]:
            skills[skill.name] = skill
    for key in [key for key, on in own.items() if on]:
        if not any(_target(key, folder) in (skill.name, skill.folder) for skill in known):
            hint = suggest(str(key), [skill.name for skill in known])
            raise AgentsError(f"The role switches on the skill {key!r}, which is missing. {hint}")
    return sorted(skills.values(), key=lambda skill: skill.name)


def _target(key: str | Path, folder: Path) -> str | Path:
    """Return a skill's name as it is, and a path as that of the skill's folder."""
    if isinstance(key, str) and len(Path(key).parts) < 2:
        return key
    path = folder / Path(key).expanduser()
    return (path.parent if path.name == SKILL_FILE else path).resolve()


def _discover(folder: Path) -> Iterator[Path]:
    project = [step / name for step in project_folders(folder) for name in (".codex", ".agents")]
    for base in (codex_home(), Path.home() / ".agents", *project):
        root = base / "skills"
        for parent, folders, files in os.walk(root, followlinks=True):
            deep = len(Path(parent).relative_to(root).parts) >= _DEPTH
            if SKILL_FILE in files:
                yield Path(parent).resolve()
            visible = sorted(name for name in folders if not name.startswith("."))
            folders[:] = [] if deep or SKILL_FILE in files else visible


def _skill(folder: Path) -> Skill:
    import yaml

    path = folder / SKILL_FILE
    text = read_text(path)
    head = _FRONT_MATTER.match(text)
    header = _LOOSE.sub(r"\1>\n ", head[1]) if head else ""
    try:
        fields = yaml.load(header, yaml.BaseLoader)  # Every value stays text.
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise AgentsError(f"{path} has a broken header: {problem} Quote the value.") from None
    if not isinstance(fields, dict) or not fields.get("description"):
        raise AgentsError(f"{path} must start with a name and a description between --- lines.")
    name = entry(fields, "name", folder.name, path).strip() or folder.name
    description = " ".join(entry(fields, "description", "", path).split())
    return Skill(name, description, folder, digest(text))
