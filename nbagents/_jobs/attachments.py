"""A job's attachments: which calls can take them, and loading those of one row."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.faults import JobFault, RowFault
from nbagents._core.model import Part
from nbagents._core.state import JobState
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import Json
from nbagents._documents import loading
from nbagents._jobs import workers
from nbagents._jobs.plan import Plan
from nbagents._tables import attachments
from nbagents._tools import credentials


def check_call(plan: Plan) -> None:
    workers.require(plan.config, plan.call, "attachments=", "attachments")
    if plan.call.examples is not None:
        raise AgentsError("examples= cannot show attachments. Describe the examples in system=.")
    loading.require_packages()


def references(state: JobState, row: int) -> list[Json]:
    found: list[Json] = json.loads(state.items.rows[row]).get(ATTACHMENTS, [])
    return found if state.info.layout["template"].get("files") else []


def held(frame: pd.DataFrame | None, row: int) -> Callable[[Json], Any]:
    """Return a function that finds a row's attachments that are cells, and not files."""

    def find(reference: Json) -> Any:
        if frame is None or (source := attachments.in_frame(frame, row, reference)) is None:
            raise JobFault(
                f"The attachments in {reference['column']!r} were in memory, and are not stored. "
                "Run the call that started this job again: its finished rows are reused."
            )
        return source

    return find


async def load(plan: Plan, state: JobState, frame: pd.DataFrame | None, row: int) -> list[Part]:
    """Load a row's attachments. Raises ``RowFault`` with the cause if one cannot be sent."""
    assert plan.config.profile.model is not None
    pixels = plan.config.profile.model.image_pixels
    split = any("parts" in wrapper.needs for wrapper in plan.config.wrappers)
    await loading.decoded(_refuse_credentials, found := references(state, row))
    return await loading.load_all(found, held(frame, row), pixels, split=split)


def _refuse_credentials(found: list[Json]) -> None:
    for reference in (one for one in found if "path" in one):
        path = Path(reference["path"])
        # What is no file fails its row when it is loaded, with that cause.
        if os.path.isfile(path) and credentials.held_in(path, Path(path.anchor)):
            raise RowFault(
                f"refused attachment: {reference['name']} holds credentials, so it is not sent. "
                "If the task needs it, copy it to another name, without its secrets."
            )
