"""The recipes of the task pages, with what a person does between."""

import re
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from support import ROOT, packs
from support.server import Say, calls, reports

import nbagents


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def team(text):
    return "billing" if "charged" in text else "shipping"


def write_tickets(count):
    first = ["I was charged twice.", "My parcel has not moved for a week."]
    bodies = first + [f"{first[n % 2]} Order {n}." for n in range(2, count)]
    pd.DataFrame({"body": bodies}).to_csv("tickets.csv", index=False)


def test_a_column_is_labelled_audited_and_corrected(server, capsys):
    server.script = lambda seen: {"team": team(seen.prompt), "urgent": "charged" in seen.prompt}
    write_tickets(120)
    pilot, label, draw, measure, finish = blocks("label.md")
    names = {}
    exec(pilot + label + draw, names)
    assert blocks("label.md", "text")[0] in capsys.readouterr().out
    sample = pd.read_csv("to_label.csv", index_col=0)
    assert "team" not in sample
    sample.assign(label=sample.body.map(team)).to_csv("to_label.csv")
    exec(measure + finish, names)

    assert len(server.requests) == 120  # The pilot's 20 are among them.
    assert names["audit"].accuracy().estimate == 1
    assert pd.read_csv("labelled.csv").urgent[:4].tolist() == [True, True, True, False]


def test_files_are_audited_and_only_a_mended_one_is_read_again(server, capsys):
    def script(seen):
        if not seen.tools:
            cited = "services/search.ini"
            return {"summary": f"Debug logging [{cited}].", "citations": [cited]}
        if not seen.tool_results:
            return calls("read_file", path=re.search(r"Read (\S+)", seen.prompt)[1])
        line = re.search("log_level = debug", seen.tool_results[0])
        return reports({"evidence": line and line[0], "compliant": not line})

    server.script = script
    Path("services").mkdir()
    Path("services/billing.ini").write_text("log_level = info\n")
    Path("services/search.ini").write_text("log_level = debug\n")
    check, summarise = blocks("audit-files.md")
    names = {}
    exec(check + summarise, names)
    printed = capsys.readouterr().out
    assert blocks("audit-files.md", "text")[0] in printed
    assert "read_file" in printed
    assert "Debug logging [services/search.ini]" in printed

    Path("services/search.ini").write_text("log_level = warning\n")
    exec(check, names)
    assert names["findings"].compliant.tolist() == [True, True]
    assert names["findings"].agents.job.progress.reused == 1


def test_a_daily_run_pays_for_new_rows_and_exits_if_some_have_no_answer(server, monkeypatch):
    monkeypatch.setenv("NBAGENTS_MODEL", "gpt-5-mini")  # A budget needs a price.
    server.script = lambda seen: Say(
        {"team": "nobody" if "Order 8" in seen.prompt else team(seen.prompt)}, tokens=(90, 9)
    )
    script = blocks("daily.md")[0]
    for count in 5, 8:
        write_tickets(count)
        exec(script, {})
        assert len(server.requests) == count
    assert pd.read_csv("triaged.csv").team.tolist() == ["billing", "shipping"] * 4

    write_tickets(9)
    with pytest.warns(nbagents.AgentsWarning), pytest.raises(SystemExit, match="1 rows have no"):
        exec(script, {})


def test_a_warehouse_table_is_triaged_each_night(server, monkeypatch):
    monkeypatch.setenv("NBAGENTS_MODEL", "gpt-5-mini")
    server.script = lambda seen: Say({"team": team(seen.prompt)}, tokens=(90, 9))
    for count in 5, 8:
        write_tickets(count)
        with duckdb.connect("warehouse.duckdb") as db:
            rows = "SELECT row_number() OVER () AS id, body FROM 'tickets.csv'"
            db.execute(f"CREATE OR REPLACE TABLE tickets AS {rows}")
        exec(blocks("daily.md")[1], {})
        assert len(server.requests) == count
    with duckdb.connect("warehouse.duckdb") as db:
        assert db.sql("SELECT team FROM triaged").fetchall() == [("billing",), ("shipping",)] * 4


def test_a_notebook_gives_the_same_frame_in_ci_with_no_key(server, monkeypatch):
    summary = {"summary": "Charges [row-1].", "citations": ["row-1"]}
    server.script = lambda seen: (
        summary if "citations" in seen.prompt else {"team": team(seen.prompt)}
    )
    write_tickets(6)
    monkeypatch.delenv("CI", raising=False)
    exec("".join(blocks("saved-answers.md")), here := {})
    saved = Path("answers.jsonl").read_text()

    Path("clone").mkdir()
    for name in "tickets.csv", "answers.jsonl":
        shutil.copy(name, "clone")
    monkeypatch.chdir("clone")
    monkeypatch.setenv("CI", "true")
    server.stop()
    exec(blocks("saved-answers.md")[0], there := {})
    pd.testing.assert_frame_equal(there["out"], here["out"])
    assert Path("answers.jsonl").read_text() == saved
    server.start()


def test_a_person_is_erased_as_the_page_shows(server, capsys):
    rows = {"email": ["ann@example.org", "bob@example.org"], "body": ["Charged twice", "Late"]}
    pd.DataFrame(rows).to_csv("tickets.csv", index=False)
    exec("".join(blocks("store.md")), {"nbagents": nbagents})
    assert blocks("store.md", "text")[0] in capsys.readouterr().err
    assert len(nbagents.jobs()) == 1


def test_the_recipe_for_packing_runs(server, capsys):
    server.script = packs.answering(lambda prompt: {"team": team(prompt)})
    write_tickets(20)
    pd.read_csv("tickets.csv").rename(columns={"body": "text"}).to_csv("tickets.csv")
    exec(blocks("packing.md")[0], names := {})
    assert names["out"].team.tolist() == ["billing", "shipping"] * 10
    assert "not packed" in capsys.readouterr().out
