"""A store of each released format opens whole, and its answers are still reused."""

import json
import shutil
from pathlib import Path

import pytest
from support import released_jobs

import nbagents
from nbagents._core.records import FORMAT

STORES = Path(__file__).parents[1] / "stores"


@pytest.fixture(autouse=True, params=range(1, FORMAT + 1), ids="format {}".format)
def stored(request, folder):
    shutil.unpack_archive(STORES / f"format-{request.param}.zip", folder)


def test_every_job_reads_as_it_did():
    then = json.loads(Path("contents.json").read_text())
    assert len(then) == 4
    assert released_jobs.known_then(released_jobs.contents(), then) == then


def test_answers_corrections_and_labels_hold(server):
    out = released_jobs.label(server.url)
    assert server.prompts == ["Label blocked"]  # the row that had failed
    assert out.team.tolist() == ["billing"] * 3 + ["other"] + ["billing"] * 8
    assert out.agents.audit("urgent", n=12).labels.tolist() == [True] * 12


def test_an_answer_that_took_tools_and_a_child_is_reused(server):
    assert released_jobs.delegate(server.url).letters.tolist() == [3]
    assert not server.requests


def test_the_killed_job_goes_on(server):
    (killed,) = nbagents.jobs().query("status == 'paused'").id
    out = released_jobs.summarise(server.url)
    assert (out.agents.job.id, out.agents.job.status) == (killed, "completed")
    assert server.prompts == [f"Summarise parcel {n}" for n in (2, 3, 4)]
