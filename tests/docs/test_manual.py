"""The code of the reference pages, with the names that a page takes for granted."""

import re
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT
from support.server import Say, calls, reports

import nbagents


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def names(server, monkeypatch):
    def script(seen):
        if not seen.tools:
            return Say("Short.", tokens=(90, 9))
        if not seen.tool_results:
            return calls("read_file", path="notes.txt")
        return reports({"read": "Teh end." in seen.tool_results[0]})

    server.script = script
    monkeypatch.setenv("NBAGENTS_MODEL", "gpt-5-mini")  # A cap needs a price.
    Path("notes.txt").write_text("Teh end.\n")
    df = pd.DataFrame({"text": ["I was charged twice.", "Late."], "company": ["Acme", "Birch"]})
    return {"nbagents": nbagents, "df": df, "files": pd.DataFrame({"path": ["notes.txt"]})}


def test_a_first_call_is_made_and_then_scripted(server):
    server.script = lambda seen: {"team": "billing"}
    first, *_, scripted = blocks("models.md")
    exec(first, names := {})
    assert names["out"].team.tolist() == ["billing"] * 2
    exec(scripted, names)
    assert names["out"].urgent.tolist() == [True, False]


def test_a_job_is_submitted_and_queried(names):
    submit, _, query = blocks("jobs.md")
    exec(submit, names)
    assert eval(query, names).iloc[:, 1].tolist() == [2]


def test_the_views_have_the_columns_that_the_page_names(names):
    names["df"].agents.map("Summarise {text}")
    section = (ROOT / "docs/jobs.md").read_text("utf-8").split("## SQL")[1]
    views = [re.findall(r"`(\w+)`", line) for line in re.findall(r"^\| `.*", section, re.MULTILINE)]
    assert len(views) == 4
    for view, *columns in views:
        assert set(columns) <= set(nbagents.sql(f"FROM {view} LIMIT 0"))


def test_a_capped_job_runs(names):
    exec(blocks("reliability.md")[0], names)
    assert names["out"].agents.job.progress.completed == 2


def test_a_tool_is_called(names, server):
    server.script = lambda seen: (
        reports({"employees": int(seen.tool_results[0])})
        if seen.tool_results
        else calls("headcount", company=re.search(r"is (\w+)\?", seen.prompt)[1])
    )
    tool, call = blocks("tools.md")[0].split("\n\n")
    exec(tool, names := names | {"registry": {("Acme", 2025): 12, ("Birch", 2025): 7}})
    assert eval(call, names).employees.tolist() == [12, 7]


def test_roles_read_their_file(names):
    exec("".join(blocks("roles.md")), names)
    results = nbagents.sql("SELECT result_json ->> 'read' AS read FROM agent_job_items")
    assert results.read.tolist() == ["true"] * 2


def test_a_worker_runs_under_each_policy(names):
    Path("reports").mkdir()
    Path("notes.txt").rename("reports/notes.txt")
    blocking, submitted, policy = blocks("sandbox.md")
    exec(blocking + submitted + policy, names)
    assert names["job"].result().read.tolist() == [True]


def test_the_role_file_gives_a_role_that_reads_files(names):
    role = re.search(r"```toml\n(.*?)```", (ROOT / "docs/codex.md").read_text("utf-8"), re.DOTALL)
    Path(".codex/agents").mkdir(parents=True)
    Path(".codex/agents/auditor.toml").write_text(role[1])
    assert names["files"].agents.map("Audit {path}", role="auditor").read.tolist() == [True]
