"""An audit's estimates for many classes, lists, segments and samples, and coders' agreement."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import audit_designs as designs
from benchmarks import audit_shares
from hypothesis import given, settings
from hypothesis import strategies as st

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._verbs.audit import sampling as draws
from nbagents._verbs.audit.scores import Evidence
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


def many_classes(accuracy=1.0, rows=3080):
    """Return a frame whose ``kind`` has 77 classes, and the truth."""
    said, truth = audit_shares.column(np.random.default_rng(0), 77, accuracy, False, rows)
    return frame_of(kind=pd.Categorical(said), half=np.arange(rows) % 2), pd.Series(truth)


@pytest.mark.parametrize("sampling", ["random", "balanced", "given"])
@pytest.mark.parametrize(("accuracy", "distance"), [(1, 1e-12), (0.95, 0.01)])
def test_shares_of_77_classes_sum_to_one_and_stay_near_an_accurate_models(
    accuracy, distance, sampling
):
    frame, truth = many_classes(accuracy)
    if sampling == "given":
        audit = frame.agents.audit("kind", labels=truth.sample(200, random_state=0))
    else:
        audit = frame.agents.audit("kind", sampling=sampling)
        audit.record(truth)
    assert audit.labels.nunique() < 77
    halves = audit.shares(by="half")
    for shares, near in (
        (audit.shares(), distance),
        *((halves.loc[h], 2 * distance) for h in (0, 1)),
    ):
        assert shares.estimate.sum() == pytest.approx(1)
        assert shares.estimate.min() > 0
        assert shares.estimate.tolist() == pytest.approx(shares.raw.tolist(), abs=near)


@pytest.mark.parametrize("sampling", ["random", "balanced"])
@pytest.mark.parametrize("column", ["rare", "tags"])
def test_a_perfect_boolean_or_list_keeps_its_shares_of_classes_without_a_label(column, sampling):
    tags = [[n % 77, n % 76] if n % 3 else [] for n in range(3000)]
    frame = frame_of(rare=np.arange(3000) < 3, tags=tags)
    audit = frame.agents.audit(column, n=20, sampling=sampling)
    audit.record(frame[column])
    shares = audit.shares()
    assert shares.estimate.tolist() == pytest.approx(shares.raw.tolist())
    assert shares.estimate.sum() == pytest.approx(1 if column == "rare" else 1.32, abs=0.01)


def test_a_class_that_the_model_always_takes_for_another_is_given_back():
    frame, truth = many_classes()
    truth = truth.mask(truth < 5, 0)
    frame["kind"] = pd.Categorical(truth.mask(truth == 0, 40), range(77))
    audit = frame.agents.audit("kind", n=400)
    audit.record(truth)
    shares, true = audit.shares(), truth.value_counts(normalize=True)
    assert shares.raw[0] == 0 < 0.08 < true[0]
    assert shares.estimate[[0, 40]].tolist() == pytest.approx(true[[0, 40]].tolist(), abs=0.02)
    assert shares.estimate[[1, 2, 3, 4]].tolist() == [0] * 4


@pytest.mark.parametrize(("classes", "model"), [(5, "50%, biased"), (77, "90%, biased")])
def test_shares_of_several_classes_are_covered_and_beat_the_raw_ones(classes, model):
    found = audit_shares.simulate(classes, model, repeats=40 if classes < 10 else 15)
    assert found["coverage"] >= 0.95
    assert found["error"] < found["raw error"]


@settings(derandomize=True, deadline=None)
@given(st.data(), st.integers(1, 5), st.booleans(), st.booleans())
def test_any_labels_give_estimates_inside_their_intervals(data, classes, multiple, balanced):
    sizes = {"min_size": 0 if multiple else 1, "max_size": classes if multiple else 1}
    codings = st.sets(st.integers(0, classes - 1), **sizes).map(lambda s: tuple(sorted(s)))
    labelled = data.draw(st.lists(st.tuples(st.none() | codings, codings), min_size=1))
    others = data.draw(st.lists(st.none() | codings)) * data.draw(st.sampled_from([1, 97]))
    said, labels = zip(*labelled, strict=True)
    answers, rows = [*said, *others], range(len(labels))
    weights = draws.weights(draws.strata(answers), rows) if balanced else None
    evidence = Evidence(pd.RangeIndex(classes), multiple, answers, rows, labels, weights)
    shares, accuracy = evidence.shares(0.4), evidence.accuracy()
    assert multiple or shares.estimate.sum() == pytest.approx(1)
    found = [*shares.iloc[:, :3].to_numpy(), (accuracy.estimate, accuracy.low, accuracy.high)]
    for estimate, low, high in [*found, *accuracy.classes.to_numpy().reshape(-1, 3)]:
        assert 0 <= low < high <= 1
        assert np.isnan(estimate) or low <= estimate <= high
    assert shares.estimate.notna().all()


def with_empty_rows():
    """Of 60 rows, 20 are empty. The model fails on one of the others, and gets the rest right."""

    def answer(turn):
        n = int(turn.prompt.split()[-1])
        return RuntimeError("down") if n == 1 else {"flag": n % 3 == 1}

    frame = pd.DataFrame({"text": [f"text {n}" if n % 3 else None for n in range(60)]})
    frame = frame.assign(id=range(60), half=np.arange(60) < 30)
    with pytest.warns(AgentsWarning, match="rows failed"):
        return frame.agents.map("{text}", output_schema={"flag": bool}, model=ScriptedModel(answer))


def saved(frame):
    frame.to_csv("out.csv")
    return pd.read_csv("out.csv", index_col=0)


@pytest.mark.parametrize("sampling", ["random", "balanced", "given"])
@pytest.mark.parametrize(
    "change",
    [
        lambda out: out[::-1],
        lambda out: out[["text", "id", "half", "flag"]],
        lambda out: out.agents.map("{id}", model=ScriptedModel("later")),
        saved,
        lambda out: pd.read_csv(out.agents.job.export("export.csv")),
    ],
    ids=["reversed", "trimmed", "chained", "saved", "exported"],
)
def test_skipped_rows_are_neither_drawn_nor_counted_and_failed_ones_are(change, sampling):
    frame = change(with_empty_rows())
    truth = frame.id % 3 == 1
    truth[2] = True
    if sampling == "given":
        audit = frame.agents.audit("flag", labels=truth)
    else:
        audit = frame.agents.audit("flag", sampling=sampling)
        audit.record(truth)
    assert sorted(audit.sample.id) == [n for n in range(60) if n % 3]
    assert audit.accuracy().estimate == 38 / 40
    assert audit.shares().loc[True, ["estimate", "raw"]].tolist() == [21 / 40, 19 / 40]
    assert audit.shares(by="half").estimate[True, True] == 11 / 20
    page = audit.report("audit.html").read_text(encoding="utf-8")
    assert "Empty, and left out" in page
    assert "text 2<" in page
    assert "subset" not in page


def test_a_frame_of_skipped_rows_has_nothing_to_audit():
    with pytest.raises(AgentsError, match="Every row was skipped"):
        with_empty_rows()[::3].agents.audit("flag")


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


def coded(coders, rows=100, right=0.7, seed=0):
    """Return a column of labels for each coder."""
    random = np.random.default_rng(seed)
    truth = random.choice(4, rows, p=[0.5, 0.3, 0.15, 0.05])
    guesses = random.choice(4, (coders, rows))
    return pd.DataFrame(
        np.where(random.random(guesses.shape) < right, truth, guesses).T, dtype=float
    )


def agreement_of(labels):
    audit = frame_of(kind=pd.Categorical([0] * len(labels), range(4))).agents.audit("kind")
    for coder in labels:
        audit.record(labels[coder], coder=f"coder {coder}")
    return audit.agreement()


@pytest.mark.parametrize("coders", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_kappa_and_alpha_agree_with_reference_packages(seed, coders):
    import krippendorff
    from sklearn.metrics import cohen_kappa_score

    labels = coded(coders, seed=seed)
    labels = labels.mask(np.random.default_rng(seed + 9).random(labels.shape) < 0.2)
    found, near = agreement_of(labels), 1e-9 if coders == 2 else 0.05
    pairs = [labels[[a, b]].dropna().T.to_numpy() for a in labels for b in labels if a < b]
    for kappa, sides in (found.kappa, pairs), (found.classes.kappa[1], [p == 1 for p in pairs]):
        assert kappa == pytest.approx(np.mean([cohen_kappa_score(*s) for s in sides]), abs=near)
    alpha = krippendorff.alpha(labels.T.to_numpy(), level_of_measurement="nominal")
    assert found.alpha == pytest.approx(alpha)
    assert set(found.disagreements.index) == set(labels.index[labels.nunique(axis=1) > 1])


def test_kappa_of_three_full_coders_pools_the_disagreements_of_their_pairs():
    from sklearn.metrics import cohen_kappa_score

    labels = coded(3)
    pairs = [(labels[a], labels[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    observed = np.array([(a != b).mean() for a, b in pairs])
    by_chance = observed / [1 - cohen_kappa_score(a, b) for a, b in pairs]
    assert agreement_of(labels).kappa == pytest.approx(1 - observed.sum() / by_chance.sum())


@pytest.mark.parametrize("shift", [0, 1])
def test_one_label_from_a_third_coder_hardly_moves_kappa(shift):
    labels = coded(2, right=0.95)
    before = agreement_of(labels)
    after = agreement_of(labels.assign(third=(labels[0][:1] + shift) % 4))
    assert before.kappa > 0.8
    assert after.kappa == pytest.approx(before.kappa, abs=0.02)
    assert after.classes.kappa.tolist() == pytest.approx(before.classes.kappa.tolist(), abs=0.05)


def test_kappa_holds_when_coders_share_the_rows_out_among_them():
    import krippendorff

    labels = coded(12, right=0.9)
    labels = labels.where(np.random.default_rng(1).random(labels.shape).argsort(axis=1) < 2)
    alpha = krippendorff.alpha(labels.T.to_numpy(), level_of_measurement="nominal")
    found = agreement_of(labels)
    assert found.alpha == pytest.approx(alpha)
    assert found.kappa == pytest.approx(alpha, abs=0.02)
