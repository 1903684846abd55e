import csv
import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from support.server import reports

import nbagents


def exported(path="out.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def echoed(server, texts, **options):
    server.script = lambda seen: {"echo": seen.prompt}
    frame = pd.DataFrame({"text": texts})
    return frame.agents.map("{text}", output_schema={"echo": str}, **options).agents.job


def test_cells_are_the_same_text_in_the_prompt_and_the_export(server):
    cells = ["NA", "null", "007", "", "a\rb", "é"]
    Path("in.csv").write_bytes("".join(f'1,"{c}"\n' for c in ["text", *cells]).encode())
    nbagents.spawn_agents_on_csv(
        "in.csv", "<{text}>", role="default", output_csv_path="out.csv", on_missing="ask"
    )
    assert sorted(server.prompts) == sorted(f"<{cell}>" for cell in cells)
    assert [row["text"] for row in exported()] == cells
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_formulas_are_escaped_and_numbers_are_not(server):
    formulas, others = ["== note", "@SUM(1)", "-1+2", "\t=1", "+A1"], ["-5", "-1,50", "+2e3", "-"]
    job = echoed(server, formulas + others, output_csv_path="out.csv")
    expected = [f"'{text}" for text in formulas] + others
    assert [(row["text"], row["echo"]) for row in exported()] == [(e, e) for e in expected]
    assert job.to_csv("same.csv").read_bytes() == Path("out.csv").read_bytes()
    exact = exported(job.to_csv("exact.csv", escape_formulas=False))
    assert [row["echo"] for row in exact] == formulas + others


def test_a_workbook_holds_text_as_text_and_cuts_none(server):
    texts = ["== note", "<r>&</r>", "x" * 32_000]
    cells = [
        row[-1] for row in openpyxl.load_workbook(echoed(server, texts).to_csv("a.xlsx")).active
    ]
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [(text, "s") for text in texts]
    job = echoed(server, ["a", "x" * 40_000])
    for export in job.to_csv, job.export:
        with pytest.raises(nbagents.AgentsError, match="Row 2 of 'text' has 40,000 characters"):
            export("out.xlsx")
    assert not Path("out.xlsx").exists()
    assert len(exported(job.to_csv("out.csv"))[1]["echo"]) == 40_000


def test_parquet_and_json_lines_keep_types(server):
    server.script = lambda seen: {"tags": ["=a"], "ok": True}
    frame = pd.DataFrame({"n": [2**53 + 1], "day": pd.to_datetime(["2026-04-03"])})
    job = frame.agents.map("{n}", output_schema={"tags": list[str], "ok": bool}).agents.job
    line = json.loads(job.to_csv("out.jsonl").read_text())
    assert (line["n"], line["tags"], line["ok"]) == (2**53 + 1, ["=a"], True)
    table = pd.read_parquet(job.to_csv("out.parquet"))
    assert list(table) == list(line)
    assert (table["n"][0], table["day"][0]) == (frame["n"][0], frame["day"][0])


def test_corrections_replace_fields_and_are_marked(server):
    job = echoed(server, ["a", "b"], prefix="v2_")
    job.correct("row-2", echo="c")
    marks = [(r["v2_echo"], r["v2_result_corrected"]) for r in exported(job.to_csv("out.csv"))]
    assert marks == [("a", ""), ("c", '{"echo":"c"}')]


def test_only_a_declared_field_takes_the_name_of_one_of_our_columns(server):
    server.script = lambda seen: reports({"status": "open"})
    Path("in.csv").write_text("text\na\n")
    nbagents.spawn_agents_on_csv("in.csv", "{text}", output_csv_path="out.csv")
    assert (exported()[0]["status"], exported()[0]["result_status_2"]) == ("completed", "open")
    options = {"output_csv_path": "out.csv", "output_schema": {"status": str}}
    nbagents.spawn_agents_on_csv("in.csv", "{text}", **options)
    assert (exported()[0]["agent_status"], exported()[0]["status"]) == ("completed", "open")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        *((alias, "it is the input") for alias in ("in.csv", "hard.csv")),
        pytest.param("soft.csv", "it is the input", marks=pytest.mark.posix),
        (".", "it is a folder"),
        ("gone/out.csv", "there is no folder"),
        ("out.xls", "End the name in"),
    ],
)
def test_a_bad_output_is_refused_before_any_request(server, output, cause):
    Path("in.csv").write_text("text\na\n")
    os.symlink("in.csv", "soft.csv")
    os.link("in.csv", "hard.csv")
    with pytest.raises(nbagents.AgentsError, match=cause):
        nbagents.spawn_agents_on_csv("in.csv", "{text}", output_csv_path=output)
    assert not server.requests


def test_an_export_that_fails_at_the_end_loses_nothing(server):
    server.script = lambda seen: Path("out.csv").mkdir() or "done"
    with pytest.raises(nbagents.JobError, match="The results are kept") as raised:
        pd.DataFrame({"text": ["a"]}).agents.map("{text}", output_csv_path="out.csv")
    assert exported(raised.value.job.to_csv("other.csv"))[0]["result"] == "done"
