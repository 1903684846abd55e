"""A ``Sourced`` value stays with its source and quote in frames, files, corrections and views."""

import datetime as dt
import json
import re
from decimal import Decimal

import duckdb
import ipywidgets
import pandas as pd
import pyarrow as pa
import pytest
from support import ROOT
from support.frontend import within, words

import nbagents
from nbagents import AgentsError, AgentsWarning, Sourced
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.review.view import Review
from nbagents._ui.widgets import Widgets
from nbagents.testing import ScriptedModel, call

CITY = ["city", "city_source", "city_quote"]
ACME = ["Oslo", "https://register.test/Acme", "Acme is in Oslo"]
SCHEMA = {
    "city": Sourced[str],
    "staff": Sourced[int] | None,
    "kind": Sourced[["maker", "seller"]],
    "sales": Sourced[Decimal],
    "founded": Sourced[dt.date],
    "teams": list[Sourced[int]],
    "leads": [{"who": str, "size": Sourced[int]}],
}


def said(value, quote, source="row"):
    return {"value": value, "quote": quote, "source": source}


def registry(name: str):
    """Look a firm up."""
    text = (
        f"{name} is in Oslo. A maker since 3 March 2021, 17 staff, sales 12.50. Teams of 4 and 5."
    )
    return {"url": f"https://register.test/{name}", "text": text}


def looks_up(turn):
    name = turn.prompt.split()[-1]
    if not turn.number:
        return call("registry", name=name)
    url = f"https://register.test/{name}"
    return {
        "city": said("Oslo", f"{name} is in Oslo", url),
        "staff": said(17, "17 staff", url) if name == "Acme" else None,
        "kind": said("maker", "A maker", url),
        "sales": said("12.50", "sales 12.50", url),
        "founded": said("2021-03-03", "3 March 2021", url),
        "teams": [said(4, "Teams of 4", url), said(5, "and 5", url)],
        "leads": [{"who": "Ada", "size": said(4, "Teams of 4", url)}],
    }


def firms():
    return pd.DataFrame({"name": ["Acme", "Bolt"]})


def enrich(table=None, instruction="Look up {name}", model=None, **options):
    table = firms() if table is None else table
    verbs = table.agents if isinstance(table, pd.DataFrame | pd.Series) else nbagents.table(table)
    tools = [nbagents.tool(registry, cache=True)]
    model = model or ScriptedModel(looks_up)
    return verbs.map(instruction, output_schema=SCHEMA, tools=tools, model=model, **options)


def cells(frame, columns=CITY, row=0):
    return [None if cell is pd.NA or cell != cell else cell for cell in frame[columns].iloc[row]]


def test_every_file_and_table_has_the_value_in_its_type_with_its_source_and_quote():
    out = enrich()
    job = out.agents.job
    readers = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}
    for suffix, read in readers.items():
        assert cells(read(job.export(f"job.{suffix}"))) == ACME
        assert cells(read(out.agents.export(f"frame.{suffix}"))) == ACME
    assert cells(pd.read_csv(job.to_csv("codex.csv"))) == ACME
    enrich(into="into.parquet")
    native = enrich(pa.table(firms()))
    columns = "sales, founded, teams, teams_quote, leads[1].size_quote, city_quote"
    expected = Decimal("12.5"), dt.date(2021, 3, 3), [4, 5], ["Teams of 4", "and 5"], "Teams of 4"
    with duckdb.connect() as db:
        db.register("native", native)
        for table in ("'job.parquet'", "'frame.parquet'", "'into.parquet'", "native"):
            sales, day, *rest = db.sql(f"select {columns} from {table}").fetchall()[0]
            assert isinstance(sales, Decimal) or table in ("'into.parquet'", "native")
            found = Decimal(sales), pd.Timestamp(day).date(), *rest
            assert found == (*expected, ACME[2]), table
    leads = out.agents.explode("leads")
    assert cells(leads, ["size", "size_source", "size_quote"]) == [4, ACME[1], "Teams of 4"]
    assert nbagents.table(native).explode("teams")["teams_quote"][1].as_py() == "and 5"
    teams = out.agents.explode("teams")
    assert teams.teams_quote.tolist() == ["Teams of 4", "and 5"] * 2
    assert (teams.teams.tolist(), teams.teams_source.iloc[0]) == ([4, 5] * 2, ACME[1])


