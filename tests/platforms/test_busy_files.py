"""Files that a reader or a virus scanner holds, which Windows then refuses to everyone else."""

import asyncio
import collections
import errno
import os
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from support import python, rows, until

import nbagents

STORE = Path(".nbagents")


@pytest.fixture
def refuse(monkeypatch, folder):
    """Return a function that takes a rule for refusing, and returns the refusals so far."""

    def install(rule):
        refused = []

        def guard(owner, action, target):
            usual = getattr(owner, action)

            def guarded(*args, **options):
                path = Path(args[target]).absolute()
                if path.is_relative_to(folder) and rule(action, path):
                    refused.append((action, path.suffix))
                    raise PermissionError(errno.EACCES, "Access is denied", str(path))
                return usual(*args, **options)

            monkeypatch.setattr(owner, action, guarded)

        guard(os, "replace", 1)
        guard(os, "unlink", 0)
        guard(Path, "open", 0)
        return refused

    return install


@pytest.fixture
def impatient(monkeypatch):
    """Make any refusal a lasting one."""
    monkeypatch.setattr("nbagents._core.busy_files._PATIENCE_SECONDS", 0)


def two_times_in_three():
    tries = collections.Counter()

    def rule(action, path):
        if action == "open" and not path.exists():
            return False  # Nobody holds a file that has yet to be made.
        tries[key := (action, path, threading.get_ident())] += 1
        return tries[key] % 3 > 0

    return rule


def test_a_job_is_run_exported_reused_and_deleted_though_each_step_is_refused(server, refuse):
    Path("in.csv").write_text("text\nROW-0\nROW-1\n")
    refused = refuse(two_times_in_three())
    for _ in range(2):
        nbagents.spawn_agents_on_csv("in.csv", "{text}", output_csv_path="out.csv")
        assert pd.read_csv("out.csv").status.tolist() == ["completed"] * 2
    assert len(server.requests) == 2
    for job in nbagents.jobs().id:
        nbagents.job(job).delete()
    left = {path.name for path in Path().rglob("*.*") if path.suffix not in (".jsonl", ".log")}
    assert left - {".gitattributes"} == {
        ".gitignore",
        ".nbagents",
        "ledger.sqlite",
        "in.csv",
        "out.csv",
    }
    assert {("replace", ".csv"), ("unlink", ".duckdb")} <= set(refused)
    assert {("unlink", ".journal"), ("open", ".csv")} <= set(refused)


def test_a_job_outlasts_a_hold_on_its_journals(server, refuse, impatient):
    held = threading.Event()

    async def script(seen):
        held.set()
        while len(refused) < 2:
            await asyncio.sleep(0.01)

    refused = refuse(lambda action, path: held.is_set() and action != "open" and path.exists())
    server.script = script
    job = rows(5).agents.map("{text}", max_concurrency=1).agents.job
    assert (job.status, job.progress.completed) == ("completed", 5)
    assert ("unlink", ".journal") in refused
    assert nbagents.jobs()[["status", "completed"]].to_numpy().tolist() == [["completed", 5]]
    held.clear()
    assert rows(5).agents.map("{text}").result.notna().all()
    assert len(server.requests) == 5
    done = nbagents.sql("FROM events WHERE kind = 'completed' AND job_id = ?", [job.id])
    assert len(done) == 5
    assert not list(STORE.glob("*.journal"))


def test_a_crash_is_recovered_from_journals_that_are_held(server, refuse):
    server.script = lambda seen: asyncio.Event().wait() if seen.prompt == "ROW-3" else None
    code = """
        df = pd.DataFrame({"text": [f"ROW-{n}" for n in range(4)]})
        df.agents.map("{text}", max_concurrency=1)
    """
    with python(code) as process:
        until(lambda: "ROW-3" in server.prompts)
        process.kill()
    server.script, refused = None, refuse(two_times_in_three())
    assert rows(4).agents.map("{text}").result.notna().all()
    assert server.prompts == ["ROW-0", "ROW-1", "ROW-2", "ROW-3", "ROW-3"]
    assert ("open", ".journal") in refused


def test_an_export_that_stays_open_elsewhere_is_left_whole(server, refuse, impatient):
    job = rows(1).agents.map("{text}").agents.job
    Path("out.csv").write_text("earlier")
    refuse(lambda action, path: (action, path.name) == ("replace", "out.csv"))
    with pytest.raises(nbagents.AgentsError, match=r"close it there\. The results are kept"):
        job.to_csv("out.csv")
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob("*.tmp"))


def test_a_job_goes_on_while_its_files_are_really_open(server, impatient):
    """Only Windows refuses anything here."""
    gate = threading.Event()

    async def script(seen):
        while not gate.is_set():
            await asyncio.sleep(0.01)

    server.script = script
    job = rows(3).agents.submit("{text}")
    until(lambda: server.in_flight)
    with (STORE / "ledger.sqlite").open("rb"):
        if sys.platform == "win32":
            with pytest.raises(PermissionError):
                (STORE / "ledger.sqlite").unlink()
        gate.set()
        assert job.result().result.notna().all()
        assert nbagents.jobs().status.tolist() == ["completed"]
