import json
import re
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest
from PIL import Image
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning, Sourced
from nbagents.testing import ScriptedModel

FAILS = object()


def scored(kind, truth, said, **options):
    """Evaluate a run for each list in ``said``, which has its answers by row."""

    def script(turn):
        run, row = re.search(r"(\w+) row (\d+)", turn.prompt).groups()
        answer = said[run][int(row)]
        return "no JSON" if answer is FAILS else {"x": answer}

    frame = pd.DataFrame({"n": range(len(truth)), "known": truth})
    options = {"truth": "known", "output_schema": {"x": kind}} | options
    variants = {run: f"{run} row {{n}}" for run in said}
    return frame.agents.evaluate(variants, model=ScriptedModel(script), **options)


def of_copies(kind, truth, said, copies, **options):
    """Return the figures of two runs on a table that has each row so many times."""
    frame = pd.DataFrame({"n": range(len(truth)), "known": truth})
    model = ScriptedModel(lambda turn: {"x": said[turn.prompt[0]][int(turn.prompt[2:])]})
    options |= {"truth": "known", "output_schema": {"x": kind}, "model": model}
    found = frame.loc[frame.index.repeat(copies)].agents.evaluate(["a {n}", "b {n}"], **options)
    return found.table.select_dtypes(float)


@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [
        (float, float, {}),
        (list[int], lambda n: [1, n + 2], {}),
        (float, float, {"metric": lambda truth, answer: -abs(truth - answer)}),
    ],
    ids=["numbers", "lists", "metric"],
)
def test_a_table_that_is_repeated_gives_no_more_certainty(kind, value, options):
    truth = [*map(value, range(12))]
    said = {"a": [value(5), *truth[1:]], "b": [*map(value, (9, 7, 8, 0, 1)), *truth[5:]]}
    once, thrice = (of_copies(kind, truth, said, copies, **options) for copies in (1, 3))
    pd.testing.assert_frame_equal(thrice, once)


def test_a_common_row_counts_each_time_in_the_score_and_once_in_the_test():
    truth = [True] * 12
    found = of_copies(bool, truth, {"a": truth, "b": [False, *truth[1:]]}, [11] + [1] * 11)
    assert found.accuracy.tolist() == [1, 0.5]
    assert found.p_value.iloc[1] == 1
    assert found.low.iloc[1] < 0.2 < 0.8 < found.high.iloc[1]


def test_numbers_are_scored_by_their_error_and_their_order():
    truth = [1, 2, "3", "$4.00", 5, 6, 7]
    said = {"shifted": [11, 12, 13, 14, 15, 16, 17], "near": [2, 1, 3, 4, 5, 6, 10.5]}
    found = scored(float, truth, said)
    table = found.table
    assert table.mae.tolist() == pytest.approx([10, 5.5 / 7])
    assert table.spearman.tolist() == pytest.approx([1, 1 - 12 / 336])
    assert found.best.mae_low < found.best.mae < found.best.mae_high
    assert table.p_value["shifted"] == 2 / 2**7
    assert table.spearman_p_value["shifted"] > 0.05
    assert found.verdict.startswith("'near' is off by 0.7857 on average, and is better")
    assert list(found.errors().mae.items()) == [(6, 3.5), (0, 1), (1, 1)]
    charts = re.findall('aria-label="(.*?)"', found._repr_html_())
    assert charts == ["Mean absolute error", "Accuracy", "Rank correlation"]


@pytest.mark.parametrize("dtype", ["category", "Float64"])
def test_on_a_scale_near_misses_beat_a_wild_one(dtype):
    truth = pd.Series([1, 2, 3.5, 5], dtype=dtype)
    found = scored([1, 2, 3, 4, 5], truth, {"wild": [5, 2, 3, 5], "near": [2, 3, 4, 4]})
    assert found.table.accuracy.tolist() == [0.5, 0]
    assert (found.best.name, found.best.mae) == ("near", 3.5 / 4)