def test_sources_outlast_prune_and_travel_with_saved_answers():
    out, model = enrich(), ScriptedModel(looks_up)
    saved = out.agents.job.save_answers("answers.jsonl")
    nbagents.prune()
    assert cells(enrich(model=model)) == ACME
    nbagents.configure(store="other")
    nbagents.load_answers(saved)
    assert cells(enrich(model=model)) == ACME
    assert not model.turns


@pytest.mark.filterwarnings("ignore:1 rows keep corrections")
def test_a_rerun_replaces_our_columns_and_keeps_the_users():
    out = enrich()
    out.agents.job.correct("row-2", city="Bergen")
    out.agents.job.to_frame().to_csv("out.csv", index=False)
    for frame in (out, out.agents.job.to_frame(), pd.read_csv("out.csv")):
        model = ScriptedModel(lambda turn: {"city": None})
        again = frame.agents.map("Where?", output_schema={"city": Sourced[str]}, model=model)
        assert not any("register.test" in turn.prompt for turn in model.turns)
        assert cells(again) == [None] * 3
        assert "result_city_source" not in again
    assert cells(enrich(out, prefix="new_"), [f"new_{name}" for name in CITY]) == ACME
    assert cells(enrich(firms().name)) == ACME

    with pytest.warns(AgentsWarning, match="'city' is kept"):
        out = enrich(firms().assign(city="mine"))
    assert cells(out, ["city", *(f"result_{name}" for name in CITY)]) == ["mine", *ACME]
    assert "city_source" not in out
    with pytest.warns(AgentsWarning, match="'city' is kept"):
        assert list(enrich(out).columns) == list(out.columns)
    with pytest.warns(AgentsWarning, match="'city_source' is kept"):
        out = enrich(firms().assign(city_source="mine"))
    out.agents.job.correct("row-1", city="Bergen")
    shown = cells(out.agents.job.to_frame(), ["result_city", "city_source", "result_city_source"])
    assert shown == ["Bergen", "mine", None]


@pytest.mark.filterwarnings("ignore:1 rows keep corrections")
def test_a_corrected_value_has_no_source_but_the_one_given_with_it():
    out = enrich()
    job = out.agents.job
    later = out.agents.map("Greet {name}", model=ScriptedModel("Hi")).agents.job
    job.correct("row-1", city="Bergen", staff="18", sales=13.5)
    enrich(into="into.parquet")
    frames = [job.to_frame(), later.to_frame(), enrich(instruction="Find {name}")]
    frames += [pd.read_csv(job.export("a.csv")), pd.read_csv(job.to_csv("b.csv"))]
    for frame in [*frames, pd.read_parquet("into.parquet")]:
        assert cells(frame, [*CITY, "staff", "staff_quote"]) == ["Bergen", None, None, 18, None]
        assert cells(frame, ["kind_quote"]) + cells(frame, row=1)[:1] == ["A maker", "Oslo"]
    with pytest.raises(AgentsError, match=r"staff: 'many' is not .*valid"):
        job.correct("row-1", staff="many")
    with pytest.raises(AgentsError, match="Give 'city' too"):
        job.correct("row-2", city_source="a call")

    for _ in range(2):  # as a notebook that is run again
        job.correct("row-1", city="Bergen")
        job.correct("row-1", city_source="a call")
        assert cells(job.to_frame()) == ["Bergen", "a call", None]
    job.correct("row-1", city="Bodø")
    assert cells(job.to_frame()) == ["Bodø", None, None]
    job.correct("row-1")
    assert cells(job.to_frame()) == ACME

    lead = out.leads[0][0]
    job.correct("row-1", leads=[lead | {"size": 6}, lead | {"who": "Bo"}], teams=[6])
    leads, quotes = cells(job.to_frame(), ["leads", "teams_quote"])
    assert ([one["size_quote"] for one in leads], quotes) == ([None, "Teams of 4"], None)


