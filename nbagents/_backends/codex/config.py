"""What Codex will make of its arguments and its configuration files."""

from __future__ import annotations

import contextlib
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._backends.external import KEY_NAME, LIMIT_NAME, without_keys
from nbagents._config.files import project_folders, read_toml
from nbagents._core import secrets
from nbagents._core.values import Json, file_digest, plain
from nbagents._models.openai.model import OPENAI_URL

_LONG = {
    **{"-a": "--ask-for-approval", "-c": "--config", "-C": "--cd"},
    **{"-m": "--model", "-p": "--profile", "-s": "--sandbox"},
}
# The rest of the file is about Codex's own interface, and Codex rewrites some of it as it runs.
_SHAPING = (
    *("model", "model_reasoning_effort", "model_verbosity", "model_instructions_file"),
    *("developer_instructions", "instructions", "personality", "web_search", "tools"),
    *("mcp_servers", "sandbox_workspace_write", "skills"),
)
_AGENTS_MD = ("AGENTS.md", "AGENTS.override.md")


def options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each option's long name, with the text that is its value if it takes one."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            name, joined, value = argument.partition("=")
            yield name, value if joined else following
        elif argument.startswith("-"):
            yield _LONG.get(argument[:2], argument[:2]), argument[2:].lstrip("=") or following


def overrides(arguments: Sequence[str]) -> Json:
    """Return the settings that arguments make, by dotted name."""
    found: Json = {}
    for name, value in options(arguments):
        if name == "--config":
            key, _, text = value.partition("=")
            try:
                found |= _flat({key.strip(): tomllib.loads(f"value = {text}")["value"]})
            except tomllib.TOMLDecodeError:  # Codex takes it as a string too.
                found[key.strip()] = text.strip()
    if model := dict(options(arguments)).get("--model"):
        found["model"] = model
    return found


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


class Configuration:
    """Codex's settings by dotted name. With a ``folder``, its project's count if it is trusted."""

    def __init__(
        self, arguments: Sequence[str], env: Mapping[str, str], folder: Path | None = None
    ) -> None:
        self._arguments, self._env = arguments, env
        self.home = Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))
        given = dict(options(arguments))
        files = [] if "--ignore-user-config" in given else [self.home / "config.toml"]
        files += [self.home / f"{given['--profile']}.config.toml"] if "--profile" in given else []
        self.settings = _read(files)
        steps = project_folders(folder) if folder else []
        if any(self.settings.get(f"projects.{step}.trust_level") == "trusted" for step in steps):
            self.settings |= _read([step / ".codex" / "config.toml" for step in steps])
        self.settings |= overrides(arguments)

    @property
    def server(self) -> str:
        provider = self.settings.get("model_provider", "openai")
        url = self.settings.get(f"model_providers.{provider}.base_url")
        if provider == "openai":
            url = self.settings.get("openai_base_url") or OPENAI_URL
        return without_keys(str(url)) if url else str(provider)

    def has_mcp_server(self, name: str) -> bool:
        return any(key.startswith(f"mcp_servers.{name}.") for key in self.settings)

    def remember_keys(self) -> None:
        """A command may be able to read these files, and print them into a transcript."""
        login: Json = {}
        with contextlib.suppress(OSError, ValueError, AttributeError):
            login = _flat(json.loads((self.home / "auth.json").read_bytes()))
        for name, value in (login | self.settings).items():
            if name.endswith(("env_key", "env_var")):
                secrets.remember(self._env.get(str(value)))
            elif KEY_NAME.search(name):
                secrets.remember(str(value).removeprefix("Bearer "))
        for name, value in self._env.items():
            if secrets.SECRET_NAME.search(name):
                secrets.remember(value)

    def identity(self) -> Json:
        given = overrides(self._arguments)
        settings = {
            name: secrets.redact(json.dumps(plain(value)))
            for name, value in sorted(self.settings.items())
            if name in given or name.partition(".")[0] in _SHAPING
            if not (KEY_NAME.search(name) or LIMIT_NAME.search(name))
        }
        return {
            "arguments": [
                [name, "" if value.startswith("-") else value]
                for name, value in options(self._arguments)
                if name != "--config"
            ],
            "settings": settings,
            "server": self.server,
            "agents_md": [file_digest(self.home / name) for name in _AGENTS_MD],
        }


def project_files(folder: Path) -> list[Path]:
    """Return the files that Codex reads by itself in this folder, if they exist."""
    names = (*_AGENTS_MD, ".codex/config.toml")
    paths = [step / name for step in project_folders(folder) for name in names]
    return [path for path in paths if path != Path.home() / ".codex" / "config.toml"]


def _read(files: Sequence[Path]) -> Json:
    return {k: v for path in files if path.is_file() for k, v in _flat(read_toml(path)).items()}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Json:
    found: Json = {}
    for key, value in table.items():
        found |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return found
