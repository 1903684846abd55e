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


def test_a_total_with_nothing_to_ask_is_not_sent(server):
    assert records(CLEAN + "Total,\n") == [*RECORDS, {"id": "Total", "text": ""}]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("cell", "encoding", "named"),
    [
        ("Przesyłka dotarła późno", "cp1250", "windows-1250"),
        ("późno", "cp1250", "windows-1250"),
        ("Посылка пришла поздно", "cp1251", "windows-1251"),
        ("配送が遅い①髙", "cp932", "cp932"),
        ("配達が遅い", "iso2022_jp", "iso2022_jp_ext"),
        ("배송이 늦었어요 똠", "cp949", "cp949"),
        ("包裹到得太晚了，质量很好", "gbk", "gb18030"),
        ("包裹到得太晚了，質量很好", "cp950", "cp950"),
        ("พัสดุมาถึงช้า", "cp874", "cp874"),
        *((cell, "cp1252", "windows-1252") for cell in ("£5", "ÅÄÖ", "ñ", "\x1b[0m é")),
    ],
)
def test_a_legacy_encoding_is_detected_and_named(server, cell, encoding, named):
    text = f"id;text\n1;{cell}\n"
    with pytest.warns(nbagents.AgentsWarning, match=f"read as {named}, which gives .*encoding="):
        records(text.encode(encoding))
    assert server.prompts == [cell]
    assert records(text) == [{"id": "1", "text": cell}]


def test_a_text_attachment_is_decoded_in_the_same_way(server):
    Path("note.txt").write_bytes("Przesyłka dotarła późno".encode("cp1250"))
    with pytest.warns(nbagents.AgentsWarning, match=r"note\.txt is read as windows-1250"):
        records("path\nnote.txt\n", "Sum up", attachments="path")
    assert "Przesyłka dotarła późno" in str(server.requests[0].body)


def test_a_named_encoding_is_followed_unless_the_file_has_a_mark():
    for saved in "cp1251", "utf-8-sig", "utf-16":
        assert records("text\nда".encode(saved), encoding="cp1251") == [{"text": "да"}]


def test_one_column_keeps_its_commas():
    assert records("Text \ngood, cheap\n1,50\n") == [{"Text ": "good, cheap"}, {"Text ": "1,50"}]


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_when_no_column_is_named(form):
    assert records(SAVED[form], "Classify") == RECORDS


def test_a_list_of_sentences_is_one_column():
    cells = ["good, cheap", "bad, slow", "ok, fine"]
    assert records("\n".join(["opinion", *cells]), "Sort") == [{"opinion": c} for c in cells]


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
        ("text\nlate\n".encode("utf-16-le"), "is not text.*encoding="),
        ("text\nCafé\n".encode() + b"it\x92s\n", "utf-8: line 3 has the byte 0x92"),
        (b"PK\x03\x04broken", "cannot be read as a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(server, data, cause):
    with pytest.raises(nbagents.AgentsError, match=cause):
        records(data)
    assert not server.requests


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"encoding": "polish"}, "'polish' is unknown"), ({"sheet": "May"}, "not a workbook")],
)
def test_an_option_that_cannot_apply_is_refused(options, cause):
    with pytest.raises(nbagents.AgentsError, match=cause):
        records(CLEAN, **options)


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
    "a stray NUL": ("item,place\nlamp,Oslo\0\n", ["lamp", "Oslo\0"]),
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


def test_a_terminals_escape_codes_are_no_encoding():
    cell = "\x1b[31mlate\x1b(B\x1b[m \x1b$"
    assert records(f"id,text\n1,{cell}\n") == [{"id": "1", "text": cell}]