def test_a_correction_finds_the_source_of_a_job_that_is_gone():
    out = enrich()
    nbagents.prune(keep_answers=False)
    later = out.agents.map("Greet {name}", model=ScriptedModel("Hi")).agents.job
    later.correct("row-1", city="Bergen")
    assert cells(later.to_frame()) == ["Bergen", None, None]


@pytest.mark.parametrize("columns", [slice(None), ["item_id", *CITY]], ids=["whole", "fields"])
def test_an_edited_export_comes_back_without_the_old_quotes(columns):
    job = enrich().agents.job
    sheet = pd.read_csv(job.export("review.csv")).loc[:, columns]
    job.correct(sheet)
    assert "result_corrected" not in job.to_frame()
    sheet.loc[0, "city"] = "Bergen"
    sheet.loc[1, ["city_source", "city_quote"]] = ["a call", None]
    for _ in range(2):
        job.correct(sheet)
        assert cells(job.to_frame()) == ["Bergen", None, None]
        assert cells(job.to_frame(), row=1) == ["Oslo", "a call", None]
        again = pd.read_csv(job.export("again.csv"))
        assert again.result_corrected.tolist() == ["city", "city"]
        job.correct(again)


def test_a_row_flips_for_a_value_and_never_for_its_quote():
    frame = pd.DataFrame({"text": [f"{n}: Oslo or Bergen, 0.50 or 0.51" for n in range(4)]})
    schema = {
        "ok": bool,
        "city": Sourced[str],
        "share": Sourced[float],
        "of": {"n": Sourced[float]},
    }

    def run(name):
        def script(turn):
            row, later = int(turn.prompt[2]), turn.prompt[0] == "b"
            quote = "0.50 or 0.51" if later else "0.50"
            return {
                "ok": True,
                "city": said("Bergen", "Bergen") if later and row == 1 else said("Oslo", "Oslo"),
                "share": said(0.51 if later and row == 2 else 0.5, quote),
                "of": {"n": said(0.51 if later and row == 3 else 0.5, quote)},
            }

        return frame.agents.map(name + " {text}", output_schema=schema, model=ScriptedModel(script))

    comparison = run("a").agents.job.compare(run("b"))
    assert comparison.flipped.index.tolist() == ["row-2", "row-3", "row-4"]
    assert comparison.fields.to_dict() == {"ok": 1, "city": 0.75, "share": 0.75, "of": 0.75}
    both = [f"{name}_{run}" for run in "ab" for name in CITY]
    assert cells(comparison.flipped, both) == ["Oslo", "text", "Oslo", "Bergen", "text", "Bergen"]


def test_examples_and_known_answers_are_plain_values():
    frame = pd.DataFrame(
        {"text": [f"{n} {k}" for n in range(4) for k in ("maker", "seller", "nothing")]}
    )

    def script(turn):
        kind = turn.prompt.split()[-1]
        return {"kind": None if kind == "nothing" else said(kind, kind)}

    options = {"output_schema": {"kind": SCHEMA["kind"]}, "model": (model := ScriptedModel(script))}
    examples = pd.DataFrame({"text": ["we make"], "kind": ["Maker"], "kind_quote": ["make"]})
    out = frame.agents.map("{text}", examples=examples, **options)
    shown = json.loads(re.search("Answer: (.*)", model.turns[0].instructions)[1])
    assert (list(shown), shown["kind"]["value"]) == (["kind"], "maker")
    assert shown["kind"].keys() == {"value", "source", "quote"}

    gold = frame.assign(truth=["maker", "maker", "none"] * 4)
    scores = gold.agents.evaluate(["{text}"], truth="truth", **options).table
    assert scores.accuracy.tolist() == [pytest.approx(2 / 3)]
    audit = out.agents.audit("kind", labels=dict(gold.truth))
    assert audit.accuracy().estimate == pytest.approx(2 / 3)
    assert frame.agents.pilot("{text}", **options).answers.kind_quote.count() == 8

    judge = ScriptedModel({"keep": True})
    assert out.agents.filter("Is it a firm?", model=judge).kind_quote.count() == 8
    assert not any("kind" in turn.prompt for turn in judge.turns)
    with pytest.raises(AgentsError, match="reduce cannot check a Sourced"):
        frame.agents.reduce("{text}", **options)
    with pytest.raises(AgentsError, match="no source for 'kind'"):
        frame.agents.map("{text}", **options | {"model": nbagents.Cascade(model)})


