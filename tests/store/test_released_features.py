"""All that format 2 can store opens whole. Only the answers of its faults are paid for again."""

import json
import shutil
from pathlib import Path

import pytest
from support import released_features as released
from support.released_jobs import known_then

import nbagents

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")


@pytest.fixture(autouse=True)
def _stored(server, folder, one_certificate):
    shutil.unpack_archive(Path(__file__).parents[1] / "stores" / "format-2-features.zip", folder)
    server.script = released.script


def test_every_job_reads_as_it_did():
    then = json.loads(Path("contents.json").read_text())
    for job in then.values():  # That release listed a skipped row as completed.
        for row, status in job["frame"].get("result_status", {}).items():
            if status == "skipped":
                for column in ("result_json", "answered_by", "original_cost"):
                    job["items"][column][row] = None
                job["items"]["status"][row] = status
                if job["summary"]["status"] == "paused":  # Its recovery gives it today's views.
                    view = job["agent_job_items"]
                    for column in ("result_json", "reported_at", "completed_at"):
                        view[column][row] = None
                    view["status"][row] = status
    assert len(then) == 18
    assert known_then(released.contents(), then) == then


@pytest.mark.parametrize("index", ["kept", "lost"])
def test_sound_answers_corrections_and_labels_hold(server, index):
    if index == "lost":
        Path(".nbagents/index.sqlite").unlink()
    url = server.url
    corrected = ["billing", "shipping", "shipping", "billing"]  # one in each of the two jobs
    assert released.pruned(url).team[:4].tolist() == corrected
    out = released.labelled(url)
    assert out.team[:4].tolist() == corrected
    for coder, team in ("ann", "billing"), ("bo", "shipping"):
        labels = out.agents.audit("team", n=5, coder=coder).labels
        assert labels.dropna().tolist() == [team] * 4  # The fifth was of the skipped row.
    assert released.validated(url).team[:5].str.isupper().all()
    assert released.rated(url).team_confidence.count() == 3  # b and c are corrected
    assert released.voted(url).team_confidence.dropna().tolist() == [1] * 3
    assert released.cascaded(url).even.tolist() == [True, False] * 200
    assert released.matched(url).match_index.tolist() == [3, 2, 1, 0]
    assert (server.requests, server.embedded) == ([], [])


def test_the_open_batch_is_collected_and_the_half_read_row_goes_on(server):
    released.restore_batches(server)
    assert released.batched(server.url).team.count() == 5
    assert not server.batches.submitted
    server.requests.clear()
    assert len(released.half_read(server.url).lines[0]) == 300
    assert "n299" in server.prompts[-1]  # That release's parts overlapped, so all are read again.


# Each call, the rows that it asks again, and how its rows end. No two share a job.
LACKED_INPUT = [
    (released.audited, [1, 2], ["completed", "completed", "failed"]),
    (released.enriched, [2], ["completed"] * 3),
    (released.enriched_and_pruned, [1, 2], ["completed"] * 3),  # No null can be told apart.
    (released.long_rows, [1], ["completed", "failed"]),
    (released.in_parts, [0], ["completed"]),  # Its list is of parts that overlapped.
    (released.attached, [3, 4], ["completed"] * 5),
]


@pytest.mark.parametrize("pruned", [False, True])
def test_answers_that_lacked_their_input_are_asked_again_once(server, pruned):
    if pruned:
        nbagents.prune()
    for call, asked, statuses in LACKED_INPUT:
        out = call(server.url)
        assert out.agents.job.items().query("not reused").row_index.tolist() == asked, call
        assert out.result_status.tolist() == statuses, call
    nbagents.prune()
    for call, _, statuses in LACKED_INPUT:
        assert call(server.url).agents.job.progress.reused == statuses.count("completed"), call
