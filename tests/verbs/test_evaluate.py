import json
import random
import re
from datetime import date
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning, Codebook
from nbagents.testing import ScriptedModel

TEAMS = ["billing", "shipping"]
TASK = {"truth": "label", "output_schema": {"team": TEAMS}}
TAGS = {"tags": Codebook(["a", "b", "c, d"], multiple=True)}


def gold(size=20):
    rows = {"text": [f"ticket {n}" for n in range(size)], "label": TEAMS * (size // 2)}
    return pd.DataFrame(rows, index=range(100, 100 + size))


def wrong(count):
    """An instruction under which the model gets the first ``count`` tickets wrong."""
    return f"Miss {count}: {{text}}"


def answer(seen):
    missed, number = map(int, re.findall(r"\d+", seen.prompt)[-2:])
    return Say({"team": TEAMS[(number + (number < missed)) % 2]}, tokens=(1000, 100))


def priced(name="standin", dollars=1):
    return nbagents.OpenAIModel(name, price=(0, 10_000 * dollars), max_tokens=100)


@pytest.fixture(autouse=True)
def scripted(server):
    server.script = answer


def test_runs_are_scored_and_the_best_is_reused_by_map(server, capsys):
    models = [priced("dear", 2), priced("cheap")]
    instructions = {"poor": wrong(13), "good": wrong(1)}
    for _ in range(2):
        found = gold().agents.evaluate(instructions, models=models, **TASK)
        assert list(found.table.index) == [
            "poor / dear",
            "poor / cheap",
            "good / dear",
            "good / cheap",
        ]
        assert found.table.accuracy.tolist() == [0.35, 0.35, 0.95, 0.95]
        assert found.table.cost_per_1000.tolist() == pytest.approx([2000, 1000, 2000, 1000])
        assert len(server.requests) == 80
    assert capsys.readouterr().err == ""
    best = found.best
    assert best.name == "good / cheap"
    assert best.f1 == pytest.approx((18 / 19 + 20 / 21) / 2)
    assert 0.75 < best.low < 0.95 < best.high <= 1
    assert found.errors().to_dict("index") == {
        100: {"text": "ticket 0", "truth": "billing", "answer": "shipping", "error": None}
    }
    assert len(found.errors("poor / dear")) == len(found.errors(1)) == 13
    gold(24).agents.map(best.instruction, model=best.model, output_schema={"team": TEAMS})
    assert len(server.requests) == 84
    with pytest.raises(AgentsError, match="Did you mean 'good / dear'"):
        found.errors("good/dear")


def test_the_paired_test_allows_for_picking_among_several_runs():
    two = gold().agents.evaluate([wrong(0), wrong(6)], **TASK)
    assert two.table.p_value.iloc[1] == 2 / 2**6
    assert "better than every other" in two.verdict
    three = gold().agents.evaluate([wrong(0), wrong(6), wrong(20)], **TASK)
    assert three.table.p_value.iloc[1] == 3 * 2 / 2**6
    assert "not clearly better than 'instruction 2'." in three.verdict


def test_the_truth_is_not_sent_with_a_whole_row(server):
    frame = gold(4).rename(columns={"label": "secret"})
    frame.agents.evaluate("Miss 0:", truth="secret", output_schema={"team": TEAMS})
    assert sorted(server.prompts) == [f'Miss 0:\n\nRow:\n{{"text":"{t}"}}' for t in frame.text]


def test_lists_are_read_however_they_are_spelled():
    spellings = [
        ["b", "a"],
        np.array(["a", "b"]),
        "a|b",
        "B; a;",
        "a, b",
        '["a", "b"]',
        "['a' 'b']",
    ]
    spellings += ["c, d", "a | C, D", [], "[]", "None"]
    frame = pd.DataFrame({"text": range(12), "label": pd.Series(spellings, dtype=object)})
    model = ScriptedModel({"tags": ["a", "b"]})
    found = frame.agents.evaluate("{text}", truth="label", output_schema=TAGS, models=model)
    assert found.errors().truth.tolist() == [["c, d"], ["a", "c, d"], [], [], []]
    assert found.best.f1 == pytest.approx((16 / 20 + 14 / 19 + 0) / 3)


def test_any_set_of_classes_survives_any_spelling():
    names, draw = ["a b", "it's", "c, d", "é", "[x]", "7"], random.Random(0)
    forms = ["|".join, "; ".join, json.dumps, str, lambda chosen: str(np.array(chosen))]
    sets = [draw.sample(names, draw.randint(1, len(names))) for _ in range(200)]
    frame = pd.DataFrame({"text": "same", "label": [draw.choice(forms)(one) for one in sets]})
    schema, model = {"tags": Codebook(names, multiple=True)}, ScriptedModel({"tags": []})
    found = frame.agents.evaluate("{text}", truth="label", output_schema=schema, models=model)
    assert found.errors().truth.tolist() == [sorted(one, key=names.index) for one in sets]


def test_several_fields_are_right_only_together():
    frame = gold(4).assign(label=" Billing", rush=["Yes", "no", 1, "TRUE"])
    found = frame.agents.evaluate(
        "{text}",
        truth={"team": "label", "urgent": "rush"},
        output_schema={"why": str, "team": TEAMS, "urgent": bool},
        models=ScriptedModel({"why": "", "team": "billing", "urgent": True}),
    )
    assert found.best[["accuracy", "team_accuracy", "urgent_accuracy"]].tolist() == [0.75, 1, 0.75]
    assert found.best.f1 == pytest.approx((1 + 6 / 7) / 2)
    assert found.errors().urgent_truth.to_dict() == {101: False}


def test_a_failed_row_is_wrong_and_a_blank_truth_is_left_out(server):
    server.script = lambda seen: Say(refusal="No") if seen.prompt.endswith(" 3") else answer(seen)
    frame = gold(6)
    frame.loc[[100, 101], "label"] = [None, " "]
    with pytest.warns(AgentsWarning, match="2 of 6 rows have a blank.*1 of 4 .* count as wrong"):
        found = frame.agents.evaluate(wrong(0), **TASK)
    assert found.best[["accuracy", "rows", "failed"]].tolist() == [0.75, 4, 1]
    assert found.errors().error.notna().to_dict() == {103: True}


def test_rows_that_equal_an_example_are_not_scored():
    frame = pd.concat([gold(6), gold(2)])
    found = frame.agents.evaluate(wrong(2), examples=gold(2), **TASK)
    assert found.best[["accuracy", "rows"]].tolist() == [1, 4]
    assert "4 of 8 rows are among the examples" in repr(found)


def test_one_cap_covers_every_run_and_an_unfinished_run_has_no_score(server):
    def capped(cap):
        return gold(4).agents.evaluate([wrong(1), wrong(0)], models=priced(), max_cost=cap, **TASK)

    for cap, best in [(2, None), (2, None), (6, "instruction 1"), (6, "instruction 1")]:
        with pytest.warns(AgentsWarning, match="rows pending.*max_cost"):
            found = capped(cap)
        assert (len(server.requests), getattr(found.best, "name", None)) == (cap, best)
        assert np.isnan(found.table.accuracy.iloc[1])
        assert "unfinished" in found._repr_html_()
    assert (capped(8).best.name, len(server.requests)) == ("instruction 2", 8)


def test_the_chart_keeps_text_as_text_and_shows_runs_without_a_price():
    frame = gold(2).assign(text=["<img src=x> 0 0", "ticket 1"], label="shipping")
    found = frame.agents.evaluate({"<b>": wrong(0)}, models=[priced(), "unpriced"], **TASK)
    html = found._repr_html_()
    assert "<b>" not in html
    assert "<img" not in html
    chart = ElementTree.fromstring(re.search("<svg.*</svg>", html)[0])
    assert ["".join(text.itertext()) for text in chart.iter("text")][2:] == [
        *("1. <b> / standin", "0.5 (0.0256 to 0.974)"),
        *("2. <b> / unpriced", "0.5 (0.0256 to 0.974)"),
    ]
    assert re.search(r"\$1,000.00.*cost unknown", html)


def test_every_row_of_the_table_runs_as_it_was_tried(server, folder):
    warm = nbagents.OpenAIModel("standin", temperature=0.5)
    variants = {
        "plain": wrong(3),
        "briefed": {"instruction": wrong(0), "system": "Be brief.", "model": warm},
        "taught": {"instruction": wrong(4), "examples": gold(2)},
        "renamed": {"instruction": "Miss 5:", "output_schema": {"desk": TEAMS}},
    }

    def script(seen):
        missed, number = map(int, re.findall(r"\d+", seen.prompt)[-2:])
        return {"desk" if missed == 5 else "team": TEAMS[(number + (number < missed)) % 2]}

    server.script = lambda seen: Say(script(seen))
    (folder / "other").mkdir()
    workspace = nbagents.Workspace(folder / "other", progress=False)
    found = gold(6).agents.evaluate(variants, reuse=False, workspace=workspace, **TASK)
    assert found.table.accuracy.tolist() == [0.75, 1, 0.5, 0.25]
    assert len(server.requests) == 16
    for row in found.table.sort_values("accuracy").itertuples():
        gold(6)[2:].agents.map(**row.options)
    assert len(server.requests) == 16
    gold(8)[2:].agents.map(**found.best.options)
    assert [seen.body["temperature"] for seen in server.requests[16:]] == [0.5, 0.5]
    assert "Be brief." in json.dumps(server.requests[-1].body)
    assert found.table.model["briefed"].identity() == warm.identity()


def test_packing_is_compared_with_rows_that_are_asked_alone():
    def script(turn):
        teams = [{"team": TEAMS[int(prompt[-1]) % 2]} for prompt in turn.rows]
        return teams[0] if len(teams) == 1 else [teams[0]] * len(teams)

    model = ScriptedModel(script)
    variants = {size: {"instruction": "{text}", "rows_per_request": size} for size in (1, 4)}
    table = gold(4).agents.evaluate(variants, model=model, **TASK).table
    assert table.accuracy.to_dict() == {"1": 1, "4": 0.5}
    for options in table.options:
        gold(4).agents.map(**options)
    assert [len(turn.rows) for turn in model.turns] == [1, 1, 1, 1, 4]


def test_no_form_of_the_table_has_a_key(server, folder):
    key = "made-up-key-0123456789"
    model = nbagents.OpenAIModel("standin", api_key=key, headers={"X-Team": "made-up-header"})
    role = nbagents.Role("clerk", "Sorts.", "Sort it.", model=model)
    variants = [{"instruction": wrong(0), **own} for own in ({"model": model}, {"role": role})]
    found = gold(2).agents.evaluate(variants, **TASK)
    table = found.table
    forms = [repr(found), found._repr_html_(), repr(found.best), table.to_string()]
    forms += table.to_csv(), table.to_json(), repr(table.to_dict())
    forms += [table.agents.export(folder / name).read_text() for name in ("t.csv", "t.jsonl")]
    forms.append(pd.read_parquet(table.agents.export(folder / "t.parquet")).to_csv())
    assert [form for form in forms if "made-up" in form] == []
    gold(4).agents.map(**table.iloc[1].options)
    assert len(server.requests) == 6


def variant(**options):
    return {"a": "{text}", "b": {"instruction": "{text}", **options}}


@pytest.mark.parametrize(
    ("label", "instructions", "options", "message"),
    [
        ("biling", "{text}", {}, "'biling' in row 100 of 'label'.*Did you mean 'billing'"),
        ("a|x", "{text}", {"output_schema": TAGS}, "'x' in row 100"),
        ("['a', x]", "{text}", {"output_schema": TAGS}, "none of the classes"),
        (None, "{text}", {}, "no row to score"),
        ("billing", ["{text}", "{text} {label}"], {}, "names 'label', which is the truth"),
        ("billing", "{text}", {"columns": ["label"]}, "which is the truth"),
        ("billing", ["{text}", "{txet}"], {}, "Did you mean 'text'"),
        ("billing", [], {}, "Give one instruction"),
        ("billing", "{text}", {"truth": {"taem": "label"}}, "Did you mean 'team'"),
        ("billing", "{text}", {"output_schema": {"team": {"a": str}}}, "cannot be scored"),
        ("billing", variant(sytem=""), {}, "'b' cannot have 'sytem'.*Did you mean 'system'"),
        ("billing", variant(max_cost=1), {}, "same for every run"),
        ("billing", variant(prefix="x"), {}, "changes no answer"),
        ("billing", variant(rows_per_request="auto"), {}, "Give it a number"),
        ("billing", variant(samples=0), {}, "samples"),
        ("billing", variant(attachments="label"), {}, "which is the truth"),
        ("billing", variant(output_schema={"team": str}), {}, "cannot be compared"),
        ("billing", {"a": {"system": "Be brief."}}, {}, 'needs an "instruction"'),
        ("billing", {"instruction": "{text}", "system": "Hi"}, {}, "options of one variant"),
        ("billing", "{text}", {"metric": "f1"}, "metric must be a function"),
        ("billing", "{text}", {"metric": lambda answer: 1}, "metric must be a function"),
        ("1,200", "{text}", {"output_schema": {"n": float}}, "not clearly one number"),
        (6, "{text}", {"output_schema": {"n": [1, 2, 3]}}, "none of the classes"),
        ("03/04/2024", "{text}", {"output_schema": {"on": date}}, "not clearly one date"),
        ('[{"nme": "a"}]', "{text}", {"output_schema": {"l": [{"name": str}]}}, "mean 'name'"),
        ("Ann", "{text}", {"output_schema": {"l": [{"name": str}]}}, "is no record"),
        ("billing", "{text}", {"output_schema": {"a": bool, "b": bool}}, "Give a dict"),
        ("billing", "{text}", {"max_cost": 1}, "needs a price"),
    ],
)
def test_bad_calls_are_refused_before_any_request(server, label, instructions, options, message):
    with pytest.raises(AgentsError, match=message):
        gold(2).assign(label=label).agents.evaluate(instructions, **TASK | options)
    assert server.requests == []
