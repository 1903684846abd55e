import json

import openpyxl
import pandas as pd
import pytest

import nbagents
from nbagents.testing import ScriptedModel

REVIEWS = [["product", "review"], ["Kettle", "leaks"], [None, "loud"], ["Toaster", "burns"]]


def save(sheets, merged=(), change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    change(book)
    book.save("in.xlsx")


def prompts(instruction, **options):
    model = ScriptedModel({"ok": True})
    nbagents.spawn_agents_on_csv(
        "in.xlsx",
        instruction,
        output_csv_path="out.csv",
        role="default",
        model=model,
        max_concurrency=1,
        reuse=False,
        **options,
    )
    return [turn.prompt for turn in model.turns]


def rows_sent(**options):
    return [json.loads(prompt.partition("Row:")[2]) for prompt in prompts("Sort", **options)]


def test_a_merged_cell_gives_its_value_to_each_row_and_column():
    save({"a": [[*REVIEWS[0], "shop"], *REVIEWS[1:], ["Lamp"]]}, ["A2:A3", "A5:B5"])
    expected = ["Kettle: leaks", "Kettle: loud", "Toaster: burns", "Lamp: Lamp"]
    assert prompts("{product}: {review}") == expected


def test_a_banner_across_the_table_is_no_record(capsys):
    rows = [*REVIEWS[:2], ["South region"], REVIEWS[3], ["Confidential"]]
    save({"a": rows}, ["A3:B3", "A5:D6"])
    assert prompts("{review}") == ["leaks", "burns"]
    assert pd.read_csv("out.csv")["status"].tolist() == ["completed", "skipped"] * 2
    assert prompts("{product}") == [row["product"] for row in rows_sent()] == ["Kettle", "Toaster"]
    assert "left out: 2, from row 3" in capsys.readouterr().err


def test_merges_that_only_lay_a_sheet_out_add_no_row_or_column():
    rows = [["Reviews"], [], ["product", None, "review"], ["Kettle", None, "leaks"], []]
    save({"a": rows}, ["A1:C1", "A3:B3", "A4:B5", "C4:C5"])
    assert rows_sent() == [{"product": "Kettle", "review": "leaks"}]


def test_a_header_that_is_merged_over_two_rows_is_one_header():
    rows = [["product", "Opinion"], [None, "good", "bad"], ["Kettle", "fast", "loud"]]
    save({"a": rows}, ["A1:A2", "B1:C1"])
    assert rows_sent() == [{"product": "Kettle", "good": "fast", "bad": "loud"}]
    assert prompts("{product}: {bad}") == ["Kettle: loud"]
    assert prompts("{product}") == ["Kettle"]
    assert prompts("{opinion}") == ["fast"]


def test_a_hidden_column_is_exported_but_sent_only_if_named():
    rows = [["text", "ssn", "pay", "city"], ["late", "900-55-1000", "high", "Oslo"]]
    save({"a": rows}, change=lambda book: book["a"].column_dimensions.group("B", "C", hidden=True))
    assert rows_sent() == [{"text": "late", "city": "Oslo"}]
    assert pd.read_csv("out.csv")["ssn"].tolist() == ["900-55-1000"]
    assert rows_sent(id_column="ssn") == [{"text": "late", "city": "Oslo"}]
    assert rows_sent(columns=["pay"]) == [{"pay": "high"}]
    assert prompts("{ssn}") == ["900-55-1000"]


def test_two_sheets_that_fit_are_refused_until_one_is_named():
    save({"Notes": [["by", "Ann"]], "May": [["text"], ["a"]], "0": [["id", "Text"], [1, "b"]]})
    for instruction in "{text}", "Sort":
        with pytest.raises(nbagents.AgentsError, match=r"\['May', '0'\].*sheet='May'"):
            prompts(instruction)
    assert prompts("{id}") == ["1"]
    assert prompts("{text}", sheet="may") == prompts("{text}", sheet=1) == ["a"]
    assert prompts("{text}", sheet="0") == ["b"]
    for unknown in "Mai", 3, True:
        with pytest.raises(nbagents.AgentsError, match="has no sheet"):
            prompts("{text}", sheet=unknown)


def test_a_hidden_sheet_is_read_only_if_named():
    sheets = {"New": [["text"], ["a"]], "Old": [["text"], ["b"]], "Empty": []}
    save(sheets, change=lambda book: setattr(book["Old"], "sheet_state", "hidden"))
    assert (prompts("{text}"), prompts("{text}", sheet="Old")) == (["a"], ["b"])
