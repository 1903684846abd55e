"""The events of formats 1 and 2, as today's state and ledger take them. Transcripts stay as stored.

A job of those formats may have gone on since, so today's events pass through unchanged.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nbagents._core.events import NO_ROW, Event, history, starts_row
from nbagents._core.model import ToolCall
from nbagents._core.secrets import MARK
from nbagents._core.values import Json, dumps
from nbagents._store.migrations import job_files

_CAUSES = {"interrupted": "interrupt", "max_cost": "cap"}
_ENDS = ("completed", "failed", "requeued", "closed")
_OF_TURNS = ["spawned", "forked", "prompt", "message", "tool_call", "tool_result", "decision"]
_OF_TURNS += ["interaction", "part", "checkpoint", "sample"]


def kinds_for(wanted: Sequence[str]) -> list[str]:
    """Return the stored kinds that events of the wanted kinds are made from."""
    return [*wanted, *_ENDS, "batch", "cascade", *(_OF_TURNS if "step" in wanted else ())]


def upgraded(stored: Iterable[Event]) -> Iterator[Event]:
    repairs = defaultdict[int, int](int)  # of each row, in batches
    lines: dict[str, dict[int, int]] = {}  # of each batch, by row
    unfinished = defaultdict[int, list[Event]](list)  # the events of each row that has not ended
    for event in stored:
        kind, row, data = event.kind, event.row, event.data
        if kind in _OF_TURNS or kind == "step":
            unfinished[row].append(event)
        elif kind in ("completed", "failed"):
            unfinished.pop(row, None)
        if kind in _ENDS and "batch" in data:
            yield from _back_from_batch(event, repairs)
            data = {key: value for key, value in data.items() if key != "batch"}
        elif kind == "batch" and "rows" in data and "steps" not in data:
            lines[data["batch"]] = {row: line for line, row in enumerate(data["rows"])}
            data = data | {"steps": [{"name": f"reply {repairs[r] + 1}"} for r in data["rows"]]}
        elif kind == "usage" and "batch" in data and "line" not in data:
            data = data | {"line": lines.get(data["batch"], {}).get(row, -1)}
        yield from _plain(event._replace(data=data))
    for events in unfinished.values():
        if all(event.kind != "step" for event in events):
            yield from _finished_steps(events)


def _plain(event: Event) -> Iterator[Event]:
    kind, data = event.kind, event.data
    if kind == "completed" and data.get("files") and "extra" not in data:
        files, extra = job_files.parted(data["files"])
        data = data | {"files": files, "extra": extra}
    elif kind == "terms":
        data = {"recipe": job_files.recipe(data["recipe"])}
    elif kind == "job" and "cause" not in data:
        said = (data.get("error") or "").partition(":")[0].rstrip(".")
        data = data | {"cause": _CAUSES.get(said, "")}
    elif kind == "usage" and data["cost"] and data["cost"] == data.get("held"):
        if not (data["input_tokens"] or data["output_tokens"]):  # Format 1 called that a cost.
            data = data | {"cost": 0.0, "held": 0.0, "reserved": data["held"]}
    elif kind == "forked" and "turns" in data:  # It only took up an interrupted row.
        return
    elif kind == "cascade":
        event = event._replace(kind="facts")
        if "report" in data:
            yield _step(event, "decision", {k: data[k] for k in ("results", "choices", "report")})
    yield event._replace(data=data)


def _step(event: Event, name: str, value: Json | None, order: int = 0) -> Event:
    return Event(event.at + order * 1e-6, "step", event.row, "", {"name": name, "value": value})


def _back_from_batch(event: Event, repairs: dict[int, int]) -> Iterator[Event]:
    tried, back = event.data.get("tried", {}), {"batch": event.data["batch"]}
    if "repair" in tried:
        repairs[event.row] += 1
        yield _step(event, f"reply {repairs[event.row]}", {"text": tried["answer"]})
    elif tried:
        back["tried"] = tried
    elif event.kind != "requeued":
        for number in range(repairs.pop(event.row, 0)):
            yield _step(event, f"reply {number + 1}", None)
    yield Event(event.at, "batch", event.row, "", back)


def _finished_steps(events: Sequence[Event]) -> Iterator[Event]:
    """Yield the samples or turns that a row could go on from. Parts overlapped, so none holds."""
    if events[0].row == NO_ROW or any(event.kind == "part" for event in events):
        return
    if votes := [event for event in events if event.kind == "sample" and "results" in event.data]:
        if not any(event.kind == "checkpoint" and event.data["files"] for event in events):
            for number, sample in enumerate(json.loads(votes[-1].data["results"]), 1):
                yield _step(votes[-1], f"sample {number}", {"result": {"result": sample}}, number)
    elif own := _to_last_checkpoint(events):
        for order, (name, value) in enumerate(_turns(own).items()):
            yield _step(own[-1], name, value, order)


def _to_last_checkpoint(events: Sequence[Event]) -> list[Event]:
    own, found = list[Event](), list[Event]()
    for event in events:
        data = event.data
        if starts_row(event):
            own = [event]
        elif own and event.agent == own[0].agent:
            own.append(event)
            denied = event.kind == "decision" and not data["approved"]
            broke = event.kind == "tool_result" and data.get("failed") and data.get("broken", True)
            hidden = event.kind in ("message", "tool_call") and MARK in dumps(data)
            if denied or hidden or event.kind == "interaction" or (broke and _is_users(data)):
                own = []
            elif event.kind == "checkpoint":
                found = own[:]
    return found


def _is_users(result: Json) -> bool:
    return result["name"] not in ("read_file", "list_files", "search_files", "apply_patch", "shell")


def _turns(own: Sequence[Event]) -> dict[str, Json]:
    marks = [event.data["files"] for event in own if event.kind == "checkpoint"]
    files = {name: digest for each in marks for name, digest in each.items()}
    done = {"files": files} | ({"effect": "approved"} if files.get("./writes") else {})
    steps: dict[str, Json] = {}
    name, before, turns = "", "", 0
    for event in history(own):
        kind, data = event.kind, event.data
        joins = kind == "tool_call" and (data.get("same_turn") or before == "message")
        if kind in ("message", "tool_call") and not joins:
            name = f"reply {(turns := turns + 1)}"
            reasoning = data.get("echo", {}).get("items", [])
            steps[name] = {"text": data.get("text", ""), "calls": [], "reasoning": reasoning}
        if kind == "tool_call":
            steps[name]["calls"].append([data["id"], data["name"], data["arguments"]])
        elif kind == "tool_result":
            calls = steps[name]["calls"]
            result = {"output": data["output"], "failed": data["failed"]}
            call = f"{name}/call {len(calls) - 1} {ToolCall(*calls[-1]).signature}"
            steps[call] = {"result": result, **done}
        before = kind
    return steps