@pytest.mark.parametrize(
    ("kind", "truth", "poor", "options"),
    [
        (int, [1, 2, 3, 4], [1, 2, 3, -500], {}),
        ([1, 2, 3, 4, 5], [2, 3, 3, 4], [2, 3, 3, 1], {}),
        (int, [5, 1, 2, 4, 3], [1, 5, 4, 2, 3], {}),
        (list[str], ["a", "b", "c", "none"], [["a"], ["b"], ["c"], ["d"]], {}),
        (int, [1, 2, 3, 4], [1, 2, 3, 9], {"metric": lambda a, b: -abs(a - b)}),
    ],
)
def test_a_failed_row_is_no_better_than_a_bad_answer(kind, truth, poor, options):
    with pytest.warns(AgentsWarning, match="1 of . rows have no answer"):
        found = scored(kind, truth, {"fails": [*poor[:-1], FAILS], "poor": poor}, **options)
    fails, poor = found.table.loc["fails"], found.best
    assert poor.name == "poor"
    assert fails.get("mae", 0) >= poor.get("mae", 0)
    for measure in "accuracy", "spearman", "precision", "recall", "score":
        assert fails.get(measure, 0) <= poor.get(measure, 0)
    assert found.errors("fails").error.dropna().index.tolist() == [len(truth) - 1]


@pytest.mark.parametrize(
    ("kind", "same", "different"),
    [
        (
            str,
            [
                ("Café Noir, Inc.", " cafe  noir inc"),
                ("e-mail", "Email"),
                (12.0, "12"),
                ("2024-03-04", "March 4, 2024"),
                ("555-1234", "555 1234"),
            ],
            [("Austria", "Australia"), ("1.5", "15"), ("-5", "5"), ("C#", "C"), ("?", "!")],
        ),
        (
            date,
            [("4 March 2024", "2024-03-04"), (pd.Timestamp("2024-03-04 10:00"), "2024-03-04")],
            [("31/03/2024", "2024-03-30")],
        ),
        (
            datetime,
            [
                ("2024-03-04 10:00+01:00", "2024-03-04T09:00:30Z"),
                (date(2024, 3, 4), "2024-03-04T09:00:00Z"),
            ],
            [("2024-03-04 10:00", "2024-03-04T10:01:00Z")],
        ),
        (int, [("1,200,000", 1200000), (-3.0, -3)], [(10**17 + 1, 10**17)]),
        (Decimal, [(Decimal("1.50"), 1.5)], [("1.51", "1.5")]),
    ],
)
def test_the_match_forgives_spelling_and_nothing_else(kind, same, different):
    truth, said = zip(*same, *different, strict=True)
    found = scored(kind, pd.Series(truth, dtype=object), {"run": said})
    assert found.errors().index.tolist() == list(range(len(same), len(truth)))


def test_without_a_schema_the_text_is_scored():
    frame = pd.DataFrame({"land": ["France", "Peru"], "city": ["paris", "Lima"]})
    found = frame.agents.evaluate("{land}", truth="city", model=ScriptedModel("Paris."))
    assert found.errors().answer.to_dict() == {1: "Paris."}


def test_records_are_paired_once_each_on_the_fields_of_the_truth():
    tea, jam = {"what": "Tea", "price": 2}, {"what": "Jam", "price": 3.5}
    truth = [[tea, jam], json.dumps([tea]), str([tea, jam]), "none"]
    said = [[jam, tea | {"what": "tea."}], [tea, tea], [jam | {"price": 3}, tea, tea, tea], []]
    said = [[record | {"why": "so"} for record in row] for row in said]
    kind = [{"what": str, "price": float, "why": str}]
    found = scored(kind, truth, {"empty": [[]] * 4, "full": said})
    assert found.best[["precision", "recall", "f1", "accuracy"]].tolist() == pytest.approx(
        [(2 + 1 / 2 + 1 / 4) / 4, 3.5 / 4, (2 + 2 / 3 + 1 / 3) / 4, 0.5]
    )
    assert found.table.recall_p_value["empty"] == 2 / 2**3
    assert found.errors().index.tolist() == [2, 1]


