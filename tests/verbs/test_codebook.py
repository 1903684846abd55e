"""``Codebook``: classes as a field's type, and the file that a colleague edits."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows

from nbagents import AgentsError, Codebook
from nbagents.testing import ScriptedModel

CLASSES = {"shipping": "late, or lost; parcels", "café": "crème", "billing": ""}
FORMATS = ["csv", "tsv", "xlsx", "yaml", "json"]


def test_the_model_reads_the_descriptions_and_the_column_has_every_class(server):
    server.script = lambda seen: {"topic": "Billing"}
    out = rows(1).agents.map("{text}", output_schema={"topic": Codebook(CLASSES)})
    assert "late, or lost; parcels" in json.dumps(server.requests[0].messages)
    assert (out.topic.tolist(), list(out.topic.cat.categories)) == (["billing"], list(CLASSES))


def test_several_labels_come_back_once_each_in_the_codebooks_order():
    said = [["billing", "shipping"], ["shipping", "billing", "shipping"], []]
    model = ScriptedModel(lambda turn: {"topics": said[int(turn.prompt[-1])]})
    schema = {"topics": Codebook(CLASSES, multiple=True)}
    out = rows(3).agents.map("{text}", output_schema=schema, model=model)
    assert out.topics.tolist() == [["shipping", "billing"]] * 2 + [[]]
    assert len(model.turns) == 3


def test_a_codebook_can_be_optional_or_a_field_of_a_pydantic_model():
    class Answer(pydantic.BaseModel):
        topic: Codebook(CLASSES) | None

    for schema in (Answer, {"topic": Codebook(CLASSES) | None}):
        model = ScriptedModel(lambda turn: {"topic": None if "0" in turn.prompt else "café"})
        out = rows(2).agents.map("{text}", output_schema=schema, model=model)
        assert (out.topic.isna().tolist(), out.topic[1]) == ([True, False], "café")


def test_bare_names_reuse_a_list_of_choices_and_a_new_description_asks_again(server):
    asked = []
    for field in (["a", "b"], Codebook(["a", "b"]), Codebook({"a": "first", "b": ""})):
        rows(1).agents.map("{text}", output_schema={"topic": field})
        asked.append(len(server.requests))
    assert asked == [1, 1, 2]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("multiple", [False, True])
def test_a_saved_book_reads_back_the_same(suffix, multiple):
    odd = {"no": "null", "007": "=1+1", "-": "@home", "NA": '"quoted"', "1.0": "😀"}
    book = Codebook(CLASSES | odd, multiple=multiple)
    book.examples = {"café": ["one, two", "three"], "no": ["=A1"]}
    again = Codebook.read(book.save(f"book.{suffix}"))
    assert (again, again.examples) == (book, book.examples)


@pytest.mark.parametrize("suffix", ["csv", "yaml", "json"])
@given(
    st.dictionaries(*[st.text("a1é😀 ,;|'\"=-#:\\", min_size=1).filter(str.strip)] * 2, max_size=1)
)
def test_any_text_survives_the_file(suffix, classes):
    book = Codebook({"other": ""} | classes)
    assert Codebook.read(book.save(f"book.{suffix}")) == book


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name;description\r\nfees;a, b\r\ncafé;\r\n", "utf-8"),
        ('name,description\nfees,"a, b"\ncafé,\n', "utf-8-sig"),
        ("name\tdescription\nfees\ta, b\ncafé\t\n", "utf-16"),
        ("Our codebook;;\n;;\nLabel;Definition;Notes\n fees ;a, b;ask\n;;\ncafé;;\n", "utf-8"),
        ("Code;Label;Description\n1;fees;a, b\n2;café;\n", "utf-8"),
    ],
    ids=["semicolons", "bom", "unicode text", "title row", "numbered"],
)
def test_a_file_that_a_spreadsheet_saved_again_is_read(text, encoding):
    Path("book.csv").write_bytes(text.encode(encoding))
    assert Codebook.read("book.csv") == Codebook({"fees": "a, b", "café": ""})


def test_a_file_that_is_not_unicode_is_read_with_a_warning():
    Path("book.csv").write_bytes("name;description\nfees;a\ncafé;\n".encode("cp1252"))
    with pytest.warns(UserWarning, match="windows-1252, which gives 'café;'"):
        assert Codebook.read("book.csv") == Codebook({"fees": "a", "café": ""})


def test_a_workbook_with_a_title_and_an_added_class_keeps_several_to_a_row():
    workbook = openpyxl.load_workbook(Codebook(CLASSES, multiple=True).save("book.xlsx"))
    workbook.active.insert_rows(1)
    workbook.active["A1"] = "Second draft"
    workbook.active.append([401, "cannot\nlog in"])
    workbook.save("book.xlsx")
    assert Codebook.read("book.xlsx") == Codebook(CLASSES | {"401": "cannot log in"}, multiple=True)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.csv", "name,description\nfees,a\nFees ,b\n", "b.csv: Two classes have one name"),
        ("b.yaml", "classes:\n  fees: a\n  fees: b\n", "b.yaml: Two classes have one name"),
        ("b.json", '{"classes": {"fees": "a", "fees": "b"}}', "Two classes have one name"),
        ("b.csv", "name,description\nfees,a\n,b\n", "needs a name"),
        ("b.csv", "name,multiple\nfees,yes\ncards,no\n", "yes everywhere"),
        ("b.csv", "what,why\nfees,a\n", "no column of class names"),
        ("b.yaml", "fees: a\n", "needs 'classes'"),
        ("b.yaml", "classes: [", "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(AgentsError, match=cause):
        Codebook.read(name)


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        (["a", "A"], "one name"),
        ([], "1 to 1,000"),
        ("b.csv", "Codebook.read"),
        ([1, "a"], "is text"),
    ],
)
def test_bad_classes_are_refused_with_their_cause(classes, cause):
    with pytest.raises(AgentsError, match=cause):
        Codebook(classes)


def test_its_frame_makes_the_same_book_and_its_page_shows_text_as_text():
    book = Codebook({"<b>": "<script>"})
    assert Codebook(book.to_frame()) == book == Codebook(pd.Series(book.classes))
    assert "&lt;script&gt;" in book._repr_html_()


def test_what_may_be_a_note_below_the_classes_is_refused():
    Path("book.csv").write_text("name,description\nfees,Charges\ncards,Lost\nOther: the rest,\n")
    with pytest.raises(AgentsError, match="'Other: the rest', which may be a note or a class"):
        Codebook.read("book.csv")


def test_the_sheet_header_and_encoding_can_be_stated():
    workbook = openpyxl.load_workbook(Codebook(CLASSES).save("book.xlsx"))
    workbook.copy_worksheet(workbook.active).title = "Draft"
    workbook["Draft"].append(["new", "added"])
    workbook.save("book.xlsx")
    with pytest.raises(AgentsError, match="sheet="):
        Codebook.read("book.xlsx")
    assert list(Codebook.read("book.xlsx", sheet="Draft")) == [*CLASSES, "new"]
    Path("book.csv").write_bytes("да;согласие\nнет;отказ\n".encode("cp866"))
    book = Codebook.read("book.csv", header=["name", "description"], encoding="cp866")
    assert book.classes == {"да": "согласие", "нет": "отказ"}