def test_packs_are_checked_by_their_values_and_not_by_their_quotes():
    def script(turn):
        quote = "in Oslo" if len(turn.rows) > 1 else "Oslo"
        answers = [{"city": said("Oslo", quote)} for _ in turn.rows]
        return answers if len(answers) > 1 else answers[0]

    out = pd.DataFrame({"text": [f"{n} in Oslo" for n in range(300)]}).agents.map(
        "{text}",
        output_schema={"city": Sourced[str]},
        model=ScriptedModel(script),
        rows_per_request="auto",
    )
    assert out.agents.job.packing.size > 1


@pytest.mark.parametrize("into", [None, "out.parquet"])
def test_the_dashboard_shows_a_value_with_its_quote_and_a_link(into):
    out = enrich(into=into)
    job = out if into else out.agents.job
    review = Review(Widgets(lambda action: action()), Controls(job._job), lambda *_: None)

    def page():
        review.follow_corrections()
        return "".join(part.value for part in within(review.widget, ipywidgets.HTML))

    link = f'<a href="{ACME[1]}" title="{ACME[1]}" target="_blank" rel="noopener noreferrer">'
    for html in (page(), job._repr_html_()):
        assert link in html
        assert "Oslo register.test “Acme is in Oslo”" in words(html)
        assert "city_source" not in html
    within(review.widget, ipywidgets.ToggleButtons)[-1].index = 0
    assert f"Answer: city Oslo “{ACME[2]}” {ACME[1]} Answer: staff" in words(page())
    assert f"Answer: teams 4 “Teams of 4” {ACME[1]} 5 “and 5”" in words(page())
    inputs = within(review.widget, ipywidgets.Text | ipywidgets.Dropdown)
    inputs = {one.description: one for one in inputs if "nba-input" in one._dom_classes}
    assert [*filter(None, inputs)] == ["city", "staff", "kind", "sales", "founded", "who", "size"]

    inputs["city"].value = "Bergen"
    buttons = {button.description: button for button in within(review.widget, ipywidgets.Button)}
    buttons["Save correction"].click()
    assert "Answer: city Bergen Answer: staff" in words(page())
    assert "The model said Oslo" in words(page())
    assert f"“{ACME[2]}”" not in page()


def test_only_a_web_address_becomes_a_link():
    sources = [
        "javascript:alert(1)",
        "<b>x</b>",
        "https://bank.test@other.test/",
        'http://a.test/"x',
    ]
    frame = pd.DataFrame({"text": list("abcd")})
    options = {"output_schema": {"city": Sourced[str]}, "model": ScriptedModel({"city": None})}
    job = frame.agents.map("{text}", **options).agents.job
    for number, source in enumerate(sources, 1):
        job.correct(f"row-{number}", city="x", city_source=source, city_quote="<blink>")
    html = job._repr_html_()
    assert re.findall('href="(.*?)"', html) == ["http://a.test/&quot;x"]
    assert all(f"{source} “<blink>”" in words(html) for source in sources[:3])


def test_the_manuals_example_of_a_cell_as_the_source_runs(server):
    server.script = lambda seen: {"staff": said(1200, "1,200")}
    page = (ROOT / "docs/enrich.md").read_text("utf-8")
    exec(
        re.findall(r"```python\n(.*?)```", page, re.S)[-1], names := {"pd": pd, "Sourced": Sourced}
    )
    out = names["staff"]
    assert cells(out, ["staff", "staff_source", "staff_quote"]) == [1200, "about", "1,200"]
    out.agents.job.correct("row-1", staff=1250, staff_source="https://example.com/report")
    corrected = cells(out.agents.job.to_frame(), ["staff", "staff_source", "staff_quote"])
    assert corrected == [1250, "https://example.com/report", None]
