"""``df.agents.audit``: accuracy and true shares from a labelled sample."""

import io
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from benchmarks.audit_coverage import least_coverage, simulate
from nbclient import NotebookClient
from support import ROOT, run_python

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel

TEAMS = ["billing", "shipping", "other"]


def noisy(size=2000, share=0.2, accuracy=0.92, seed=0):
    """Return a frame with a boolean ``flag`` from no job, and the truth."""
    random = np.random.default_rng(seed)
    truth = pd.Series(random.random(size) < share)
    flag = truth ^ (random.random(size) > accuracy)
    return pd.DataFrame({"text": [f"text {seed} {n}" for n in range(size)], "flag": flag}), truth


def truth_of(frame):
    return frame.text.map(lambda text: TEAMS[int(text.split()[-1]) % 3])


def answer(turn):
    """Wrong on every tenth ticket, and failing on one."""
    number = int(turn.prompt.split()[-1])
    if number == 7:
        return RuntimeError("down")
    return {"team": TEAMS[(number + (number % 10 == 0)) % 3], "why": f"reason {number}"}


def classified(index=None, instruction="Route {text}", **options):
    frame = pd.DataFrame({"text": [f"ticket {n}" for n in range(60)]}, index)
    frame["day"] = pd.date_range("2026-01-01", periods=60)
    schema = {"team": TEAMS, "why": str}
    with pytest.warns(AgentsWarning, match="1 of 60 rows failed"):
        return frame.agents.map(
            instruction, output_schema=schema, model=ScriptedModel(answer), **options
        )


def labelled(frame, column="team", **options):
    audit = frame.agents.audit(column, **options)
    audit.record(truth_of(audit.sample))
    return audit


