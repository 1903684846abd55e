"""Sealing the part of a note that describes its row, for a file that goes into git.

A sealed line keeps the note's readable fields, and has some of these:

- ``note``: its id. Several lines may have one, and all go when a line with that id is ``ended``.
- ``sealed``: the ``HIDDEN`` fields. If the line has a ``tag``, the secret is the digest that the
  tag stands for. Otherwise it is the key of the ``rows_lock``.
- ``named``: its row's id and files, under the key of the ``rows_lock``, to know an edited row.
- ``locks``: the lock of each column whose key further hides that column's digests.
- ``form``: what the tag stands for, if not a row's text.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import json

from nbagents._core import row_locks
from nbagents._core.values import Json, digest, dumps

HIDDEN = ("at", "row", "sample", "drawn", "origin")
OF_SEAL = ("sealed", "tag", "named", "rows_lock", "locks", "form", "size", "released")

_CHECK_BYTES = 12


def tag_of(secret: str) -> str:
    return digest(f"tag {secret}")[:16]


def name_of(key: str) -> str:
    """Return the name by which notes refer to a key and to its lock."""
    return digest(f"name {key}")[:12]


def under(key: str, text: str) -> str:
    """Return a digest in the place of another, which only a holder of the key can work out."""
    return row_locks.tag(key.encode(), text)


def line_of(note: Json, secret: str) -> Json:
    """Return a note with its hidden fields sealed."""
    hidden = {name: note[name] for name in HIDDEN if name in note}
    return {n: v for n, v in note.items() if n not in hidden} | {"sealed": seal(hidden, secret)}


def names_in(at: Json) -> Json:
    """Return what names a row whatever its text is."""
    return {name: at[name] for name in ("id", "files", "nonce") if name in at}


def seal(value: Json, secret: str) -> str:
    """Encrypt in the SIV construction: the HMAC of the text is also the stream's nonce."""
    text = dumps(value).encode()
    check = _check(text, secret)
    return base64.b64encode(check + _with_stream(text, secret, check)).decode()


def opened(sealed: str, secret: str) -> Json | None:
    """Return what was sealed, or None if the secret is wrong or the text was changed."""
    try:
        data = base64.b64decode(sealed)
    except ValueError:
        return None
    text = _with_stream(data[_CHECK_BYTES:], secret, check := data[:_CHECK_BYTES])
    return json.loads(text) if hmac.compare_digest(check, _check(text, secret)) else None


def _check(text: bytes, secret: str) -> bytes:
    return hmac.digest(f"check {secret}".encode(), text, "sha256")[:_CHECK_BYTES]


def _with_stream(data: bytes, secret: str, check: bytes) -> bytes:
    stream = hashlib.shake_256(f"stream {secret} ".encode() + check).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
