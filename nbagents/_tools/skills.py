"""Skills: a worker sees their names and descriptions, and loads one when it wants it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nbagents._core import loop
from nbagents._core.errors import suggest
from nbagents._core.faults import ToolError
from nbagents._core.values import Json
from nbagents._core.work import Context
from nbagents._tools import credentials
from nbagents._tools.built_in import BuiltIn
from nbagents._tools.findings import text_of
from nbagents._tools.folder import Folder, real_path

SKILL_FILE = "SKILL.md"


@dataclass(frozen=True)
class Skill:
    """One ``SKILL.md`` folder."""

    name: str
    description: str
    folder: Path
    digest: str


@dataclass(frozen=True)
class Skills(BuiltIn):
    """The tool that loads a skill, with the list of those on offer."""

    skills: tuple[Skill, ...]
    names = ("load_skill",)
    only_reads = True

    def identity(self) -> Json:
        return {"skills": {skill.name: skill.digest for skill in self.skills}}

    def listing(self) -> str:
        lines = [f"- {skill.name}: {skill.description}" for skill in self.skills]
        return "\n".join(["Skills. If one fits the task, call load_skill first:", *lines])

    async def load_skill(self, context: Context, name: str, file: str = SKILL_FILE) -> str:
        """Read a skill's instructions, or another file in its folder."""
        folders = {skill.name: skill.folder for skill in self.skills}
        if name not in folders:
            raise ToolError(f"There is no skill {name!r}. {suggest(name, folders)}")
        path = real_path(folders[name] / file)
        if file != SKILL_FILE and not path.is_relative_to(folders[name]):
            raise ToolError(f"{file} is outside the skill's folder.")
        if credentials.held_in(folders[name] / file, folders[name]):
            raise ToolError(credentials.refusal(file))
        context.touch(path)
        text = await loop.in_thread(text_of, Folder(path.parent, path.parent), path)
        return f"[{folders[name] / file}]\n{text}"