def test_a_metric_gets_the_truth_as_it_is_and_can_be_mended_for_free(server):
    server.script = lambda seen: Say({"on": "2024-03-04", "city": "Oslo"})
    frame = pd.DataFrame({"n": [1, 2], "day": pd.to_datetime(["2024-03-04", "2024-03-01"])})
    frame["cities"] = [{"Oslo", "Bergen"}, {"Rome"}]
    task = {"output_schema": {"on": date, "city": str}, "truth": {"on": "day", "city": "cities"}}

    def metric(truth, answer):
        return (answer["city"] in truth["city"]) - (answer["on"] - truth["on"]).days

    for broken, message in (lambda a, b: a["nope"], "KeyError"), (lambda a, b: None, "None"):
        with pytest.raises(AgentsError, match=f"{message}.* for row 0"):
            frame.agents.evaluate("{n}", metric=broken, **task)
    found = frame.agents.evaluate("{n}", metric=metric, **task)
    assert found.best.score_low < found.best.score == -1 < found.best.score_high
    assert found.errors().score.to_dict() == {1: -3}
    assert len(server.requests) == 2


def test_sourced_values_are_scored_without_their_sources():
    def script(turn):
        number = int(re.search(r"has (\d+)", turn.prompt)[1])
        value = {"value": number, "quote": f"has {number} staff", "source": "row"}
        return {"staff": value if number < 30 else None, "sites": [{"staff": value}]}

    frame = pd.DataFrame({"text": [f"It has {n} staff" for n in (10, 20, 30, 40)]})
    frame["size"] = [10, 21, 30, "none"]
    frame["sites"] = [[{"staff": n, "staff_quote": "other"}] for n in (10, 20, 30, 41)]
    best = frame.agents.evaluate(
        "{text}",
        truth={"staff": "size", "sites": "sites"},
        output_schema={"staff": Sourced[int], "sites": [{"staff": Sourced[int]}]},
        model=ScriptedModel(script),
    ).best
    assert best[["accuracy", "staff_mae", "sites_recall"]].tolist() == [0.25, 21 / 4, 0.75]


def test_attachments_under_a_cap_are_paid_for_once(server, folder):
    server.script = lambda seen: Say({"total": 2}, tokens=(1000, 100))
    paths = [folder / f"{n}.png" for n in range(3)]
    for shade, path in enumerate(paths):
        Image.new("L", (8, 8), shade).save(path)
    frame = pd.DataFrame({"scan": map(str, paths), "known": [1, 2, 6]})
    variants = {"seen": {"instruction": "Total?", "attachments": "scan"}}
    model = nbagents.OpenAIModel("standin", price=(0, 10_000), max_tokens=100)
    task = {"truth": "known", "output_schema": {"total": int}, "model": model}
    with pytest.warns(AgentsWarning, match="rows pending"):
        stopped = frame.agents.evaluate(variants, max_cost=2, **task)
    assert stopped.best is None
    assert "unfinished" in stopped._repr_html_()
    best = frame.agents.evaluate(variants, max_cost=3, **task).best
    assert best.mae == pytest.approx(5 / 3)
    assert frame.agents.map(**best.options).total.tolist() == [2] * 3
    assert len(server.requests) == 3


def test_a_failed_row_scores_below_a_perfect_one_whose_score_is_0(server):
    server.script = lambda seen: {"n": 1 if seen.prompt == "a" else "?"}
    frame = pd.DataFrame({"text": ["a", "b"], "known": 1})
    task = {"truth": "known", "output_schema": {"n": int}, "metric": lambda a, b: -abs(a - b)}
    with pytest.warns(AgentsWarning, match="count as wrong"):
        found = frame.agents.evaluate("{text}", **task)
    assert found.best.score == -0.5
    assert (found.best.options | {"system": "Be brief."})["instruction"] == "{text}"
