"""The files that a row names and its worker could not read.

Such a row fails. Releases up to format 2 stored its answer, with the cause among its dependencies.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

UNREAD = "./unread "  # a key among dependencies: then a path, with the cause
FAILURE = "unread file: "  # the start of such a row's error
_LISTED = 5


def causes(files: Mapping[str, str]) -> str:
    return " ".join(cause for key, cause in files.items() if key.startswith(UNREAD))


def notice(unread: Mapping[int, str], ids: Sequence[str]) -> str:
    rows = sorted(unread)
    listed = [ids[row] for row in rows[:_LISTED]] + ["…"] * (len(rows) > _LISTED)
    return (
        f"{len(rows):,} of {len(ids):,} rows were answered though a file that they name could not "
        f"be read: {', '.join(listed)} ({unread[rows[0]][:400].rstrip('.')}). The same call asks "
        "those rows again."
    )
