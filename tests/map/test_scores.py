"""Scales and other numbers: their columns, their expected scores and their votes."""

import enum
import json
import math
import re
from typing import Literal

import pandas as pd
import polars as pl
import pytest
from aiohttp import web
from support import packs, standin

import nbagents
from nbagents import AgentsError, AgentsWarning, Codebook
from nbagents._backends import logprobs
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.results import Results
from nbagents._ui.dashboard.review.columns import Columns
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.dashboard.tally import Tally
from nbagents.testing import ScriptedModel

FIVE, TEN = [1, 2, 3, 4, 5], list(range(1, 11))


def frame(size=3):
    return pd.DataFrame({"text": [f"ROW-{n}" for n in range(size)]})


def ask(size, scale, **options):
    return frame(size).agents.map("{text}", output_schema={"score": scale}, **options)


def number(prompt):
    return int(re.search(r"ROW-(\d+)", prompt)[1])


def listed(column):
    return [None if pd.isna(value) else value for value in column]


def spelled(*steps):
    """Return a reply of these tokens. A dict has a token, then its alternatives."""
    odds = [step if isinstance(step, dict) else {step: 1.0} for step in steps]
    tops = [[{"token": t, "logprob": math.log(p)} for t, p in each.items()] for each in odds]
    reply = standin.chat_reply(1, "standin", None, "".join(top[0]["token"] for top in tops), 10)
    reply["choices"][0]["logprobs"] = {"content": [{**t[0], "top_logprobs": t} for t in tops]}
    return web.json_response(reply)


def scored(*steps):
    return spelled('{"score":', *steps, "}")


def leaning(seen):
    """Every row gets a 4, and the later ones lean more towards 5."""
    p = (number(seen.prompt) + 1) / 10
    return scored({"4": 1 - p, "5": p})


def in_turn(server, *rows):
    """Have each row's samples be these answers."""
    server.script = lambda seen: rows[number(seen.prompt)][seen.attempt - 1]


def test_choices_that_are_all_numbers_give_a_numeric_column():
    schema = {
        "list": FIVE,
        "literal": Literal[1, 2, 3] | None,
        "enum": enum.IntEnum("Level", ["low", "high"]),
        "halves": [0, 0.5, 1, None],
        "book": Codebook({1: "calm", 2: "angry"}),
        "mixed": [1, "n/a"],
        "flags": [True, False],
    }
    answer = dict.fromkeys(schema, 1) | {"literal": None, "flags": True}
    call = {"output_schema": schema, "model": ScriptedModel(answer)}
    out = frame(1).agents.map("{text}", **call)
    kinds = ["Int64", "Int64", "Int64", "Float64", "Int64", "category", "boolean"]
    assert [str(out[name].dtype) for name in schema] == kinds
    assert out["list"].mean() == 1
    out.agents.job.export("job.parquet")
    out.agents.export("frame.parquet")
    other = nbagents.table(pl.from_pandas(frame(1))).map("{text}", **call)
    for table in other, pl.read_parquet("job.parquet"), pl.read_parquet("frame.parquet"):
        assert table.select(list(schema)[:5]).dtypes == [*[pl.Int64] * 3, pl.Float64, pl.Int64]


def test_the_chart_has_every_point_in_order_and_a_correction_picks_one():
    schema = {"type": "object", "properties": {"score": {"enum": TEN[::-1]}}}
    model = ScriptedModel(lambda turn: {"score": [9, 9.0, 2][number(turn.prompt)]})
    out = frame().agents.map("{text}", output_schema=schema, model=model)
    assert (out.score.dtype, out.score.tolist()) == ("Int64", [9, 9, 2])
    job = out.agents.job
    with pytest.raises(AgentsError, match="does not fit"):
        job.correct("row-3", score=2.5)
    job.correct("row-3", score="10")
    assert job.to_frame().score.tolist() == [9, 9, 10]
    chart = Results(Controls(job._job)).html().partition("</table>")[0]
    bars = [(point, {9: 2, 10: 1}.get(point, 0)) for point in TEN]
    assert re.findall(r">(\d+)<", chart) == [str(n) for bar in bars for n in bar]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "yaml", "json"])
def test_a_saved_scale_is_the_same_question(server, suffix):
    server.script = lambda seen: {"score": -1}
    book = Codebook({-1: "against", 0.5: "lukewarm", 1.0: "for"})
    back = Codebook.read(book.save(f"scale.{suffix}"))
    assert [ask(1, scale).score.mean() for scale in (book, back)] == [-1, -1]
    [request] = server.requests
    assert "- -1: against" in json.dumps(request.body)
    codes = Codebook({"1": "billing", "2": "shipping"})
    assert list(Codebook.read(codes.save(f"codes.{suffix}"))) == ["1", "2"]


