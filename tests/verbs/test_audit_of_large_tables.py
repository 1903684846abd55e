"""An audit that holds only its sample says what one of the whole frame says."""

from typing import Literal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._verbs.audit import whole_table
from nbagents.testing import ScriptedModel

TEAMS = ["billing", "sales", "other", "never"]


@pytest.fixture(autouse=True)
def few_rows_are_many(monkeypatch):
    monkeypatch.setattr(whole_table, "_HELD_ROWS", 100)


def audited(frame, column="team", **options):
    def frames():
        whole = frame.reset_index(drop=True)
        return (whole.iloc[start : start + 250] for start in range(0, len(whole), 250))

    usual = {"n": 60, "seed": 1, "workspace": None, "labels": None, "sampling": "random"}
    return whole_table.of_batches(frames, frame.attrs, column, coder=None, **usual | options)


def answers(size=900):
    random = np.random.default_rng(0)
    said = random.choice(TEAMS[:3], 2000, p=[0.8, 0.17, 0.03])
    truth = np.where(random.random(2000) < 0.85, said, "sales")
    frame = pd.DataFrame({"body": [f"text {n}" for n in range(2000)], "truth": truth})
    frame["region"] = random.choice(["north", "south", None], 2000)
    frame["team"] = pd.Categorical(said, TEAMS)
    frame["team_confidence"] = random.choice([0.5, 0.75, 0.9, 1.0], 2000)
    return frame[:size]


def assert_same(large, held):
    assert_frame_equal(large.sample, held.sample)
    assert_frame_equal(large.shares(), held.shares())
    assert large.shares().attrs == held.shares().attrs
    assert_frame_equal(large.shares(by="region"), held.shares(by="region"))
    assert_frame_equal(large.accuracy().classes, held.accuracy().classes)
    assert (repr(large), repr(large.accuracy())) == (repr(held), repr(held.accuracy()))


@pytest.mark.parametrize("size", [90, 900])
@pytest.mark.parametrize("sampling", ["random", "balanced"])
def test_estimates_and_report_are_those_of_the_whole_frame(sampling, size):
    frame = answers(size)
    large = audited(frame, sampling=sampling)
    large.record(frame.truth)
    held = frame.agents.audit("team", n=60, seed=1, sampling=sampling)
    assert_same(large, held)
    assert large.report("large.html").read_bytes() == held.report("held.html").read_bytes()


def test_given_labels_are_a_column_or_go_by_position():
    frame = answers()
    frame["gold"] = frame.truth.where(frame.index % 9 == 4)
    for labels in "gold", frame.gold.dropna().to_dict():
        assert_same(
            audited(frame, labels=labels), frame.agents.audit("team", seed=1, labels=labels)
        )
    with pytest.raises(AgentsError, match="no row 900"):
        audited(frame, labels={4: "sales", 900: "sales"})


@pytest.fixture
def routed():
    def route(turn):
        number = int(turn.prompt.split()[-1])
        return {
            "team": "no team" if number == 7 else TEAMS[number % 3 == 0],
            "tags": TEAMS[: number % 3],
        }

    def run(frame, **options):
        schema = {"team": TEAMS, "tags": list[Literal["billing", "sales", "other"]]}
        model = ScriptedModel(route)
        return frame.agents.map("Route {body}", output_schema=schema, model=model, **options)

    return run


def test_a_result_is_judged_by_its_job_without_corrections_or_skipped_rows(routed):
    frame = answers(150)[["body", "region"]].copy()
    frame.loc[140:, "body"] = ""
    with pytest.warns(AgentsWarning):
        job = routed(frame, workspace=nbagents.Workspace(store="other", progress=False)).agents.job
    job.correct("row-2", team="other")
    out = job.to_frame()
    for column, label in ("team", "billing"), ("tags", ["billing"]):
        large = audited(out, column, n=140)
        large.record(dict.fromkeys(large.sample.index, label))
        assert_same(large, out.agents.audit(column, n=140, seed=1))
        assert (large.shares().attrs["rows"], large.shares().attrs["unanswered"]) == (140, 1)
    assert "Route {body}" in large.report("audit.html").read_text(encoding="utf-8")
    with pytest.raises(AgentsError, match="cannot be told from corrections"):
        audited(out.drop(columns="result_json"))


@pytest.mark.parametrize("other", ["id", "region"])
def test_labels_stay_on_rows_that_share_a_text_when_the_table_is_shuffled_and_grows(other, routed):
    frame = pd.DataFrame({"body": [f"text {n % 5 if n % 2 else n + 10}" for n in range(400)]})
    frame[other] = range(400) if other == "id" else [n // 10 for n in range(400)]
    out = routed(frame)

    def rows(audit):
        return list(audit.sample.itertuples(index=False, name=None))

    first = audited(out[:300], n=40)
    given = {row: TEAMS[row[1] % 3] for row in rows(first)}
    first.record(pd.Series(list(given.values()), first.sample.index))
    shuffled = audited(out[:300].sample(frac=1, random_state=0), n=80)
    assert rows(shuffled)[:40] == rows(first)
    assert shuffled.accuracy().labels == 40
    for later in shuffled, audited(out, n=80), audited(out, seed=2):
        kept = zip(rows(later), later.labels.astype(object), strict=True)
        found = {row: label for row, label in kept if pd.notna(label)}
        assert found == {row: given[row] for row in rows(later) if row in given}


def test_equal_rows_are_drawn_independently_and_labelled_apart():
    frame = answers(1000)[["body", "team"]].copy()
    frame.loc[:499, "body"] = "the same"
    first = audited(frame, n=200)
    assert 75 < first.sample.body.eq("the same").sum() < 125
    labels = pd.Series(TEAMS * 50, first.sample.index)
    first.record(labels)
    assert audited(frame, n=300).labels.dropna().to_dict() == labels.to_dict()


def test_what_cannot_be_audited_is_refused_with_its_cause():
    frame = answers()
    with pytest.raises(AgentsError, match="free text"):
        audited(frame, "body")
    with pytest.raises(AgentsError, match="nothing but 'team'"):
        audited(frame[["team"]])
    audit = audited(frame)
    with pytest.raises(AgentsError, match="rows outside"):
        audit.record(frame.truth.drop(audit.sample.index))
    audit.record(frame.truth)
    frame.loc[len(frame)] = frame.iloc[0]
    with pytest.raises(AgentsError, match="has changed"):
        audit.shares(by="region")
