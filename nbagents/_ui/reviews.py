"""The open results tables of this process, and how code reaches them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from nbagents._jobs.live_job import LiveJob


@dataclass(frozen=True)
class Subset:
    """Some rows of a job, each with what to show beside its answer: {title: (field, value)}."""

    title: str
    rows: Mapping[int, Mapping[str, tuple[str, Any]]]


class OpenReview(Protocol):
    job: LiveJob

    def follow_corrections(self) -> None: ...

    def narrow_to(self, subset: Subset) -> None: ...


OPEN = weakref.WeakSet[OpenReview]()


def correct(job: LiveJob, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Store corrections, and redraw every table: other jobs over these rows take them too."""
    job.correct(values)
    for review in list(OPEN):
        review.follow_corrections()