def through_csv(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


@pytest.mark.parametrize("labels", [10, 50, 200, 400])
@pytest.mark.parametrize("accuracy", [0.7, 0.92, 0.99])
@pytest.mark.parametrize("share", [0.5, 0.2, 0.01])
def test_intervals_cover_the_true_share(share, accuracy, labels):
    assert least_coverage(share, accuracy, labels) >= 0.93


@pytest.mark.parametrize("labels", [200, 400])
def test_estimates_have_no_bias_and_intervals_are_30_percent_narrower_than_labels_alone(labels):
    found = simulate(0.2, 0.92, labels, repeats=400)
    assert found["narrower"] >= 0.30
    assert [found["raw"], found["estimate"]] == pytest.approx([0.248, 0.2], abs=0.003)


def test_audits_of_a_real_frame_cover_the_share_that_the_model_misses():
    (frame, truth), shares = noisy(500), []
    for seed in range(40):
        workspace = nbagents.Workspace(store=f"s{seed}")
        audit = frame.agents.audit("flag", n=100, seed=seed, workspace=workspace)
        audit.record(truth)
        shares.append(audit.shares().loc[True])
    found = pd.DataFrame(shares).drop(columns="more_labels").astype(float)
    assert ((found.low <= truth.mean()) & (truth.mean() <= found.high)).mean() >= 0.93
    assert found.estimate.mean() == pytest.approx(truth.mean(), abs=0.01)
    assert found.raw.mean() > truth.mean() + 0.03


@pytest.mark.xdist_group("ppi")  # Its import takes seconds.
@pytest.mark.parametrize(("share", "accuracy"), [(0.5, 0.8), (0.2, 0.92), (0.05, 0.97), (0.3, 0.4)])
def test_estimates_of_a_boolean_are_close_to_those_of_ppi_python(share, accuracy):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    frame, truth = noisy(5000, share, accuracy)
    audit = frame.agents.audit("flag", n=500)
    audit.record(truth)
    drawn = frame.index.isin(audit.sample.index)
    numbers = [
        part.to_numpy(float) for part in (truth[drawn], frame.flag[drawn], frame.flag[~drawn])
    ]
    found = audit.shares().loc[True]
    assert found.estimate == pytest.approx(ppi_mean_pointestimate(*numbers).item(), abs=0.005)
    bounds = np.ravel(ppi_mean_ci(*numbers, alpha=0.05))
    assert [found.low, found.high] == pytest.approx(bounds, abs=0.01)


def test_accuracy_precision_recall_and_confusion_count_a_failed_row_as_wrong():
    accuracy = labelled(classified()).accuracy()
    assert (accuracy.estimate, accuracy.labels) == (53 / 60, 60)
    assert [accuracy.low, accuracy.high] == pytest.approx([0.7782, 0.9423], abs=1e-4)
    assert accuracy.confusion.columns.tolist() == [*TEAMS, "(no answer)"]
    assert accuracy.confusion.loc["shipping"].tolist() == [0, 17, 2, 1]
    assert accuracy.classes.loc["shipping", ["precision", "recall"]].tolist() == [17 / 19, 17 / 20]


def test_rows_without_an_answer_count_toward_the_true_share():
    frame, truth = noisy(4000, share=0.4, accuracy=1)
    frame["flag"] = frame.flag.astype("boolean").mask(truth & (frame.index % 2 == 0))
    audit = frame.agents.audit("flag", n=400)
    audit.record(truth)
    shares = audit.shares()
    assert shares.raw[True] < 0.22
    assert 0.3 < shares.low[True] < truth.mean() < shares.high[True]
    assert shares.attrs["unanswered"] == frame.flag.isna().sum()


def test_a_class_that_no_label_has_is_not_declared_absent():
    frame = pd.DataFrame({"n": range(5000), "kind": pd.Categorical(["a"] * 5000, ["a", "rare"])})
    audit = frame.agents.audit("kind")
    audit.record(pd.Series("a", audit.sample.index))
    assert audit.shares().high["rare"] > 0.015
    assert np.isnan(audit.accuracy().classes.precision["rare"])


def test_the_labels_that_a_margin_needs_do_reach_it():
    frame, truth = noisy(20_000)
    audit = frame.agents.audit("flag", n=400)
    audit.record(truth)
    more = int(audit.shares(margin=0.015).more_labels[True])
    assert audit.shares(margin=0.1).more_labels[True] == 0
    assert audit.shares(margin=0.001).more_labels[True] is pd.NA
    larger = frame.agents.audit("flag", n=400 + more)
    assert larger.labels.notna().tolist() == [True] * 400 + [False] * more
    larger.record(truth)
    found = larger.shares().loc[True]
    assert (found.high - found.low) / 2 == pytest.approx(0.015, rel=0.15)


def test_the_sample_is_seeded_and_hides_all_that_the_model_wrote():
    out = classified()
    sample = out.agents.audit("team", n=20).sample
    assert list(sample) == ["text", "day"]
    pd.testing.assert_frame_equal(sample, out.loc[sample.index, ["text", "day"]])
    assert list(through_csv(out).agents.audit("team").sample) == ["text", "day"]
    assert out.agents.audit("team", n=20).sample.index.equals(sample.index)
    assert not out.agents.audit("team", n=20, seed=1).sample.index.equals(sample.index)


@pytest.mark.parametrize(
    "change",
    [
        lambda out: out.sample(frac=1, random_state=1).reset_index(drop=True),
        lambda out: through_csv(out.iloc[::-1]),
        lambda out: out.assign(note="new").drop(columns="day"),
        lambda out: (out.to_parquet("out.parquet"), pd.read_parquet("out.parquet"))[1],
    ],
)
def test_labels_follow_their_rows_through_shuffles_files_and_new_columns(change):
    out = classified()
    before = labelled(out, n=30)
    after = change(out).agents.audit("team", n=30)
    assert after.sample.text.tolist() == before.sample.text.tolist()
    assert after.labels.tolist() == before.labels.tolist()
    assert after.shares().estimate.to_dict() == before.shares().estimate.to_dict()


def test_a_sample_sent_out_for_labels_is_the_same_when_they_come_back():
    out = classified()
    out.agents.audit("team", n=20).sample.to_csv("sample.csv")
    sheet = pd.read_csv("sample.csv", index_col=0)
    exported = pd.read_csv(out.agents.job.to_csv("out.csv"))
    audit = exported.agents.audit("team", n=20)
    audit.record(truth_of(sheet))
    assert audit.accuracy().labels == 20
    assert not {"team", "why", "result_json"} & set(audit.sample)


def test_a_filtered_frame_keeps_labels_of_classes_that_its_answers_lack():
    out = through_csv(classified())
    labelled(out)
    accuracy = out[out.team == "billing"].agents.audit("team").accuracy()
    assert (accuracy.labels, accuracy.estimate) == (20, 0.9)


def test_labels_of_equal_rows_do_not_move_in_a_filtered_frame():
    frame = pd.DataFrame({"country": ["no", "se"] * 20, "flag": [True] * 40})
    truth = pd.Series(frame.index >= 20)
    frame.agents.audit("flag").record(truth)
    assert frame.iloc[20:].agents.audit("flag").accuracy().estimate == 1


def test_labels_survive_a_restart():
    out = classified()
    expected = labelled(out, n=25).accuracy().estimate
    code = f"print(nbagents.job({out.agents.job.id!r}).to_frame().agents.audit('team', n=25)"
    assert float(run_python(code + ".accuracy().estimate)")) == expected


def test_labels_serve_a_tuned_prompt_with_a_notice():
    labelled(classified())
    tuned = classified(instruction="Route with care {text}")
    with pytest.warns(AgentsWarning, match="60 labels of 'team' were given under another"):
        assert tuned.agents.audit("team").accuracy().labels == 60


def test_where_the_index_repeats_rows_go_by_item_id():
    out = classified(index=[0, 1] * 30).iloc[::-1]
    audit = labelled(out, n=15)
    assert [f"row-{int(text[7:]) + 1}" for text in audit.sample.text] == audit.sample.index.tolist()
    assert audit.accuracy().labels == 15


def test_accuracy_is_the_models_own_after_corrections_edits_and_later_calls():
    job = classified().agents.job
    job.correct("row-11", team="shipping")
    job.correct("row-8", team="shipping")
    out = job.to_frame()
    chained = out.agents.map("Shorten {text}", model=ScriptedModel("short")).iloc[::-1]
    out.loc[20, "team"] = chained.loc[20, "team"] = "other"
    for frame in (out, through_csv(out), chained):
        assert labelled(frame).accuracy().estimate == 53 / 60


def test_a_recoded_column_is_audited_as_it_stands():
    out = classified()
    out["team"] = out.team == "billing"
    audit = out.agents.audit("team")
    audit.record(truth_of(out) == "billing")
    assert audit.accuracy().estimate == 56 / 60


def test_labels_may_be_spelled_as_people_save_them():
    frame, truth = noisy(40, accuracy=1)
    frame["flag"] = frame.flag.map({True: "TRUE", False: "false"})
    audit = frame.agents.audit("flag")
    audit.record(truth.map({True: " Yes", False: 0}).mask(truth.index < 5, ""))
    assert (audit.accuracy().estimate, audit.accuracy().labels) == (1, 35)
    audit.record({7: not truth[7]})
    assert audit.accuracy().estimate == 34 / 35


def test_bad_labels_are_refused_whole():
    audit = classified().agents.audit("team", n=20)
    first, second = audit.sample.index[:2]
    outside = next(n for n in range(60) if n not in audit.sample.index)
    for labels, message in [
        ({first: "billing", second: "shiping"}, "'shiping' of row .* Did you mean 'shipping'"),
        ({first: "billing", "row-0": "other"}, "no row 'row-0'"),
        ({outside: "billing"}, "outside audit.sample"),
        (pd.Series(["billing", "other"], [first, first]), "two different labels"),
        (["billing"], "takes a Series"),
    ]:
        with pytest.raises(AgentsError, match=message):
            audit.record(labels)
    assert audit.labels.isna().all()
    with pytest.warns(AgentsWarning, match="1 of the 2 labels are for rows outside"):
        audit.record({first: "billing", outside: "billing"})


def test_labels_that_lost_the_samples_index_are_not_put_on_other_rows():
    audit = classified().agents.audit("team", n=30)
    labels = truth_of(audit.sample).reset_index(drop=True)
    with pytest.raises(AgentsError, match="numbered from 0"):
        audit.record(labels)
    assert audit.labels.isna().all()
    audit.record(labels.set_axis(audit.sample.index))
    assert audit.labels.tolist() == labels.tolist()

    for lost in labels, labels.to_frame("label"):
        with pytest.raises(AgentsError, match="numbered from 0"):
            classified().agents.audit("team", labels=lost)
    assert audit.labels.tolist() == labels.tolist()
    meant = classified().agents.audit("team", labels=labels.to_dict())
    assert meant.labels.sort_index().tolist() == labels.tolist()


def test_renumbered_labels_of_every_row_do_not_replace_the_stored_ones():
    frame = pd.DataFrame({"n": range(40), "flag": True})
    audit = frame.agents.audit("flag")
    audit.record(truth := audit.sample.n < 20)
    for give in audit.record, lambda labels: frame.agents.audit("flag", labels=labels):
        with pytest.raises(AgentsError, match="numbered from 0"):
            give(truth.reset_index(drop=True))
    assert audit.labels.tolist() == truth.tolist()


def test_too_few_labels_give_no_interval(folder):
    audit = labelled(classified(), n=9)
    for result in (audit.accuracy, audit.shares, lambda: audit.report("audit.html")):
        with pytest.raises(AgentsError, match=r"Too few labels.*at least 10"):
            result()
    assert "9 of 9" in audit._repr_html_()
    assert not (folder / "audit.html").exists()


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("why", {}, "choice or boolean.*free text"),
        ("text", {}, "choice or boolean.*free text"),
        ("score", {}, "measurements"),
        ("tags", {}, "objects"),
        ("nothing", {}, "no answers"),
        ("taem", {}, "Did you mean 'team'"),
        ("team", {"n": 0}, "n must be"),
        ("team", {"seed": "one"}, "seed must be"),
        ("team", {"sampling": "stratified"}, '"random" or "balanced"'),
        ("team", {"sampling": None}, '"random" or "balanced"'),
        ("team", {"coder": 1}, "coder is a name"),
        ("team", {"labels": "gold"}, "gold"),
        ("team", {"labels": True}, "takes a Series"),
    ],
)
def test_a_column_that_cannot_be_audited_says_why(column, options, message):
    out = classified().assign(score=0.5, tags=[{"a": 1}] * 60, nothing=None)
    with pytest.raises(AgentsError, match=message):
        out.agents.audit(column, **options)


