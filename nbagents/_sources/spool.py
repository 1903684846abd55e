"""Rows that are put aside to be read again."""

from __future__ import annotations

import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nbagents._core.errors import AgentsError
from nbagents._sources.source import Source

_IN_MEMORY = 16_000_000


class Spool:
    """Tables in memory or, once they are many, in a file that ends with the process."""

    def __init__(self, folder: Path | None = None, *, on_disk: bool = True) -> None:
        self.rows = self.weight = 0
        self._folder = folder
        most = _IN_MEMORY if on_disk else 0  # which is no limit
        place = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(most, dir=place)  # noqa: SIM115
        self._places: list[tuple[int, int]] = []
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)

    def add(self, table: pa.Table) -> None:
        buffer, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
            writer.write_table(table)
        try:
            with self._lock:
                self._places.append((self._file.seek(0, 2), self._file.write(buffer.getvalue())))
        except OSError as error:
            raise AgentsError(
                f"Cannot put rows aside in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror}. Make room there, or set TMPDIR to another folder."
            ) from None
        self.rows, self.weight = self.rows + len(table), self.weight + table.nbytes

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.table, range(len(self._places)))

    def table(self, number: int) -> pa.Table:
        start, size = self._places[number]
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pa.ipc.open_stream(data).read_all()


class SpooledSource(Source):
    """A source that is read once, and whose rows are put aside."""

    @property
    @abstractmethod
    def _spool(self) -> Spool: ...

    def parts(self) -> Iterator[pa.Table]:
        return iter(self._spool)

    def size(self) -> tuple[int | None, int | None]:
        return self._spool.rows, self._spool.weight
