"""prune: what it frees, what it keeps and what it says."""

import datetime as dt
import json

import pandas as pd
import pytest
from support import command, rows

import nbagents
from nbagents import AgentsError, AgentsWarning, OpenAIModel

SCHEMA = {"urgent": bool}


@pytest.mark.parametrize("rebuilt", [False, True])
def test_answers_labels_and_corrections_outlive_their_jobs(server, folder, capsys, rebuilt):
    out = rows(4).agents.map("{text}", output_schema=SCHEMA, name="old")
    out.agents.job.correct("row-2", urgent=True)
    audit = out.agents.audit("urgent", n=4)
    audit.record(pd.Series(True, index=audit.sample.index))
    removed = nbagents.prune()
    assert removed[["name", "status", "answers"]].to_numpy().tolist() == [["old", "completed", 4]]
    assert "Jobs removed: 1" in capsys.readouterr().err
    assert not list(folder.glob(".nbagents/*.duckdb"))
    with pytest.raises(AgentsError, match="pruned"):
        nbagents.job(removed.id[0])
    if rebuilt:
        (folder / ".nbagents" / "ledger.sqlite").unlink()
        with pytest.warns(AgentsWarning, match="the 4 answers of pruned jobs"):
            nbagents.jobs()
    again = rows(4).agents.map("{text}", output_schema=SCHEMA)
    assert again.urgent.tolist() == [False, True, False, False]
    assert len(server.requests) == 4 + 4 * rebuilt
    assert again.agents.audit("urgent", n=4).labels.tolist() == [True] * 4


def test_dropped_answers_are_asked_again_unless_a_later_job_holds_them(server):
    rows(3).agents.map("{text}")
    nbagents.prune()
    between = dt.datetime.now()
    rows(2).agents.map("{text}")
    assert nbagents.prune(between, keep_answers=False).answers.tolist() == [3]
    assert rows(3).agents.map("{text}").agents.job.items().reused.tolist() == [True, True, False]


@pytest.mark.parametrize("age", [30, "30", "30 days", "2w", dt.timedelta(hours=1), "2020-01-31"])
def test_young_jobs_stay(server, age):
    rows(1).agents.map("{text}")
    assert nbagents.prune(age).empty
    assert len(nbagents.prune(0)) == 1


@pytest.mark.parametrize("age", [-1, True, "3m", "soon", float("nan"), [1]])
def test_an_unclear_age_removes_nothing(age):
    with pytest.raises(AgentsError, match="older_than must be"):
        nbagents.prune(age)


def test_a_paused_job_stays_until_another_has_gone_on_from_it(server, capsys):
    model = OpenAIModel("m", price=(1, 1))
    with pytest.warns(AgentsWarning, match="max_cost"):
        paused = rows(3).agents.map("{text}", model=model, max_cost=1e-9).agents.job
    assert nbagents.prune().empty
    assert "running or paused: 1" in capsys.readouterr().err
    rows(4).agents.map("{text}", model=model)
    assert paused.id in nbagents.prune().id.tolist()


def test_the_command_lists_what_it_removed(server):
    job = rows(1).agents.map("{text}").agents.job
    printed = command("prune", "--older-than", "0").stdout
    assert [found["id"] for found in json.loads(printed)] == [job.id]
