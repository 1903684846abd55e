"""Codex's own jobs, replayed. docs/codex.md states each difference that is asserted here."""

import asyncio
import csv
import json
import re
import shutil
import warnings
from pathlib import Path

import pytest
from support.server import error, reports

import nbagents

CASES = Path(__file__).parents[1] / "data" / "codex_csv_jobs"
NESTED = {"z": 1, "a": {"é": [1.0, None, True, 'q"x,\ny']}, "big": 12345678901234567890}


def table(path):
    """Return a file's rows, with the job's id and the times masked if they have Codex's form."""
    text = Path(path).read_bytes().decode("utf-8-sig")
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", text)
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00", "TIME", text)
    return list(csv.reader(text.splitlines(keepends=True)))


def column(rows, name):
    return [row[rows[0].index(name)] for row in rows[1:]]


@pytest.fixture
def replay(server, folder):
    async def worker(seen):
        mode = seen.prompt.partition("MODE=")[2]
        if mode == "hang":
            await asyncio.Event().wait()
        if mode == "slow":  # It ends only when the row beside it has stopped the job.
            while not nbagents.job(nbagents.jobs()["id"][0]).progress.completed:
                await asyncio.sleep(0.05)
        return {
            "silent": "",
            "notobject": reports([1]),
            "http500": error(500, headers={"retry-after-ms": "1"}),
            "http429": error(429, headers={"retry-after-ms": "1"}) if seen.attempt < 2 else None,
            "stop": reports({"n": 1}, stop=True),
            "goodschema": reports({"score": 3}),
            "badschema": reports({"score": "high", "extra": True}),
            "nested": reports(NESTED),
        }.get(mode) or ("" if mode == "silent" else reports({"task": seen.prompt}))

    def run(name, **changes):
        case = json.loads((CASES / name / "case.json").read_text(encoding="utf-8"))
        shutil.copy(CASES / name / "input.csv", folder)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", nbagents.AgentsWarning)
            job = nbagents.spawn_agents_on_csv(**case["arguments"] | changes)
        theirs = [table(p) for p in (CASES / name).glob("*.csv") if p.name != "input.csv"]
        ours = table(job.summary()["output_csv_path"])
        return job, ours, theirs and theirs[0], case["tool_returned"]

    server.script = worker
    nbagents.configure(max_attempts=2)
    return run


SAME = ["basic", "bom_crlf", "empty_rows", "header_only", "ids_dup_blank", "quoting"]


@pytest.mark.parametrize("name", [*SAME, "stop_sequential", "stop_parallel"])
def test_the_export_and_summary_are_those_of_codex(replay, name):
    asks = {"system": "To end the job, report with stop=true."} if "stop" in name else {}
    job, ours, theirs, returned = replay(name, escape_formulas=False, on_missing="ask", **asks)
    assert [row[: len(theirs[0])] for row in ours] == theirs
    summary, expected = job.summary(), json.loads(returned)
    assert list(summary)[: len(expected)] == list(expected)
    for key in expected.keys() - {"job_id", "output_csv_path"}:
        assert summary[key] == expected[key]


def test_the_default_output_stands_beside_the_input(replay, folder):
    job, ours, *_ = replay("basic")
    assert job.summary()["output_csv_path"] == str(folder / f"input.agent-job-{job.id[:8]}.csv")
    assert column(ours, "task") == ["Review a.py for security", "Review b.py for perf"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dup_headers", "2 columns named 'v'"),
        ("empty_file", "input.csv is empty"),
        ("empty_instruction", "instruction must be text"),
        ("id_missing", "id_column 'nope' names no column"),
        ("ragged_long", "line 3: the row has 3 cells, but the header has 2"),
        ("template", "{nope} names no column"),
    ],
)
def test_bad_input_is_refused_before_any_request(replay, server, name, cause):
    with pytest.raises(nbagents.AgentsError, match=re.escape(cause)):
        replay(name)
    assert not server.requests


@pytest.mark.parametrize(("name", "cells"), [("latin1", ["café"]), ("ragged_short", ["1", ""])])
def test_files_that_codex_refuses_are_read(replay, name, cells):
    assert column(replay(name)[1], "v") == cells


def test_cells_are_not_templates_and_json_stays_whole(replay):
    ours = replay("template", instruction='{a}|{ B }|{{a}}|{"k": {"n": 1}}')[1]
    assert column(ours, "task")[1] == '{b}|x|{a}|{"k": {"n": 1}}'


def test_our_columns_step_aside_for_those_of_the_input(replay):
    _, ours, theirs, _ = replay("column_clash")
    assert ours[1][:-1] == theirs[1]
    assert ours[0][:8:2] == ["status", "v", "agent_item_id", "source_id"]
    assert column(ours, "agent_status") == ["completed"]


def test_a_job_in_which_every_row_fails_has_failed(replay):
    job, ours, theirs, returned = replay("all_fail")
    assert job.status == "failed"
    for name in "status", "result_json", "reported_at", "completed_at":
        assert column(ours, name) == column(theirs, name)
    listed = json.loads(returned)["failed_item_errors"]
    assert [list(f) for f in job.summary()["failed_item_errors"]] == [list(f) for f in listed]


def test_the_schema_is_enforced(replay):
    ours = replay("schema")[1]
    assert column(ours, "status") == ["completed", "failed"]
    assert column(ours, "score") == ["3", ""]


def test_a_report_ends_a_row_and_a_hang_times_out(replay, server, job_time):
    worker = server.script

    def script(seen):
        if seen.prompt.endswith("MODE=hang"):
            job_time.advance(6)
        return worker(seen)

    server.script = script
    ours = replay("timeout", max_runtime_seconds=5, max_concurrency=1)[1]
    assert column(ours, "status") == ["completed", "failed", "completed"]


def test_each_failure_has_its_own_cause_and_passing_faults_are_retried(replay):
    ours = replay("worker_modes")[1]
    errors = {
        i: e
        for i, e in zip(*(column(ours, n) for n in ("item_id", "last_error")), strict=True)
        if e
    }
    assert set(errors) == {"silent", "http500"}
    assert len(set(errors.values())) == 2
    assert json.loads(column(ours, "result_json")[3]) == {"result": [1]}
