"""``Workspace(store=None)``: a store is named by a folder, and this one's is never made."""

from __future__ import annotations

import io
import tempfile
import uuid
from pathlib import Path
from typing import IO

_NAME = "(memory) "


def new_folder() -> str:
    return f"{_NAME}{uuid.uuid4().hex[:12]}"


def applies(folder: Path) -> bool:
    return folder.name.startswith(_NAME)


def temporary_file(store: Path) -> IO[bytes]:
    return io.BytesIO() if applies(store) else tempfile.TemporaryFile()
