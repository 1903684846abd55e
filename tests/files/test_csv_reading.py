import contextlib
import csv
import datetime as dt
import io
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbagents
from nbagents._files.read import read

CLEAN = 'id,text\n007,"Café, “ok”"\nNA,03/04/2026\n'
RECORDS = [{"id": "007", "text": "Café, “ok”"}, {"id": "NA", "text": "03/04/2026"}]
SEMI = "id;text\n007;Café, “ok”\nNA;03/04/2026\n"

pytestmark = pytest.mark.usefixtures("server")


def records(data, instruction="{text}", **options):
    """Run a job on a file, and return the input's columns of its result."""
    Path("in.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    job = nbagents.spawn_agents_on_csv("in.csv", instruction, role="default", **options)
    return job.to_frame().iloc[:, :-4].to_dict("records")


SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
    "semicolons": SEMI,
    "tabs": SEMI.replace(";", "\t").encode("utf-16"),
    "declared": "sep=;\r\n" + SEMI,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n \n"),
    "empty columns": SEMI.replace("\n", ";;\n"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "title": "Tickets\n" + CLEAN,
    "padded title": "Tickets, April;\n;\n" + SEMI,
    "spaces": 'id, text\n007, "Café, “ok”"\nNA, 03/04/2026\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(form):
    assert records(SAVED[form]) == RECORDS


def test_a_total_is_kept_with_a_warning():
    with pytest.warns(nbagents.AgentsWarning, match="'text' in 1 of 3 rows, first in row 3"):
        assert records(CLEAN + "Total,\n") == [*RECORDS, {"id": "Total", "text": ""}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("cell", ["£5", "ÅÄÖ", "ñ", "\x1b[0m é"])
def test_short_files_are_decoded_right(cell, encoding):
    told = pytest.warns(nbagents.AgentsWarning, match="windows-1252")
    with told if encoding == "cp1252" else contextlib.nullcontext():
        assert records(f"text\n{cell}".encode(encoding)) == [{"text": cell}]


def test_another_encoding_can_be_named():
    assert records("text\nПривет".encode("cp1251"), encoding="cp1251") == [{"text": "Привет"}]


def test_one_column_keeps_its_commas():
    assert records("Text \ngood, cheap\n1,50\n") == [{"Text ": "good, cheap"}, {"Text ": "1,50"}]


def test_a_title_that_no_placeholder_confirms_is_reported():
    with pytest.warns(nbagents.AgentsWarning, match="Line 2 is taken for the header"):
        assert records("Tickets\n" + CLEAN, "Classify") == RECORDS


def test_a_header_that_looks_like_a_title_is_reported():
    with pytest.warns(nbagents.AgentsWarning, match="looks like a title"):
        records("Tickets\n\ntext\nlate\n", "Classify")


def test_a_column_without_a_name_is_kept():
    assert records(",text\n0,a\n") == [{"Unnamed: 0": "0", "text": "a"}]


def test_a_very_long_cell_leaves_the_limit_of_the_csv_module_alone():
    assert records(f"text\n{'x' * 500_000}\n") == [{"text": "x" * 500_000}]
    assert csv.field_size_limit() == 131_072


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('id,text\n1,"a\nb"\n2,"open\n3,c\n', "line 4: a cell opens with a quote"),
        ('id,text\n1,"open\n2,"b"\n', "line 2: a cell opens with a quote"),
        ("id,text,note\n1,a,\n2,late, again,\n", "line 3: the row has 4 cells"),
        ("\n,\n", "is empty"),
        (b"\xd0\xcf\x11\xe0\0\0", "is not text"),
        (b"PK\x03\x04broken", "cannot be read as a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(server, data, cause):
    with pytest.raises(nbagents.AgentsError, match=cause):
        records(data)
    assert not server.requests


def test_a_missing_file_is_named():
    with pytest.raises(nbagents.AgentsError, match=r"gone\.csv: No such file"):
        nbagents.spawn_agents_on_csv("gone.csv", "{text}")


def workbook(*cells):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet()
    for row in ["Tickets"], [], ["id", "text"]:
        sheet.append(row)
    for value, style in cells:
        sheet.append(["a", value])
        sheet.cell(sheet.max_row, 2).number_format = style
    book.save(file)
    return file.getvalue()


def test_a_workbook_gives_cells_as_they_were_typed():
    typed = {
        "007": (7, "000"),
        "1.50": (1.5, "0.00"),
        "1234.567": (1234.567, "#,##0.00"),
        "12.5%": (0.125, "0.0%"),
        "0.3": (0.1 + 0.2, "General"),
        "2026-04-03": (dt.date(2026, 4, 3), "dd/mm/yyyy"),
        "TRUE": (True, "General"),
        "NA": ("NA", "@"),
    }
    assert [row["text"] for row in records(workbook(*typed.values()))] == list(typed)


def test_a_formula_without_a_value_is_refused():
    with pytest.raises(nbagents.AgentsError, match="cell B4: the formula has no saved value"):
        records(workbook(("=1+1", "General")))


AWKWARD = {
    "separator in quotes": ('item,place\nlamp,"Bergen, Norway"\n', ["lamp", "Bergen, Norway"]),
    "empty cells": ('item,place\nlamp,""\ndesk,\n', ["lamp", ""], ["desk", ""]),
    "doubled quotes": ('item,place\n"27"" screen","""up"""\n', ['27" screen', '"up"']),
    "json": ('item,place\nlamp,"{""at"": [60.4, 5.3]}"\n', ["lamp", '{"at": [60.4, 5.3]}']),
    "lines in a cell": ('item,place\nlamp,"aisle 4\n\nshelf 2"\n', ["lamp", "aisle 4\n\nshelf 2"]),
    "quotes and lines": (
        'item,place\nlamp,"by\n""B""\n"\n1,2\n',
        ["lamp", 'by\n"B"\n'],
        ["1", "2"],
    ),
    "no last line end": ("item,place\n01,Tromsø 東京", ["01", "Tromsø 東京"]),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_cells_read_to_their_records(name, line_end):
    text, *lines = AWKWARD[name]
    expected = [{"item": item, "place": place.replace("\n", line_end)} for item, place in lines]
    assert records(text.replace("\n", line_end), "Describe") == expected


@given(
    st.lists(st.lists(st.text('a1 ,;\t"\r\né', min_size=1), min_size=2, max_size=2)),
    st.sampled_from(",;\t"),
)
def test_any_cells_come_back_as_written(rows, separator):
    with open("in.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["id", "text"], *rows])
    frame, _ = read(Path("in.csv"), lambda header: "text" in header)
    assert frame.to_numpy().tolist() == rows
