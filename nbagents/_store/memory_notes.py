"""The notes of a store that writes nothing to disk."""

from __future__ import annotations

from nbagents._store import memory
from nbagents._store.notes import Notes


class MemoryNotes(Notes):
    """Notes whose files are bytes in the store's ``Memory``."""

    @property
    def _files(self) -> dict[str, bytes]:
        held = memory.of(self._folder)
        assert held is not None
        return held.files

    def version(self, topic: str) -> int:
        return hash(self._read(topic))

    def _read(self, topic: str) -> bytes:
        return self._files.get(self._path(topic).name, b"")

    def _append(self, topic: str, data: bytes) -> None:
        self._replace(topic, self._read(topic) + data)

    def _replace(self, topic: str, data: bytes) -> None:
        self._files[self._path(topic).name] = data
