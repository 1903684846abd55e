"""Where Codex keeps its files, and how they are read."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbagents._core.decoding import read_bytes, text_of
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._tools.sandbox import is_placeholder


@dataclass(frozen=True)
class Layer:
    """One ``.codex`` folder, with its ``config.toml``. Later layers beat earlier ones."""

    folder: Path
    trusted: bool
    config: Json

    @property
    def path(self) -> Path:
        return self.folder / "config.toml"


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser().resolve()


def project_folders(folder: Path) -> list[Path]:
    """Return the folders from the git root down to this one, or this one alone."""
    chain = [folder, *folder.parents]
    marks = (step / ".git" for step in chain)
    root = next((n for n, git in enumerate(marks) if git.exists() and not is_placeholder(git)), 0)
    return chain[root::-1]


def codex_folders(folder: Path) -> list[Path]:
    home = codex_home()
    project = [step / ".codex" for step in project_folders(folder)]
    return [home, *(found for found in project if found.resolve() != home)]


def read_layers(folder: Path, trust: bool) -> list[Layer]:
    layers = []
    for position, found in enumerate(codex_folders(folder)):
        path = found / "config.toml"
        layers.append(
            Layer(found, trust or not position, read_toml(path) if path.is_file() else {})
        )
    return layers


def read_text(path: Path) -> str:
    text = text_of(read_bytes(path), str(path))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> Json:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise AgentsError(f"{path} is not valid TOML: {error}. Mend or remove it.") from None


_KINDS = {dict: "a table", list: "a list", str: "text", int: "a whole number"}


def entry(table: Json, key: str, default: Any, where: object) -> Any:
    """Return a value of the same type as its default."""
    value = table.get(key, default)
    if type(value) is not type(default):
        kind = _KINDS.get(type(default), "true or false")
        raise AgentsError(f"{where}: {key} must be {kind}, not {value!r:.80}.")
    return value
