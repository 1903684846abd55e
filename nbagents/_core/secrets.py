"""Keep known keys out of errors, transcripts and the store."""

from __future__ import annotations

import os
import re

SECRET_NAME = re.compile(r"(API_?KEY|TOKEN|SECRET|SECRET_ACCESS_KEY|PASSWORD)$", re.IGNORECASE)

_known: tuple[str, ...] = ()


def remember(secret: object) -> None:
    """Have ``redact`` remove this key from now on."""
    global _known
    # Placeholder keys such as "EMPTY" or "not-needed" are ordinary words, in users' rows too.
    if not isinstance(secret, str) or len(secret) < 8 or secret.isdigit() or secret in _known:
        return
    if len(secret) >= 16 or secret.startswith("sk-") or any(map(str.isdigit, secret)):
        _known = tuple(sorted((*_known, secret), key=len, reverse=True))


def remember_environment() -> None:
    """Remember each environment variable that is named like a key."""
    for name, value in os.environ.items():
        if SECRET_NAME.search(name):
            remember(value)


def redact(text: str) -> str:
    for secret in _known:
        if secret in text:
            text = text.replace(secret, "[redacted]")
    return text
