"""Enriching made-up firms from their sites: the recipe, the notebook, and a model that invents."""

import datetime as dt
import json
import os
import random
import re
import warnings

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from support import ROOT
from support.server import calls, reports
from support.site import FIRMS, Firms, Site, page, researcher

import nbagents
from nbagents import Sourced
from nbagents.testing import ScriptedModel, call

RECIPE = (ROOT / "docs" / "enrich.md").read_text("utf-8")


@pytest.fixture
def _researcher(server, monkeypatch):
    def script(seen):
        said = researcher(seen)
        return (
            reports(said)
            if isinstance(said, dict)
            else calls(said.name, **json.loads(said.arguments))
        )

    monkeypatch.setenv("NBAGENTS_MODEL", "gpt-5-mini")  # A cap needs a price.
    server.script = script


@pytest.mark.usefixtures("_researcher")
def test_the_recipe_enriches_corrects_and_refreshes(capsys):
    ask, check, refresh, _ = re.findall(r"```python\n(.*?)```", RECIPE, re.DOTALL)
    with Firms(slow=0.1) as sites:
        pd.DataFrame(sites.rows).to_csv("firms.csv", index=False)
        exec(ask.replace("Web()", f"Web(allow={sites.allow})"), names := {})
        assert re.search(r"```text\n(.*?)```", RECIPE, re.DOTALL)[1] == capsys.readouterr().out
        book = pd.read_excel("enriched.xlsx")
        assert book.city.tolist() == [firm.city for firm in FIRMS]
        assert book.employees.fillna(0).tolist() == [firm.employees or 0 for firm in FIRMS]
        assert [url.rpartition("/")[2] for url in book.employees_source[:3]] == [
            "about",
            "",
            "report.pdf",
        ]

        exec(check, names)
        assert [site.paths.count("/") for site in sites.sites.values()] == [1] * 7 + [2]
        for firm in FIRMS[:2]:
            sites.publish(firm._replace(employees=2000))
        exec(refresh, names)
    assert names["out"].employees[:3].tolist() == [1250, 2000, 57]
    birch = names["changed"].loc["Birch Freight"]
    assert (birch.employees_b, birch.employees_a, len(names["changed"])) == (340, 2000, 2)
    assert birch.employees_source_a == birch.employees_source_b == book.employees_source[1]
    assert sites.thief.requests == []


@pytest.mark.usefixtures("_researcher")
def test_the_notebook_ends_with_an_export(folder, monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "tests")])
    )
    notebook = nbformat.read(ROOT / "notebooks" / "enrich.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    assert "Warning" not in "".join(out.get("text", "") for out in outputs)
    assert re.search("Alder Tools +1200 +1350", outputs[-1].data["text/plain"])
    assert pd.read_csv("enriched.csv").employees.tolist() == [1200, 340]


def made_up(draw, site, count):
    """Publish a page for each firm, and return its values as an honest model would give them."""
    facts = []
    for number in range(count):
        staff, sales = draw.randrange(1000, 90_000), draw.randrange(11, 99) / 10
        day = dt.date(1990, 1, 1) + dt.timedelta(draw.randrange(12_000))
        grouped = f"{staff:,}".replace(",", draw.choice([",", ".", " ", ""]))
        written = day.strftime(draw.choice(["%d %B %Y", "%B %d, %Y", "%Y-%m-%d"]))
        said = {
            "staff": (staff, f"employs {grouped} people"),
            "sales": (round(sales * 1e6), f"sales of ${sales}{draw.choice(['m', ' million'])}"),
            "founded": (day.isoformat(), f"founded on {written}"),
        }
        text = "".join(f"<p>It says: {quote}.</p>" for _, quote in said.values())
        site.pages[f"/{number}"] = page(f"Firm {number}", text, [("Next", f"/{number + 1}")])
        url = f"{site.url}/{number}"
        facts.append({n: {"value": v, "quote": q, "source": url} for n, (v, q) in said.items()})
    return facts


def invented(draw, true, other):
    """Return a false value or source. ``other`` is true of a page that only another row read."""
    value = true["value"]
    if isinstance(value, str):
        false = (dt.date.fromisoformat(value) + dt.timedelta(draw.choice([1, 31, 365]))).isoformat()
    else:
        false = draw.choice([value + 1, value * 10, value // 10, 9999])
    return draw.choice(
        [
            true | {"value": false},
            true | {"value": false, "quote": f"It says: {false}"},
            true | {"source": true["source"] + "/about"},
            true | {"source": other["source"]},
            other | {"source": true["source"]},
            other,
        ]
    )


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("INVENTION_SEEDS", "0 2").split())))
def test_nothing_that_a_model_invents_is_stored_as_completed(seed):
    size, lies = 40, []

    def script(turn):
        url = turn.prompt.split()[-1]
        row = int(url.rpartition("/")[2])
        if not turn.number:
            return call("fetch_page", url=url)
        # One row in four holds to what it said. The others draw again when they are sent back.
        draw, answer = random.Random(f"{seed} {row} {row % 4 and turn.number}"), dict(facts[row])
        for name in (name for name in answer if draw.random() < 0.2):
            answer[name] = invented(draw, answer[name], facts[(row + 1) % size][name])
            lies.append(name)
        return answer

    with Site() as site, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of \d+ rows failed", nbagents.AgentsWarning)
        facts = made_up(random.Random(seed), site, size)
        out = pd.DataFrame({"url": [f"{site.url}/{n}" for n in range(size)]}).agents.map(
            "Read {url}",
            tools=[nbagents.Web(allow=site.host)],
            output_schema={
                "staff": Sourced[int],
                "sales": Sourced[int],
                "founded": Sourced[dt.date],
            },
            model=ScriptedModel(script),
        )
    done = out[out.result_status == "completed"]
    print(f"invented {len(lies)}, completed {len(done)} of {size}")
    assert len(lies) > size / 2
    assert size / 2 < len(done) < size
    assert out.result_error.dropna().str.startswith("invalid answer").all()
    for row, text in done.result_json.items():
        stored = json.loads(text)
        for name, true in facts[row].items():
            assert [stored[name + end] for end in ("", "_quote", "_source")] == [*true.values()]
