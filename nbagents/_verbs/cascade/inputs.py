"""What a cascade's classifier reads: a column of vectors, or the embedded cells of each row."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.values import as_text, loads_in_batches
from nbagents._jobs import embeddings
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells

_CHECKED = 100  # vectors before the job starts. It reads them all before it spends anything.


def check(prepared: PreparedCall, embedder: object) -> None:
    """Refuse an embedder that cannot tell this call's rows apart."""
    if (column := _column(prepared, embedder)) is not None:
        if len(column):
            embeddings.of_column(column.dropna().iloc[:_CHECKED])
        return
    try:
        embeddings.check(embedder)
    except AgentsError as error:
        if not isinstance(embedder, str):
            raise
        raise AgentsError(
            f"{error} {suggest(embedder, cells.headers(prepared.table.frame))}"
        ) from None
    if prepared.table.layout.template.files:
        raise AgentsError(
            "A Cascade's embedder reads only text, and these rows have attachments. Pass a column "
            "of their vectors as embedder=, or a model that reads them as cheap=."
        )


def vectors(
    prepared: PreparedCall,
    embedder: object,
    rows: Sequence[int],
    run: Callable[[PreparedCall], LiveJob],
    name: str,
) -> np.ndarray:
    if (column := _column(prepared, embedder)) is not None:
        if any(str(cell).endswith("not stored]") for cell in column.dropna().iloc[:1]):
            raise AgentsError(
                f"The vectors in {column.name!r} are not stored with the job. Run the call that "
                "started it again: its finished rows are reused."
            )
        return embeddings.of_column(column.iloc[list(rows)])
    seen = prepared.table.layout.template.seen
    parsed = loads_in_batches([prepared.items.rows[row] for row in rows])
    texts = [
        "\n".join([as_text(row[name]) for name in seen])
        for row in itertools.chain.from_iterable(parsed)
    ]
    return embeddings.vectors(texts, embedder, prepared.plan, run, name, seen)


def _column(prepared: PreparedCall, embedder: object) -> pd.Series[Any] | None:
    frame = prepared.table.frame
    names = cells.headers(frame)
    named = isinstance(embedder, str) and embedder in names
    return frame.iloc[:, names.index(str(embedder))] if named else None
