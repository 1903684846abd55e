"""Every pair of options goes through a cap, a kill, a grown table, a prune, an export and a clone.

To add an option, give it a line in ``support.combined.OPTIONS``.
"""

import functools
import itertools
import os
import warnings
from unittest import mock

import pandas as pd
import pytest
from support import until
from support.combined import (
    OPTIONS,
    WITH_TOOLS,
    Provider,
    Question,
    frame_of,
    refusal,
    shrink,
    table,
)
from support.process import Process

import nbagents
from nbagents._jobs.call import OF_WORKERS

PAIRS = [frozenset(pair) for pair in itertools.combinations(OPTIONS, 2)]
# These add to a row's input or columns, and turn off no path that another option would take.
ADDITIONS = ["attachments", "max_age", "sourced"]


def runs():
    """Return sets of options that have every allowed pair. Additions share the others' runs."""
    left, found = [pair for pair in PAIRS if not refusal(pair)], []
    left.sort(key=lambda pair: len(pair.intersection(ADDITIONS)))
    while left:
        sets = [left[0], *(left[0] | {one} for one in ADDITIONS if not refusal({one, *left[0]}))]
        found.append(max(sets, key=lambda options: sum(pair <= options for pair in left)))
        left = [pair for pair in left if not pair <= found[-1]]
    return found


def cases(sets):
    cluster = [pytest.mark.xdist_group("pairs")]
    return [pytest.param(s, id="-".join(sorted(s)), marks=cluster * ("dask" in s)) for s in sets]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed, home = pytest.importorskip("distributed"), tmp_path_factory.mktemp("workers")
    with (
        mock.patch.dict(os.environ),  # A nanny sets variables in its own process too.
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=home,
            env={"OPENAI_API_KEY": "sk-made-up-for-the-workers", "HOME": str(home)},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.run(shrink)
        yield client


def test_every_option_with_a_worker_is_paired():
    assert set(OF_WORKERS) <= {name for arguments in OPTIONS.values() for name in arguments}


@pytest.mark.parametrize("pair", cases(filter(refusal, PAIRS)))
def test_a_pair_that_cannot_work_is_refused_before_any_request(server, pair):
    with pytest.raises(nbagents.AgentsError, match=refusal(pair)):
        Question(pair).submit(table([f"row{number}" for number in range(12)]))
    assert not server.requests
    assert nbagents.jobs().empty


@pytest.mark.parametrize("options", cases(runs()))
def test_options_work_together(server, monkeypatch, request, options):
    shrink(monkeypatch)
    client = request.getfixturevalue("client") if "dask" in options else None
    question = Question(options, cluster=client and client.scheduler.address)
    names = [f"row{number}" for number in range(12 if "cascade" in options else 5)]
    provider, settled = Provider(server), 0  # After a finished job, a cap counts from zero.

    def submit(max_cost):
        return question.submit(table(names), client, max_cost=max_cost)

    def run(max_cost, start=submit):
        """Run a job, and check what holds after every run. Return its frame and warnings."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            out = frame_of(start(max_cost=max_cost))
        question.check(out, names)
        provider.check_paid_once(question)
        assert provider.owed - settled <= max_cost
        return out, [str(w.message) for w in caught if w.category is nbagents.AgentsWarning]

    def check_cost():
        assert nbagents.jobs().cost.sum() == pytest.approx(provider.spent)

    # The cap leaves a row half done, if rows take several replies.
    several = {"samples", "split", *WITH_TOOLS}.intersection(options)
    cap = [4, 7, 11][len(several)] / (2 if "batch" in options else 1)
    out, said = run(cap)
    assert out.agents.job.status == "paused"
    assert any("max_cost" in text for text in said)
    check_cost()

    names.insert(0, "early")  # Another table does not get the cap anew.
    paused = run(cap)[0].agents.job
    assert paused.status == "paused"
    check_cost()

    with Process() as other:
        other.call(shrink)
        provider.hold_after(1 + 3 * bool(several))
        other.start(question.run, table(names), 500, 1)
        until(lambda: provider.is_holding() or other.done())
        assert not other.done(), other.result()
    provider.release()
    if "tools" not in options:  # Python functions are not stored, so only the call goes on.
        if run(provider.owed + 2, nbagents.job(paused.id).resume)[0].team.notna().all():
            settled = provider.spent
        check_cost()

    names += ["late"] if "tools" in options else ["late", names[1]]  # Tools run for each equal row.
    run(provider.owed - settled + 1)
    out, said = run(500)
    assert set(out.result_status) == {"completed"}
    if "confidence" in options and WITH_TOOLS.intersection(options):
        assert "confidences will be missing" in said.pop()
    assert not [text for text in said if "cannot vouch" not in text]  # Every class is rare here.
    if "cascade" in options:
        assert set(out.result_model) == {"cheap", "strong"}
        for name, model in zip(names, out.result_model, strict=True):
            assert any(by == model and f"{name}:" in prompt for _, by, prompt in provider.bill)
    if "batch" in options:
        assert server.batches.submitted
    check_cost()
    check_export(out, out.agents.job.export("job.csv"))

    spent = provider.spent
    assert out.agents.job.id in nbagents.prune().id.tolist()
    again, _ = run(spent)
    assert provider.spent == spent
    pd.testing.assert_frame_equal(again, out)
    check_export(out, again.agents.job.export("again.csv"))
    check_export(out, out.agents.export("frame.csv"))

    clone = nbagents.Workspace(store="clone", progress=False)
    clone.load_answers(again.agents.job.save_answers("answers.jsonl"))
    elsewhere = functools.partial(question.submit, table(names), client, workspace=clone)
    pd.testing.assert_frame_equal(run(spent, functools.partial(elsewhere, reuse="only"))[0], out)
    assert provider.spent == spent


@pytest.mark.parametrize("channel", [(), ("batch",)], ids=["live", "batch"])
@pytest.mark.parametrize("option", ["samples", "split", "tools"])
def test_a_cap_finishes_rows_rather_than_starts_them(server, monkeypatch, option, channel):
    shrink(monkeypatch)
    provider, names = Provider(server), [f"row{number}" for number in range(40)]
    out = Question(frozenset([option, *channel])).run(table(names), max_cost=18)
    assert provider.spent <= 18
    assert out.team.count() >= 3  # A row costs at most $3, so that is half of what it could buy.


def test_a_call_goes_on_when_the_batch_of_a_killed_process_finishes_no_row(server, monkeypatch):
    shrink(monkeypatch)
    provider, question = Provider(server), Question(frozenset(["tools", "batch"]))
    with Process() as other:
        provider.hold_after(0)
        other.start(question.run, table(["row0"]))
        until(provider.is_holding)
        job = question.submit(table(names := ["row0", "row1"]))
        until(lambda: len(server.batches.batches) == 2)
    provider.release()
    out = job.result(timeout=30)
    assert set(out.result_status) == {"completed"}
    question.check(out, names)
    provider.check_paid_once(question)


def check_export(out, path):
    exported = pd.read_csv(path)
    for column in out.columns.intersection(["name", "text", "team", "team_quote", "result_model"]):
        assert exported[column].tolist() == out[column].tolist()
    if "team_confidence" in out:
        right = pytest.approx(out.team_confidence.astype(float).tolist(), nan_ok=True)
        assert exported.team_confidence.tolist() == right
