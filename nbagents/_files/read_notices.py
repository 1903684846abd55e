"""Notices about a file, in the errors that follow them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from nbagents._core.errors import AgentsError


@contextlib.contextmanager
def explained(notices: Sequence[str | None]) -> Iterator[None]:
    """Add what was guessed about a file to an error, which a wrong guess may have caused."""
    try:
        yield
    except AgentsError as error:
        if not any(notices):
            raise
        raise AgentsError(" ".join([str(error), *filter(None, notices)])) from None
