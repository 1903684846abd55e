"""The job files of formats 1 and 2: their tables, their description and their reused answers."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

import duckdb

from nbagents._core.records import FORMAT, Answer
from nbagents._core.unread_files import UNREAD
from nbagents._core.values import Json, dumps
from nbagents._store import format

_STEPS = {  # Each takes a file from the format that is its key to the next one.
    1: "ALTER TABLE items ADD COLUMN reused_extra VARCHAR;",
    2: "ALTER TABLE items ADD COLUMN reused_at BIGINT;",
}
_TAG = re.compile(r"(match|dedupe|reduce|evaluate|discover) [0-9a-f]{6,8}\b")
_EXTRAS = {"./confidence": "confidence", "./samples": "samples"}
_SAMPLE = "SELECT DISTINCT task_key FROM items ORDER BY 1 LIMIT 16"


def upgrade(db: duckdb.DuckDBPyConnection, version: int) -> None:
    """Migrate a file that is open for writing, whole or not at all."""
    views = "".join(f"DROP VIEW {view};" for view in format.VIEWS)
    steps = "".join(_STEPS[step] for step in range(version, FORMAT))
    stamp = f"UPDATE store_format SET version = {FORMAT};"
    db.execute(f"BEGIN; {views} {steps} {format.VIEW_DEFINITIONS} {stamp} COMMIT")


def info(db: duckdb.DuckDBPyConnection, stored: Json) -> Json:
    sample = [key for (key,) in db.execute(_SAMPLE).fetchall()]
    account, group = placed(stored["id"], stored["name"], stored.get("carried", {}))
    terms = recipe(stored["recipe"])
    if stored["layout"].get("confidences") and not terms["workers"]:  # Its call was not stored.
        way = stored["parts"].get("confidence= or samples=", "logprobs").split()
        terms["workers"] = {"samples": int(way[0])} if way[1:] else {"confidence": True}
    question = stored["identity"] if terms["reuse"] else ""
    return stored | {
        "format": 2,
        "account": [account, question, sample],
        "owns_account": group is None,
        "group": stored["id"] if "cascade" in stored["recipe"] else group,
        "composed": group is not None and not group.startswith("evaluate"),
        "recipe": terms,
    }


def placed(job_id: str, name: str, carried: Mapping[str, float]) -> tuple[str, str | None]:
    """Return a job's account and group. A verb's jobs had one tag at the start of their names."""
    tag = found[0] if (found := _TAG.match(name)) else None
    return tag or next(iter(carried), job_id), tag


def recipe(stored: Json) -> Json:
    """Format 1 stored the cap only inside the call, and format 2 its wrappers in two places."""
    call = stored["call"] or {}
    given = {name: (call | stored).get(name) for name in ("split", "confidence", "samples")}
    usual = {"max_cost": call.get("max_cost"), "reuse": call.get("reuse", True)}
    return usual | {"workers": {name: value for name, value in given.items() if value}} | stored


def parted(files: Mapping[str, str]) -> tuple[Json, Json]:
    """Return what an answer rests on, and its extras. Those formats kept both in one mapping."""
    extra = {name: json.loads(files[key]) for key, name in _EXTRAS.items() if key in files}
    if "samples" in extra:
        extra["samples"] = [{"result": sample} for sample in extra["samples"]]
    if causes := " ".join(cause for key, cause in files.items() if key.startswith(UNREAD)):
        extra["unread"] = causes
    return {key: value for key, value in files.items() if key not in _EXTRAS}, extra


def answer(result: str, files: str | None) -> Answer:
    rests_on, extra = parted(json.loads(files)) if files else ({}, {})
    return Answer(result, dumps(rests_on) if rests_on else None, dumps(extra) if extra else None)