def test_what_is_no_scale_is_refused(tmp_path):
    (tmp_path / "scale.csv").write_text("name,scale\n1,yes\nhigh,\n")
    for make, cause in [
        (lambda: Codebook([1, 2], multiple=True), "one point"),
        (lambda: Codebook([1, 1.0]), "one name"),
        (lambda: Codebook([True, False]), "is text"),
        (lambda: Codebook.read(tmp_path / "scale.csv"), "'high' is no number"),
        (lambda: ask(1, float, confidence=True, model=ScriptedModel("")), "samples="),
    ]:
        with pytest.raises(AgentsError, match=cause):
            make()


@pytest.mark.parametrize(
    ("scale", "rows"),
    [
        (
            TEN,
            [
                # 10 is one token, so 1 is 1.
                ([{"10": 0.5, "1": 0.25, "9": 0.25}], 0.5, 7.5),
                ([{"1": 0.75, "10": 0.25}], 0.75, 3.25),
                # Each digit is a token.
                ([{"1": 0.8, "9": 0.2}, {"0": 0.75, "}": 0.25}], 0.6, 8),
                (["1", {"0": 0.5, "\n": 0.5}], 0.5, 5.5),
                ([{"9": 0.99, "1": 0.01}], 0.99, 9.01),
                ([{"9": 0.6, "1": 0.4}], 0.6, None),
            ],
        ),
        (
            [-2, -1, 0, 1, 2, None],
            [
                ([{" -": 0.8, " 1": 0.2}, {"2": 0.5, "1": 0.5}], 0.4, -1),
                ([{"0": 0.5, "-": 0.5}], 0.5, None),
                ([{"2": 0.3, "1": 0.1, "null": 0.2, "The": 0.4}], 0.5, 1.75),
                ([{"null": 0.9, "1": 0.1}], 0.9, None),
                # A third of the probability may be anywhere.
                ([{"2": 0.4, "1": 0.3}], 4 / 7, None),
            ],
        ),
        (
            [0.0, 0.5, 1.0],
            [
                ([{"0": 0.8, "1": 0.2}, ".", {"5": 0.75, "0": 0.25}], 0.6, 0.5),
                ([{"0": 0.9, "1": 0.1}], 0.9, 0.1),
                ([{"1": 0.7, "0": 0.3}, ".", "0"], 0.7, None),
            ],
        ),
    ],
)
def test_the_expected_score_is_read_from_the_tokens_or_is_missing(server, scale, rows):
    server.script = lambda seen: scored(*rows[number(seen.prompt)][0])
    with pytest.warns(AgentsWarning, match="lack an expected score: .*begins several points"):
        out = ask(len(rows), scale, confidence=True)
    assert listed(out.score_confidence) == pytest.approx([row[1] for row in rows])
    assert listed(out.score_expected) == pytest.approx([row[2] for row in rows])


def test_the_expected_score_is_in_every_table_and_follows_a_correction(server):
    server.script, call = leaning, {"output_schema": {"score": FIVE}, "confidence": True}
    out = frame().agents.map("{text}", **call)
    assert list(out.columns[1:4]) == ["score", "score_confidence", "score_expected"]
    assert out.score_expected.tolist() == [4.1, 4.2, 4.3]
    (job := out.agents.job).correct("row-2", score=1)
    job.export("job.csv")
    frame().to_parquet("in.parquet")
    nbagents.table("in.parquet").map("{text}", into="out.parquet", **call)
    for table in job.to_frame(), pd.read_csv("job.csv"), pd.read_parquet("out.parquet"):
        assert table.score_expected.tolist() == [4.1, 1, 4.3]
        assert listed(table.score_confidence) == [0.9, None, 0.7]

    controls = Controls(job._job)
    listing = Listing(controls, Tally(job._job))
    listing.order = ("score_expected", True)
    listing.select()
    assert listing.rows == [2, 0, 1]
    assert Columns(controls, listing).of(2)[-1].html == "4.300"

    forgetful = job.to_frame()
    forgetful.attrs.clear()
    out.to_csv("out.csv", index=False)
    assert list(pd.read_csv("out.csv").agents.audit("score", n=2).sample) == ["text"]
    for earlier in out, forgetful:
        assert list(earlier.agents.map("{text}", **call).columns[:4]) == list(out.columns[:4])
        assert "score_expected" not in earlier.agents.map("{text}", output_schema={"score": FIVE})
    assert len(server.requests) == 3


