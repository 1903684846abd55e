"""``job.export``: the file for a colleague."""

import datetime as dt
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from support import rows
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning, Codebook

BOOK = Codebook({"fees": "=charges", "cards, lost": "plastic"}, multiple=True)
ANSWERS = [
    {"topics": ["cards, lost", "fees"], "urgent": True, "why": "=1+1", "score": 0.1},
    {"topics": [], "urgent": False, "why": "007", "score": 2},
    {"topics": ["cards, lost"], "urgent": False, "why": "", "score": 1 / 3},
]
READERS = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.fixture
def run(server):
    server.script = lambda seen: Say(ANSWERS[int(seen.prompt[-1])], tokens=(1000, 0))
    texts = ["=SUM(A1) 0", "café 1", "long " * 99 + "2"]
    frame = pd.DataFrame({"text": texts, "day": pd.date_range("2024-03-01", periods=3)})
    schema = {"topics": BOOK, "urgent": bool, "why": str, "score": float}
    model = nbagents.OpenAIModel("small", price=(2, 0))
    return lambda **options: (
        frame.agents.map("Code {text}", output_schema=schema, model=model, **options).agents.job
    )


def test_the_input_comes_first_then_readable_answers_under_the_frames_names(run):
    table = pd.read_csv(run(prefix="v_").export("out.csv"), keep_default_na=False)
    assert list(table) == ["text", "day", "v_topics", "v_urgent", "v_why", "v_score", "item_id"]
    assert table.v_topics.tolist() == ["fees; cards, lost", "none", "cards, lost"]
    assert (table.text[0], table.v_why[0]) == ("'=SUM(A1) 0", "'=1+1")


def test_a_workbook_is_ready_to_read_and_holds_no_formula(run):
    workbook = openpyxl.load_workbook(run().export("out.xlsx"))
    sheet = workbook.worksheets[0]
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:G4")
    assert 100 > sheet.column_dimensions["A"].width > sheet.column_dimensions["D"].width > 6
    assert [cell.value for cell in sheet[2]][:5] == [
        *("=SUM(A1) 0", dt.datetime(2024, 3, 1), "fees; cards, lost", True, "=1+1")
    ]
    assert "f" not in {cell.data_type for page in workbook for row in page for cell in row}


def test_the_second_sheet_says_how_the_answers_came_about_even_after_a_rerun(run):
    run(system="Be brief.")
    about = dict(
        openpyxl.load_workbook(run(system="Be brief.").export("o.xlsx")).worksheets[1].values
    )
    wanted = {"Instruction": "Code {text}", "Model": "small", "Cost of the answers": "$0.0060"}
    assert (wanted | BOOK.classes).items() <= about.items()
    assert "Be brief." in about.values()


@pytest.mark.parametrize("suffix", READERS)
def test_an_export_read_back_corrects_nothing(run, suffix):
    job = run()
    before = job.to_frame()
    job.correct(READERS[suffix](job.export(f"out.{suffix}")))
    pd.testing.assert_frame_equal(job.to_frame(), before)


def test_a_colleagues_edit_in_a_sorted_workbook_is_the_only_correction(run):
    job = run()
    edited = pd.read_excel(job.export("out.xlsx"))[::-1].reset_index(drop=True)
    edited.loc[0, "topics"] = "Fees"
    job.correct(edited)
    table = pd.read_excel(job.export("out.xlsx")).fillna("")
    assert (table.topics[2], table.result_corrected.tolist()) == ("fees", ["", "", "topics"])


def test_a_named_index_and_a_failed_rows_cause_are_kept(server):
    server.script = lambda seen: Say("", finish="content_filter") if "1" in seen.prompt else "ok"
    with pytest.warns(AgentsWarning):
        job = rows(2).rename_axis("ticket").agents.map("{text}").agents.job
    table = pd.read_csv(job.export("out.csv"))
    assert list(table) == ["ticket", "text", "result", "result_status", "result_error", "item_id"]
    assert table.result_error.notna().tolist() == [False, True]


@pytest.mark.parametrize("method", ["export", "to_csv"])
def test_a_filters_export_says_which_rows_it_holds(server, capsys, method):
    server.script = lambda seen: {"keep": "ROW-1" in seen.prompt}
    getattr(rows(3).agents.filter("{text}").agents.job, method)("out.csv")
    assert pd.read_csv("out.csv").filter_keep.tolist() == [False, True, False]
    assert "out.csv holds all 3 rows" in "".join(capsys.readouterr())


def test_the_input_file_is_never_overwritten(server):
    Path("in.csv").write_text("text\na\n")
    with pytest.raises(AgentsError, match="input"):
        nbagents.spawn_agents_on_csv("in.csv", "{text}", role="default").export("in.csv")
    assert Path("in.csv").read_text() == "text\na\n"
