"""Corrected means and regressions, and the audit of a scale."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from benchmarks import effects
from pandas.testing import assert_frame_equal
from sklearn.metrics import cohen_kappa_score

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._verbs.audit import table_column, whole_table
from nbagents.testing import ScriptedModel


def table(kind, rows=400, seed=0):
    frame = kind(np.random.default_rng(seed), rows)
    return frame.assign(text=[f"text {n}" for n in range(rows)])


def audited(frame, n=150, column="v", **options):
    audit = frame.agents.audit(column, n=n, **options)
    audit.record(frame.truth)
    return audit


def mapped(frame, choices=(5, 4, 3, 2, 1), fail=()):
    """Return the frame with ``v`` as the answers of a job."""
    said = dict(zip(frame.text, frame.v.tolist(), strict=True)) | dict.fromkeys(fail, "?")
    model = ScriptedModel(lambda turn: {"v": said[turn.prompt]})
    schema = {"v": list(choices)}
    return frame.drop(columns="v").agents.map("{text}", output_schema=schema, model=model)


def slope(frame):
    return np.polyfit(frame.x, frame.truth, 1)[0]


@pytest.mark.parametrize(
    ("case", "balanced"), [("mean, 98% right", False), ("linear, predictor", True)]
)
def test_intervals_cover_the_truth_and_beat_the_labels_alone(case, balanced):
    found = effects.simulate(case, balanced, repeats=40, labels=200, rows=1500)
    assert found["lowest coverage"] >= 0.87  # The benchmark has the repeats for a closer bound.
    assert found["estimate"] == pytest.approx(found["true"], abs=0.02)
    assert found["widest ratio"] < 0.95


@pytest.mark.xdist_group("ppi")  # Its import takes seconds.
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_means_and_coefficients_agree_with_ppi_python(monkeypatch):
    from ppi_py import ppi

    for name, function in list(vars(ppi).items()):  # Compiling these takes far longer than a run.
        if hasattr(function, "py_func"):
            monkeypatch.setattr(ppi, name, function.py_func)
    frame = table(effects.scores, 3000)
    frame["flag"] = (frame.v > 3).mask(frame.index % 20 == 0, True)
    score, flag = audited(frame, 600), frame.agents.audit("flag", n=600)
    flag.record(frame.truth > 3)

    def arguments(audit, said, truth):
        drawn, x = frame.index.isin(audit.sample.index), np.c_[np.ones(3000), frame.x]
        said, truth = said.to_numpy(float), truth.to_numpy(float)
        return x[drawn], truth[drawn], said[drawn], x[~drawn], said[~drawn]

    scores = arguments(score, frame.v, frame.truth)
    flags = arguments(flag, frame.flag, frame.truth > 3)
    for ours, (low, high), near in (
        (score.mean(), ppi.ppi_mean_ci(*scores[1:3], scores[4], alpha=0.05), 0.03),
        (score.regress("v ~ x"), ppi.ppi_ols_ci(*scores, alpha=0.05), 0.1),
        (flag.regress("flag ~ x"), ppi.ppi_logistic_ci(*flags, alpha=0.05), 0.2),
    ):
        assert (abs(ours.estimate - (low + high) / 2) < near * (high - low)).all()
        assert (ours.high - ours.low).tolist() == pytest.approx(list(high - low), rel=near)


def test_with_every_row_labelled_it_is_the_regression_on_the_labels():
    from statsmodels.formula import api

    frame = table(effects.scores, 120).assign(group=["a", "b", "c"] * 40)
    frame["y"] = frame.truth * frame.x + np.random.default_rng(1).normal(size=120)
    audit, true = audited(frame), frame.assign(v=frame.truth)
    for formula in "y ~ np.log(v) * x + group", "y ~ C(v) + I(v > 3):x", "I(v**2) ~ center(x)":
        found, fit = audit.regress(formula), api.ols(formula, true).fit(cov_type="HC3")
        if "C(v)" in formula:  # The libraries spell a boolean's terms differently.
            found, fit = found[:5], api.ols("y ~ C(v) + I(1 * (v > 3)):x", true).fit(cov_type="HC3")
        assert found.estimate.tolist() == pytest.approx(fit.params[found.index].tolist())
        assert ((found.high - found.estimate) / fit.bse[found.index]).between(1.96, 2.6).all()


@pytest.mark.parametrize("sampling", ["random", "balanced"])
def test_an_effect_that_mistakes_have_shrunk_is_restored(sampling):
    frame = table(effects.spending, 3000)
    found = audited(frame, 600, sampling=sampling).regress("y ~ v + x").loc["v"]
    assert found.raw < 0.22 < found.low < 0.3 < found.high < 0.38


def test_a_balanced_sample_is_weighted():
    frame = table(effects.scores, 1000)
    frame["v"] = frame["truth"] = np.where(frame.index < 50, 5, 1)
    audit = audited(frame.assign(v=frame.v.mask(frame.index % 25 == 0, 3)), sampling="balanced")
    assert audit.labels.astype(float).mean() > 1.5
    assert audit.mean().estimate.item() == pytest.approx(1.2, abs=0.03)
    assert audit.regress("v ~ 1").estimate.item() == pytest.approx(1.2, abs=0.03)


def test_classes_are_terms_and_an_unused_one_is_none():
    frame = table(effects.scores)
    teams = pd.CategoricalDtype(["never", "low", "high"])
    frame["y"] = (frame.truth > 3) + np.random.default_rng(1).normal(0, 0.1, 400)
    for name in "v", "truth":
        frame[name] = frame[name].gt(3).map({True: "high", False: "low"}).astype(teams)
    audit = audited(frame)
    found = audit.regress("y ~ v").loc["v[T.high]"]
    assert found.raw < found.low < 1 < found.high
    assert audit.regress("I(v == 'high') ~ x").attrs["kind"] == "logistic"
    with pytest.raises(AgentsError, match="outcome must be one number"):
        audit.regress("v ~ x")
    with pytest.raises(AgentsError, match=r"Use shares\(\)"):
        audit.mean()


def test_dates_count_in_years_and_names_stay_text():
    frame = table(effects.scores)
    when = pd.Timestamp("2024-03-01") + pd.to_timedelta(((frame.x + 1) * 365.25).round(), "D")
    odd = "<b>a.b + __import__('os')"
    frame = frame.assign(when=when, day=when.dt.date, zoned=when.dt.tz_localize("Asia/Tokyo"))
    frame = frame.assign(**{odd: ["<i>", "1/0"] * 200, "scale": frame.x, "a.b": frame.x})
    frame["Intercept"] = frame.x
    audit = audited(frame)
    plain = audit.regress("v ~ x").estimate["x"]
    for term in "when", "day", "zoned", "I(scale)", "I(`a.b`)", "Q('a.b')", "Intercept":
        assert audit.regress(f"v ~ {term}").estimate.iloc[1] == pytest.approx(plain, abs=0.002)
    assert audit.regress("v ~ when").index[1] == f"when (years since {when.min():%Y-%m-%d})"
    assert len(audit.regress("v ~ C(when.dt.year > 2024)")) == 2
    for found in audit.regress(f"v ~ `{odd}`"), audit.mean(by=odd):
        page = found._repr_html_()
        assert "<svg" in page
        assert "&lt;i&gt;" in page
        assert "<i>" not in page
        assert "<b>a" not in page
        assert type(found.round(2)) is pd.DataFrame


def test_rows_with_a_missing_covariate_are_left_out():
    frame = table(effects.scores, 120)
    frame["x"] = frame.x.astype("Float64").mask(frame.index % 4 == 0)
    found, known = audited(frame).regress("v ~ I(x > 0)"), frame.dropna()
    means = known.groupby(known.x > 0).truth.mean()
    assert found.estimate.tolist() == pytest.approx([means[False], means[True] - means[False]])
    assert found.attrs == {"kind": "linear", "rows": 90, "incomplete": 30, "labels": 90}


@pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
def test_failed_rows_count_by_their_labels_and_skipped_or_corrected_ones_change_nothing():
    frame = table(effects.scores, 60)
    frame.loc[:4, "text"] = None
    asked = frame[5:]
    out = mapped(frame, fail=asked.text[asked.truth == 5])
    audit = audited(out)
    assert out.v.isna().sum() > 5
    assert audit.mean().estimate.item() == pytest.approx(asked.truth.mean())
    assert audit.mean().raw.item() == pytest.approx(asked.v[asked.truth < 5].mean())
    assert audit.regress("v ~ x").estimate["x"] == pytest.approx(slope(asked))

    before, job = audited(out, 30).regress("v ~ x"), out.agents.job
    for row in asked.index[(asked.v != asked.truth) & (asked.truth < 5)][:5]:
        job.correct(f"row-{row + 1}", v=int(asked.truth[row]))
    assert_frame_equal(audited(job.to_frame(), 30).regress("v ~ x"), before)


def test_rows_that_a_merge_repeats_do_not_narrow_the_interval():
    out = mapped(table(effects.scores, 40))
    repeated = out.merge(pd.DataFrame({"order": range(4)}), how="cross")
    once, often = audited(out).mean().iloc[0], audited(repeated, 160).mean().iloc[0]
    assert often.estimate == pytest.approx(once.estimate)
    assert often.high - often.low == pytest.approx(once.high - once.low, rel=0.06)


def test_a_column_of_labels_that_a_merge_repeats_does_not_narrow_the_interval():
    out = mapped(table(effects.scores, 400, seed=7))
    out["gold"] = out.truth[:40]
    repeated = out.merge(pd.DataFrame({"order": range(5)}), how="cross")
    once, often = (f.agents.audit("v", labels="gold").mean().iloc[0] for f in (out, repeated))
    assert often.high - often.low == pytest.approx(once.high - once.low, rel=0.1)


def test_numbers_that_are_text_are_not_taken_for_classes():
    audit = audited(table(effects.scores).assign(years=["1", "10"] * 200))
    with pytest.raises(AgentsError, match="numbers as text"):
        audit.regress("v ~ years")
    assert len(audit.regress("v ~ pd.to_numeric(years)")) == len(audit.regress("v ~ C(years)")) == 2


def test_means_by_segment_and_the_settled_label_of_two_coders():
    frame = table(effects.scores, 100).assign(region=["a"] * 50 + [None] * 45 + ["b"] * 5)
    audit = frame.agents.audit("v")
    audit.record(frame.truth, coder="ann")
    audit.record(frame.v, coder="ben")
    with pytest.warns(AgentsWarning, match="coders differ"):
        audit.mean()
    audit.record(frame.truth, coder="settled")
    with pytest.warns(AgentsWarning, match="No estimate for 'b'"):
        found = audit.mean(by="region")
    true = [frame.truth[:50].mean(), np.nan, frame.truth[50:95].mean()]
    assert found.estimate.tolist() == pytest.approx(true, nan_ok=True)
    assert found.labels.tolist() == [50, 5, 45]


def test_labels_without_a_mistake_or_any_variety_leave_a_margin():
    frame = table(effects.scores, 2000)
    found = audited(frame.assign(v=frame.truth), 50).mean().iloc[0]
    assert found.low < frame.truth.mean() - 3 / 50 < frame.truth.mean() + 3 / 50 < found.high
    found = audited(frame.assign(truth=5), 50, seed=1).mean().iloc[0]
    assert found.low < 4.95 < found.estimate <= found.high == 5


def test_what_cannot_be_estimated_is_refused_with_its_cause():
    frame = table(effects.churn)
    frame = frame.assign(twice=2 * frame.x, rare=frame.index < 4, same=frame.truth)
    audit = audited(frame, 100)
    frame["one"] = frame.index == audit.sample.index[0]
    frame["part"] = frame.y & (frame.x > 0)
    audit = audited(frame, 100)
    for formula, cause in {
        "y ~ v + x + twice": "singular.*'x' or 'twice'",
        "same ~ v": "separated.*'v'",
        "y ~ v + part": "separated: 'part'",
        "x ~ v + one": "'one' rests on one labelled row",
        "rare ~ v": "Too few labels: 'rare' is 0",
        "y ~ v + text": "Too few labels.*1,010",
        "y ~ x": "does not use 'v'",
        "y ~ v + xx": "Did you mean 'x'",
        "v + x": "an outcome and terms",
        "y ~ v + (": "cannot be worked out",
        "y ~ v + np.log(x)": "null values",
        "y ~ I(x / v)": "infinite",
        "y ~ scale(v)": "true values of all rows",
        "y ~ I(v - v.mean())": "depends on other rows",
    }.items():
        with pytest.raises(AgentsError, match=cause):
            audit.regress(formula)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    audit = audited(table(effects.scores, 30))
    monkeypatch.setitem(sys.modules, "statsmodels", None)
    for call in audit.mean, lambda: audit.regress("v ~ x"):
        with pytest.raises(AgentsError, match=r'pip install "\.\[effects\]"'):
            call()
    assert audit.report("audit.html").exists()


def test_a_large_table_gives_what_the_frame_gives_or_is_refused(monkeypatch):
    monkeypatch.setattr(whole_table, "_HELD_ROWS", 100)
    monkeypatch.setattr("nbagents._sources.room._MANY_ROWS", 100)
    frame = table(effects.scores).assign(half=["a", "b"] * 200, result_status="completed")
    frame["v"] = frame.v.astype("Int64").mask(frame.index < 30)
    frame.loc[:19, "result_status"] = "skipped"
    frame.to_parquet("scored.parquet")
    large = nbagents.table("scored.parquet").audit("v", n=150, sampling="balanced")
    large.record(frame.truth)
    held = frame.agents.audit("v", n=150, sampling="balanced")
    assert_frame_equal(large.mean(by="half"), held.mean(by="half"))
    assert_frame_equal(large.regress("v ~ x * half"), held.regress("v ~ x * half"))
    monkeypatch.setattr(table_column, "_MOST_ROWS", 300)
    with pytest.raises(AgentsError, match="up to 300 rows"):
        large.regress("v ~ x")


def test_a_scale_is_in_order_and_keeps_its_labels_whatever_its_type():
    frame = table(effects.scores, 30)
    out = mapped(frame, choices=(10, 5, 4, 3, 2, 1))
    out["v"] = pd.Categorical(out.v.tolist(), [10, 5, 4, 3, 2, 1])
    labels = audited(out).labels
    for kind in "Int64", "Float64":
        audit = out.astype({"v": kind}).agents.audit("v")
        assert audit.shares().index.tolist() == [1, 2, 3, 4, 5, 10]
        assert audit.labels.tolist() == labels.tolist()
    with pytest.raises(AgentsError, match="none of the column's classes"):
        audit.record({0: 2.5})


def test_a_miss_by_one_is_told_from_a_miss_by_four():
    frame = pd.DataFrame({"text": range(100), "truth": [1, 2, 3, 4, 5] * 20})
    near, far = (frame.truth.replace(1, to) for to in (2, 5))
    frame = frame.assign(
        near=pd.Categorical(near, range(1, 6)), far=pd.Categorical(far, range(1, 6))
    )
    for name, size in ("near", 1), ("far", 4):
        audit = audited(frame, column=name)
        accuracy, kappa = (
            audit.accuracy(),
            cohen_kappa_score(frame[name], frame.truth, weights="quadratic"),
        )
        found = accuracy.distance
        assert accuracy.estimate == 0.8
        assert found.estimate.tolist() == pytest.approx(
            [size / 5, size / 5, kappa, 1 - 0.2 * (size > 1)]
        )
        assert found.low.mean_error == pytest.approx(0.13 * size, rel=0.15)
        assert found.high.mean_error == pytest.approx(0.29 * size, rel=0.15)

        audit.record(frame[name], coder="ben")
        between = audit.agreement()
        assert between.distance.estimate.tolist() == pytest.approx(found.estimate.tolist()[1:])
        audit.record(frame.truth, coder="settled")
        assert Path(audit.report("audit.html")).read_text().count(f"<b>{kappa:.2f}</b>") == 2
    gap = frame.assign(v=[1, 2, 5, 5] * 25, truth=[1, 2, 2, 5] * 25)
    assert audited(gap).accuracy().distance.estimate.within_one == 0.75
    frame = frame.assign(text=frame.text + 100)
    perfect = audited(frame.assign(v=frame.truth)).accuracy().distance
    assert (perfect.low < perfect.high).all()


def test_rows_without_a_score_are_in_no_mean_and_no_distance():
    frame = table(effects.scores, 40)
    frame["v"] = frame.v.astype(object).mask(frame.index < 8, None)
    out = mapped(frame, choices=(1, 2, 3, 4, 5, None))
    audit = out.agents.audit("v")
    audit.record(frame.truth.astype(object).mask(frame.index.isin(range(4, 12)), "none"))
    scored = frame.drop(range(4, 12))
    assert audit.mean().estimate.item() == pytest.approx(scored.truth.mean())
    assert audit.regress("v ~ x").estimate["x"] == pytest.approx(slope(scored))
    error = (frame.v - frame.truth)[12:].mean()
    assert audit.accuracy().distance.estimate.mean_error == pytest.approx(error)
