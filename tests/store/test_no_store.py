"""``Workspace(store=None)``."""

import sys
import tempfile

import pandas as pd
import pytest
from support.server import calls, reports

import nbagents

SCHEMA = {"team": ["billing", "shipping"]}
TICKETS = pd.DataFrame({"body": ["late parcel", "wrong bill", "late parcel", "no refund"]})

_written = []
_watching = []


def _note_writes(event, arguments):
    if _watching and event == "open" and isinstance(arguments[0], str):
        _written.extend([arguments[0]] * bool(arguments[2] & 3))  # which is not read-only
    elif _watching and event in ("os.mkdir", "tempfile.mkstemp", "tempfile.mkdtemp"):
        _written.append(arguments[0])


sys.addaudithook(_note_writes)


@pytest.fixture
def no_writes(folder, monkeypatch):
    """Python reports its own writes, and those of DuckDB and SQLite would stay in a folder."""
    (scratch := folder.parent / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    _watching.append(True)
    yield
    _watching.clear()
    found, _written[:] = [path for path in _written if path not in ("/dev/null", "nul")], []
    assert not found
    assert not [path for path in folder.parent.rglob("*") if path.parent != folder.parent]


def test_all_that_a_store_does_works_in_memory(server, no_writes):
    def look_up(text: str) -> str:
        """Look it up."""
        return text

    workspace = nbagents.Workspace(store=None, progress=False)
    model = nbagents.OpenAIModel("standin", price=(1, 1))
    options = {"output_schema": SCHEMA, "workspace": workspace, "model": model, "max_cost": 1}
    out = TICKETS.agents.map("Which team? {body}", **options)
    job = out.agents.job
    job.correct("row-2", team="shipping")
    assert job.send("row-2", "Why?")
    assert job.transcript("row-2")[0]["kind"] == "spawned"
    assert workspace.sql("SELECT count(*) AS n FROM agent_job_items").n[0] == 4
    assert workspace.sql("SELECT max(created_at) AS at FROM events").at[0, "at"].year > 2000
    out.agents.audit("team", n=2).record(pd.Series("billing", out.index))

    workspace.prune()
    assert workspace.jobs().empty
    asked = len(server.requests)
    assert TICKETS.agents.map("Which team? {body}", **options).team[1] == "shipping"
    assert workspace.forget(TICKETS.tail(1)).erased["answers"] == 1
    assert len(server.requests) == asked

    batch = nbagents.OpenAIModel("standin", batch=True)
    assert (
        TICKETS.agents.map("Sum up {body}", model=batch, workspace=workspace).result.notna().all()
    )
    server.script = lambda seen: (
        reports({"a": 1}) if seen.tool_results else calls("look_up", text="a")
    )
    TICKETS.agents.map("Look up {body}", tools=[look_up], workspace=workspace)
    workspace.job(workspace.jobs().id[0]).delete()
    assert len(workspace.jobs()) == 2


def test_each_workspace_has_its_own_and_configure_keeps_one(server, no_writes):
    for _ in range(2):
        nbagents.configure(store=None)
        TICKETS.agents.map("Sum up {body}")
    assert len(server.requests) == 3
    TICKETS.agents.map("Sum up {body}", workspace=nbagents.Workspace(store=None, progress=False))
    assert len(server.requests) == 6


def test_codex_is_refused_since_it_saves_conversations(no_writes):
    workspace = nbagents.Workspace(store=None)
    with pytest.raises(nbagents.AgentsError, match="store=None writes nothing to disk"):
        TICKETS.agents.map("Sum up {body}", backend=nbagents.Codex(), workspace=workspace)