def test_an_answer_stored_without_an_expected_score_is_not_asked_again(server, monkeypatch):
    server.script = leaning
    with monkeypatch.context() as patch:
        patch.setattr(logprobs, "EXPECTED", "unknown")
        with pytest.warns(AgentsWarning):
            ask(1, FIVE, confidence=True)
    with pytest.warns(AgentsWarning, match="1 of 2 rows lack an expected score: .* stored without"):
        assert listed(ask(2, FIVE, confidence=True).score_expected) == [None, 4.2]
    assert len(server.requests) == 2


def test_each_row_of_a_pack_has_its_own_expected_score(server):
    def script(seen):
        steps = ['{"rows":[']
        for name, prompt in packs.rows_in(seen.prompt).items():
            p = (number(prompt) + 1) / 10
            steps += [f'{{"id":"{name}","answer":{{"score":', {"1": 1 - p, "10": p}, "}}", ","]
        return spelled(*steps[:-1], "]}")

    server.script = script
    out = ask(3, TEN, confidence=True, rows_per_request=3)
    assert (out.score_expected.tolist(), len(server.requests)) == ([1.9, 2.8, 3.7], 1)


def test_a_long_row_has_the_expected_score_of_the_request_that_settles_it(server):
    server.script = lambda seen: scored(
        {"4": 0.75, "5": 0.25} if "Combine them" in seen.prompt else {"1": 0.6, "2": 0.4}
    )
    long = pd.DataFrame({"text": ["This is a sentence of the text. " * 20000]})
    out = long.agents.map("{text}", output_schema={"score": FIVE}, split="text", confidence=True)
    assert out.iloc[0, 1:4].tolist() == [4, 0.6, 4.25]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        (
            [*FIVE, None],
            [
                ([1, 1, 3, 4, 5], [3, 0.2, 2.8]),
                ([None, None, 1, 2, 4], [2, 0.2, 7 / 3]),
                ([5, 5, None, None, None], [None, 0.6, None]),
            ],
        ),
        (int, [([9000, 12, 11, 12, 10], [12, 0.4, 1809])]),
        (float, [([80, 125, 100, -5, 100.0], [100, 0.72, 80]), ([0.1] * 5, [0.1, 1, 0.1])]),
    ],
)
def test_samples_of_a_number_give_their_median_and_their_mean(server, kind, rows):
    in_turn(server, *([{"score": value} for value in samples] for samples, _ in rows))
    out = ask(len(rows), kind, samples=5)
    for at, (_, wanted) in enumerate(rows):
        assert listed(out.iloc[at, 1:4]) == pytest.approx(wanted)


def test_a_plain_number_does_not_outvote_a_choice(server):
    said = [("a", 1), ("b", 5), ("a", 9), ("b", 5), ("a", 8)]
    in_turn(server, [{"team": team, "n": n, "n_expected": f"{team}{n}"} for team, n in said])
    schema = {"team": ["a", "b"], "n": int, "n_expected": str}
    with pytest.warns(AgentsWarning, match="result_n_expected"):
        out = frame(1).agents.map("{text}", output_schema=schema, samples=5)
    assert out.loc[0, ["team", "n", "n_expected", "result_n_expected"]].tolist() == [
        "a",
        8,
        "a8",
        5.6,
    ]


def test_an_earlier_field_that_is_named_like_an_expected_score_stays(server):
    server.script = lambda seen: {seen.prompt.split()[0]: len(seen.prompt)}
    out = frame(1).agents.map("n_expected {text}", output_schema={"n_expected": int})
    assert out.agents.map("n {text}", output_schema={"n": int}).n_expected[0] == 16
    for _ in range(2):
        with pytest.warns(AgentsWarning, match="result_n_expected"):
            out = out.agents.map("n {text}", output_schema={"n": int}, samples=2)
        assert (out.n_expected[0], out.result_n_expected[0]) == (16, 7)


def test_true_is_no_point():
    assert ask(1, FIVE, model=ScriptedModel([{"score": True}, {"score": 3}])).score[0] == 3


def test_compare_tells_near_points_apart():
    first, second = (
        ask(1, [0.96, 0.98], model=ScriptedModel({"score": point})) for point in (0.96, 0.98)
    )
    assert first.agents.job.compare(second).agreement == 0
