"""The statistics of a cascade, with a list of labels as the strong model."""

import numpy as np
import pytest

from nbagents._verbs.cascade.statistics.method import Target, run

RNG = np.random.default_rng(0)
COUNT = 3000
CLASSES = RNG.integers(4, size=COUNT)
VECTORS = (np.eye(4, 12)[CLASSES] + 0.3 * RNG.normal(size=(COUNT, 12))).astype(np.float16)
TRUTH = [("kind", int(number)) for number in CLASSES]


def cascade(truth=TRUTH, target=Target(0.95), *, keys=None, weights=None, seed=0, **options):  # noqa: B008
    known, fails = options.pop("known", {}), options.pop("fails", ())
    asked = []

    def ask(tasks):
        asked.extend(tasks)
        return {task: truth[task] for task in tasks if task not in fails}

    keys = [str(key) for key in keys or range(len(truth))]
    weights = np.ones(len(truth)) if weights is None else weights
    outcome = run(ask, keys, weights, known, target, seed, **options)
    assert len(asked) == len(set(asked) - set(known))
    return outcome, asked


def right(outcome, truth=TRUTH):
    return np.array([a == b for a, b in zip(outcome.labels, truth, strict=True)])


def test_saves_in_any_order_and_resumes_where_it_stopped():
    outcome, asked = cascade(vectors=VECTORS)
    assert len(asked) == outcome.asked.sum() < COUNT / 3
    assert right(outcome).mean() >= outcome.low >= 0.95
    assert right(outcome)[outcome.asked].all()

    backwards, _ = cascade(TRUTH[::-1], keys=range(COUNT)[::-1], vectors=VECTORS[::-1])
    assert backwards.labels[::-1] == outcome.labels

    for done in (30, 150, len(asked) - 5, len(asked)):
        resumed, rest = cascade(vectors=VECTORS, known={n: TRUTH[n] for n in asked[:done]})
        assert rest == asked[done:]
        assert (resumed.labels, resumed.low) == (outcome.labels, outcome.low)


def test_a_grown_table_asks_little():
    first, asked = cascade(TRUTH[:2800], vectors=VECTORS[:2800])
    grown, more = cascade(vectors=VECTORS, known={n: TRUTH[n] for n in asked}, pool=first.pool)
    assert len(more) < len(asked) / 4
    assert right(grown).mean() >= 0.95


@pytest.mark.parametrize(
    ("truth", "options", "reason"),
    [
        (TRUTH[:50], {"vectors": VECTORS[:50]}, "too few"),
        (TRUTH, {"vectors": VECTORS[::-1]}, "too little evidence"),
        (TRUTH, {"vectors": np.full((COUNT, 3), np.nan)}, "too little evidence"),
        (TRUTH, {"cheap": (TRUTH, [None] * COUNT)}, "no answer with a confidence"),
    ],
)
def test_asks_about_every_row_where_it_cannot_save(truth, options, reason):
    outcome, _ = cascade(truth, **options)
    assert outcome.labels == truth
    assert reason in outcome.saved_nothing


def test_the_bound_holds_when_the_strong_model_fails_on_the_wrong_guesses():
    weights = RNG.integers(1, 6, COUNT)
    wrong = set(range(0, COUNT, 8))
    cheap = ([None if n == 1 else n in wrong for n in range(COUNT)], np.full(COUNT, 0.99))
    overstated = 0
    for seed in range(60):
        outcome, asked = cascade(
            [False] * COUNT, weights=weights, seed=seed, cheap=cheap, fails=wrong
        )
        assert outcome.saved_nothing is None
        assert outcome.asked[1]
        assert {n for n in asked if outcome.labels[n] is None} == wrong & set(asked)
        real = np.average([label is not True for label in outcome.labels], weights=weights)
        overstated += real < outcome.low
    assert overstated <= 3


def test_a_rare_class_is_flagged_and_recall_keeps_it():
    truth = [n % 40 == 0 for n in range(COUNT)]
    cheap = ([n % 200 == 0 for n in range(COUNT)], np.full(COUNT, 0.99))
    outcome, _ = cascade(truth, cheap=cheap)
    assert [(c.label, c.too_rare) for c in outcome.by_class] == [(False, False), (True, True)]
    assert right(outcome, truth)[truth].mean() < 0.5

    outcome, _ = cascade(truth, Target(0.95, 0.9, [True]), cheap=cheap)
    assert right(outcome, truth)[truth].mean() >= outcome.recall_low >= 0.9
