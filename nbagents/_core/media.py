"""Recognising an image or a PDF in a cell, and the text that stands for it in a stored row."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path
from typing import Any

PDF = "application/pdf"
_SIGNATURES = {
    b"%PDF-": PDF,
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"II*\x00": "image/tiff",
    b"MM\x00*": "image/tiff",
}
ORIENTATION = 0x0112  # EXIF's tag


def mime_of(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    if data[:2] == b"BM" and data[6:10] == bytes(4):
        return "image/bmp"
    if data[4:8] == b"ftyp" and data[8:12] in (b"avif", b"heic", b"heix", b"mif1"):
        return "image/avif" if data[8:12] == b"avif" else "image/heic"
    return next((mime for start, mime in _SIGNATURES.items() if data.startswith(start)), None)


def is_image(value: Any) -> bool:
    """Say if a value is one of Pillow's images, without importing Pillow."""
    # While another thread imports it, the module is listed but may not have its class yet.
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def is_media(value: Any) -> bool:
    return mime_of(value) is not None if isinstance(value, bytes) else is_image(value)


def unread_file(image: Any) -> Path | None:
    """Return the file of an image that is only opened. Reading it would keep all its pixels."""
    unread = getattr(image, "tile", None) and getattr(image, "filename", None) and not image.tell()
    same = unread and image.format != "TIFF" and not getattr(image, "decoderconfig", None)
    return Path(image.filename).absolute() if same and Path(image.filename).is_file() else None


def digest_of(value: Any) -> str:
    """Digest bytes, a file or an image. A file and its bytes have the same digest."""
    if is_image(value):
        value = unread_file(value) or value
    if isinstance(value, Path):
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    if is_image(value):
        about = (value.mode, value.size, value.getpalette(), value.getexif().get(ORIENTATION))
        value = repr(about).encode() + value.tobytes()
    return hashlib.sha256(value).hexdigest()[:32]


def mark(digest: str) -> str:
    return f"[attachment {digest}]"
