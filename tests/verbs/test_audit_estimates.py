"""An audit's estimates for lists, segments and balanced samples, and its coders' agreement."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import audit_designs as designs

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel


def frame_of(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(text=[f"text {n}" for n in range(len(frame))])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (designs.lists, {}),
        (designs.choices, {"segment": 0.3}),
        (designs.choices, {"balanced": True}),
    ],
)
def test_intervals_cover_the_truth(kind, options):
    found = designs.coverage(kind, 150, repeats=400, rows=2000, **options)
    assert min(found.values()) >= 0.93


def test_a_balanced_sample_measures_a_rare_class_with_a_third_of_the_labels():
    assert designs.margin(designs.labels_alone() // 3, balanced=True, repeats=40) <= 0.005


def test_a_balanced_sample_draws_more_of_a_rare_class_and_weights_it():
    frame = frame_of(kind=["rare"] * 100 + ["common"] * 4900)
    audit = frame.agents.audit("kind", n=300, sampling="balanced")
    assert (audit.sample.index < 100).sum() > 25
    audit.record(pd.Series("common", audit.sample.index))
    assert audit.accuracy().estimate == pytest.approx(0.98)
    audit.record(frame.kind[audit.sample.index].to_dict())
    assert audit.shares().estimate["rare"] == pytest.approx(0.02)
    larger = frame.agents.audit("kind", n=400, sampling="balanced")
    assert larger.sample.index[:300].equals(audit.sample.index)
    assert "weighted by" in audit.report("audit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("source", ["job", "file", "plain"])
def test_a_list_column_has_a_share_for_each_class(source):
    said = [["b", "a"], ["a"], [], ["c"]]
    model = ScriptedModel(lambda turn: {"tags": said[int(turn.prompt.split()[-1]) % 4]})
    schema = {"tags": nbagents.Codebook(["a", "b", "c"], multiple=True)}
    out = frame_of(n=range(20)).agents.map("{text}", output_schema=schema, model=model)
    if source == "file":
        out.to_csv("out.csv")
        out = pd.read_csv("out.csv", index_col=0)
    elif source == "plain":
        out = frame_of(tags=said * 5)
    audit = out.agents.audit("tags")
    audit.record(pd.Series(["B; a", ["a"], "none", "c|b"] * 5))
    assert audit.labels[[0, 1, 2, 3]].tolist() == [["a", "b"], ["a"], [], ["b", "c"]]
    assert audit.shares().estimate.to_dict() == {"a": 0.5, "b": 0.5, "c": 0.25}
    assert audit.shares().raw["b"] == 0.25
    accuracy = audit.accuracy()
    assert (accuracy.estimate, accuracy.classes.recall["b"]) == (0.75, 0.5)
    assert accuracy.confusion.loc["b"].tolist() == [5, 5, 0, 10]
    assert "<b>b; c</b>" in audit.report("audit.html").read_text(encoding="utf-8")
    with pytest.raises(AgentsError, match="label 'd' of row 0"):
        audit.record({0: "a; d"})


@pytest.mark.parametrize("sampling", ["random", "balanced"])
def test_segments_have_their_own_shares_and_an_empty_one_says_why(sampling):
    region = pd.Categorical(["n"] * 20 + ["s"] * 20 + [None] * 5 + ["w"], ["n", "s", "w", "e"])
    frame = frame_of(region=region, flag=[True] * 46, old=[True, False] * 23)
    audit = frame.agents.audit("flag", sampling=sampling)
    audit.record(pd.Series(np.arange(45) < 25))
    with pytest.warns(AgentsWarning, match="'e': the frame has no such row.*'w': no labelled row"):
        shares = audit.shares(by="region")
    assert shares.index.names == ["region", "flag"]
    found = shares.xs(True, level="flag")
    assert found.estimate.fillna(-1).tolist() == [1, 0.25, -1, -1, 0]
    assert found.labels.tolist() == [20, 20, 0, 0, 5]
    with pytest.warns(AgentsWarning, match="'w/False'"):
        assert audit.shares(by=["region", "old"]).estimate["s", True, True] == 0.3
    with pytest.raises(AgentsError, match="Did you mean 'region'"):
        audit.shares(by="regoin")


@pytest.mark.parametrize("coders", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_kappa_and_alpha_agree_with_reference_packages(seed, coders):
    import krippendorff
    from sklearn.metrics import cohen_kappa_score

    random = np.random.default_rng(seed)
    truth = random.choice(4, 80, p=[0.5, 0.3, 0.15, 0.05])
    said = np.where(random.random((coders, 80)) < 0.7, truth, random.choice(4, (coders, 80)))
    labels = pd.DataFrame(np.where(random.random(said.shape) < 0.2, np.nan, said).T)
    audit = frame_of(kind=pd.Categorical(truth, range(4))).agents.audit("kind")
    for coder in labels:
        audit.record(labels[coder], coder=f"coder {coder}")
    found = audit.agreement()
    pairs = [labels[[a, b]].dropna().T.to_numpy() for a in labels for b in labels if a < b]
    assert found.kappa == pytest.approx(np.mean([cohen_kappa_score(*pair) for pair in pairs]))
    alpha = krippendorff.alpha(labels.T.to_numpy(), level_of_measurement="nominal")
    assert found.alpha == pytest.approx(alpha)
    by_class = np.mean([cohen_kappa_score(*(pair == 1)) for pair in pairs])
    assert found.classes.kappa[1] == pytest.approx(by_class)
    assert set(found.disagreements.index) == set(labels.index[labels.nunique(axis=1) > 1])
