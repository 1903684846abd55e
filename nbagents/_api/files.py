"""``nbagents.files``: a folder as a frame."""

from __future__ import annotations

import glob
import os

import pandas as pd

from nbagents._core.errors import AgentsError

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def files(pattern: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a row for each file that matches a pattern, in the order of their paths.

    ``**`` matches any number of folders, and a folder stands for all the files below it. Letter
    case does not matter in the file's name, and hidden files are left out.

    Returns
    -------
    DataFrame
        ``path``, ``size`` in bytes, and ``modified`` in UTC.

    Examples
    --------
    >>> nbagents.files("*.csv").path.tolist()
    """
    given = os.path.expanduser(os.fspath(pattern))
    if os.path.isdir(given):
        given = os.path.join(glob.escape(given), "**", "*")
    folder, name = os.path.split(given)
    if "[" not in name:  # Scanners write .PDF, and cameras .JPG.
        name = "".join(
            f"[{c.lower()}{c.upper()}]" if c.isascii() and c.isalpha() else c for c in name
        )
    where = glob.escape(folder) if os.path.isdir(folder) else folder
    found = (
        [given] if os.path.isfile(given) else glob.glob(os.path.join(where, name), recursive=True)
    )
    paths = sorted(
        {p for p in found if os.path.isfile(p) and os.path.basename(p).lower() not in _SYSTEM_FILES}
    )
    if not paths:
        raise AgentsError(f"No file matches {os.fspath(pattern)!r}, seen from {os.getcwd()}.")
    stats = list(map(os.stat, paths))
    modified = pd.to_datetime([stat.st_mtime_ns // 1000 for stat in stats], unit="us", utc=True)
    return pd.DataFrame({"path": paths, "size": [s.st_size for s in stats], "modified": modified})
