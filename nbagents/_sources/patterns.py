"""Paths and patterns of files."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Sequence
from pathlib import Path

from nbagents._core.errors import AgentsError


def files_of(patterns: Sequence[str]) -> list[Path]:
    """Return the files in the order given, and those of one pattern by name."""
    found: list[str] = []
    for pattern in patterns:
        if os.path.isdir(pattern):
            example = os.path.join(pattern, "*.parquet")
            raise AgentsError(f"{pattern} is a folder. Give a pattern, such as {example}.")
        names = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not (files := sorted(filter(os.path.isfile, names))):
            raise AgentsError(f"No file matches {pattern}. Check the path.")
        found += files
    return list(map(Path, dict.fromkeys(found)))


def absolute(given: str | os.PathLike[str]) -> str:
    """Return a pattern that means the same after the working folder has changed."""
    text = os.path.expanduser(given)
    if "://" in text:
        raise AgentsError(
            f"{text} is not on this machine. Read it with DuckDB, Polars or Dask, and pass that."
        )
    if os.path.exists(text):
        return os.path.abspath(text)
    return os.path.join(glob.escape(os.getcwd()), text)


def covers(pattern: str, path: Path) -> bool:
    """Say if a file, a folder or a pattern leads to ``path``, or would once that is written."""
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    if os.path.isdir(pattern):
        return path.resolve().is_relative_to(Path(pattern).resolve())
    if os.path.exists(pattern):
        return _same(pattern, path)
    folder, name = os.path.split(os.path.join(pattern, "*") if pattern.endswith("**") else pattern)
    folders = glob.glob(folder, recursive=True) if folder else ["."]
    for place in path, path.resolve():
        if fnmatch.fnmatch(place.name, name) and any(_same(f, place.parent) for f in folders):
            return True
    return path.exists() and any(_same(f, path) for f in glob.iglob(pattern, recursive=True))


def _same(name: str, path: Path) -> bool:
    try:
        return path.samefile(name)
    except (OSError, ValueError):
        return False