def test_the_notebook_walks_from_pilot_to_report(server, folder):
    notebook = nbformat.read(ROOT / "notebooks" / "audit.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    assert "20 of those have a label" in (folder / "audit.html").read_text(encoding="utf-8")


def test_the_report_is_one_page_in_which_text_stays_text():
    hostile = "<script>alert(1)</script><img src=x>"
    frame = pd.DataFrame({"text": [f"{hostile} {n}" for n in range(12)]})
    model = ScriptedModel({"<i>": hostile}, name="<u>tiny")
    out = frame.agents.map("<em>Sort {text}", output_schema={"<i>": [hostile, "b"]}, model=model)
    audit = out.agents.audit("<i>")
    audit.record(pd.Series([hostile] * 9 + ["b"] * 3))
    page = audit.report("audit.html").read_text(encoding="utf-8")
    for html in (page, audit._repr_html_(), audit.accuracy()._repr_html_()):
        assert not re.search(r"<(script|img|link|i>|u>|em>)|https?:|url\(", html)
        assert "<svg" in html
    for part in ("&lt;em&gt;Sort {text}", "&lt;u&gt;tiny", "$0.00", "75.0%", "3 disagreements"):
        assert part in page
    assert "&lt;img src=x&gt; 11" in page
    assert "labelled rows count by their labels" in page
    with pytest.raises(AgentsError, match="Cannot write"):
        audit.report("nowhere/audit.html")
