"""Naming each row of a table of any size, so that its lot does not depend on its position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbagents._core.values import digest

_ROW = np.dtype([("text", ">u8", 2), ("rest", ">u8"), ("position", "i8"), ("kind", "i4")])
_FILES, _READ_ROWS = 256, 50_000


class Ticket(NamedTuple):
    """One row. If no other has its ``text``, its ``key`` is the one that it has in a frame."""

    position: int
    kind: int
    text: str
    name: str  # of its text, its other cells, and its number among rows equal in both
    alone: bool

    @property
    def key(self) -> str:
        return self.text if self.alone else digest(self.name)

    def lot(self, seed: int) -> float:
        return int(digest(f"{seed} {self.key}")[:13], 16) / 16**13


class Lottery:
    """Digests of rows in temporary files. Equal ones share a file, so each is counted alone."""

    def __init__(self, folder: Path) -> None:
        self._by_text, self._by_row = folder / "text", folder / "row"
        self._by_text.mkdir()
        self._by_row.mkdir()

    def add(
        self, texts: Sequence[str], rests: Sequence[str], start: int, kinds: Sequence[int]
    ) -> None:
        """Add rows, given the digests of what the model saw and of their other cells."""
        rows = np.empty(len(texts), _ROW)
        rows["text"], rows["rest"] = _numbers(texts), _numbers(rests)[:, 0]
        rows["position"], rows["kind"] = np.arange(start, start + len(rows)), kinds
        _spread(rows, rows["text"][:, 0], self._by_text)

    def tickets(self) -> Iterator[Ticket]:
        """Yield each row, in no order. It can be done once."""
        for path in sorted(self._by_text.iterdir()):
            counts = Counter(text for rows in _read(path) for text in rows["text"][:, 1].tolist())
            for rows in _read(path):
                alone = np.array([counts[text] == 1 for text in rows["text"][:, 1].tolist()])
                for position, kind, text, rest in _listed(rows[alone]):
                    yield Ticket(position, kind, text, f"{text} {rest} 1", True)
                # One text may be that of most rows, which then are spread by their other cells.
                twins = rows[~alone]
                _spread(twins, twins["text"][:, 0] ^ twins["rest"], self._by_row)
            path.unlink()
        for path in sorted(self._by_row.iterdir()):
            seen = Counter[tuple[str, int]]()
            for position, kind, text, rest in (
                row for rows in _read(path) for row in _listed(rows)
            ):
                seen[text, rest] += 1
                yield Ticket(position, kind, text, f"{text} {rest} {seen[text, rest]}", False)


def _numbers(digests: Sequence[str]) -> NDArray[Any]:
    return np.frombuffer(bytes.fromhex("".join(digests)), ">u8").reshape(-1, 2)


def _spread(rows: NDArray[Any], by: NDArray[Any], folder: Path) -> None:
    order = np.argsort(files := by % _FILES, kind="stable")
    numbers, starts = np.unique(files[order], return_index=True)
    for number, part in zip(numbers, np.split(rows[order], starts[1:]), strict=False):
        with (folder / str(number)).open("ab") as file:
            file.write(part.tobytes())


def _read(path: Path) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        while data := file.read(_READ_ROWS * _ROW.itemsize):
            yield np.frombuffer(data, _ROW)


def _listed(rows: NDArray[Any]) -> Iterator[tuple[int, int, str, int]]:
    texts = rows["text"].tobytes().hex(" ", 16).split()
    columns = (rows[name].tolist() for name in ("position", "kind"))
    return zip(*columns, texts, rows["rest"].tolist(), strict=True)
