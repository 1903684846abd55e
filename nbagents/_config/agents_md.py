"""The AGENTS.md files that apply to a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nbagents._config.files import Layer, codex_home, entry, project_folders, read_text
from nbagents._core.errors import AgentsError
from nbagents._tools import credentials

_NAMES = ("AGENTS.override.md", "AGENTS.md")


def read_agents_md(folder: Path, layers: Sequence[Layer], trust: bool) -> tuple[str, list[str]]:
    """Return the text, from the home folder's down to this folder's, and notices about it."""
    budget, fallbacks = 32 * 1024, list[str]()
    for layer in layers:
        budget = entry(layer.config, "project_doc_max_bytes", budget, layer.path)
        fallbacks = entry(layer.config, "project_doc_fallback_filenames", fallbacks, layer.path)
    home = _first(codex_home(), _NAMES)
    texts, notices = [read_text(home)] if home else [], []
    steps = project_folders(folder) if budget > 0 else []
    size = 0
    for step in steps:
        if not (path := _first(step, (*_NAMES, *map(str, fallbacks)))) or path == home:
            continue
        if not trust and not path.resolve().is_relative_to(steps[0]):
            notices.append(f"{path} leads out of the project, so only trust=True reads it.")
            continue
        if credentials.held_in(path, step):
            notices.append(f"{path} holds credentials, so it is not read as instructions.")
            continue
        texts.append(read_text(path))
        size += len(texts[-1].encode())
        if size > budget:
            raise AgentsError(
                f"With {path}, the project's instructions have {size:,} bytes, past the limit of "
                f"{budget:,}. Shorten them, or raise project_doc_max_bytes in .codex/config.toml."
            )
    return "\n\n".join(filter(None, map(str.strip, texts))), notices


def _first(folder: Path, names: Sequence[str]) -> Path | None:
    paths = (folder / name for name in names)
    return next((path for path in paths if path.is_file() and path.stat().st_size), None)
