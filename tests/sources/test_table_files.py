"""Files as a table: what is read from them, and what is refused before any request."""

import json
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbagents
from nbagents import AgentsError, table
from nbagents._files import read, read_text
from nbagents.testing import ScriptedModel


def echo():
    return ScriptedModel(lambda turn: turn.prompt)


def write(name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    elif name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name, index=False)
    else:
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl", ".csv"])
def test_files_with_other_columns_or_types_are_refused(suffix):
    model = echo()
    write(f"a{suffix}", [{"body": "a", "id": 1}])
    write(f"b{suffix}", [{"id": None, "body": "b"}])
    assert table(f"*{suffix}").map("{body}", model=echo()).result.tolist() == ["a", "b"]
    write(f"c{suffix}", [{"body": "c"}])
    with pytest.raises(AgentsError, match=rf"a\{suffix} has the column 'id', and .*c\{suffix}"):
        table(f"*{suffix}").map("{body}", model=model)
    if suffix != ".csv":
        write(f"c{suffix}", [{"body": "c", "id": "x"}])
        with pytest.raises(AgentsError, match=rf"'id' is int64 in .*a\{suffix}, and string in .*c"):
            table(f"*{suffix}").map("{body}", model=model)
    assert not model.turns


def test_what_is_no_table_is_refused(folder):
    (folder / "cut.parquet").write_bytes(b"PAR1 cut off")
    (folder / "cut.jsonl").write_text('{"body": "a"}\n\n{"body": "b')
    (folder / "a.json").write_text("[]")
    for source, cause in [
        ("*.xlsx", "No file matches"),
        (folder, "is a folder"),
        ("cut.parquet", "Cannot read .*cut.parquet as Parquet"),
        ("cut.jsonl", "line 3"),
        ("cut.*", "one format"),
        ("a.json", "Cannot tell"),
        ("s3://bucket/a.parquet", "not on this machine"),
        ({"body": ["a"]}, "is not a table"),
        (pa.table([[1], [2]], ["a", "a"]), "Duplicate column name"),
    ]:
        with pytest.raises(AgentsError, match=cause):
            table(source).map("{body}", model=echo())


def test_an_export_does_not_replace_the_source():
    write("it's [1].csv", [{"body": "a"}])
    rows = table(Path("it's [1].csv"))
    with pytest.raises(AgentsError, match="part of the source"):
        rows.export("it's [1].csv")
    with pytest.raises(AgentsError, match="part of the source"):
        rows.map("{body}", output_csv_path="it's [1].csv", model=echo())


def test_json_lines_keep_a_key_or_a_type_that_appears_late():
    first = {"day": "2024-01-01", "code": 1, "about": {"a": 1}, "pad": "x" * 600_000}
    last = {"day": "2024-01-02", "code": "1", "about": {"b": [2]}, "late": 2**70}
    write("a.jsonl", [first, first, last])
    out = table("a.jsonl").map("Say:", columns=["day", "code", "about", "late"], model=echo())
    said = [json.loads(text.partition("Row:")[2]) for text in out.result]
    assert said[1:] == [{"day": "2024-01-01", "code": 1, "about": {"a": 1}, "late": None}, last]


def test_a_zone_in_a_parquet_file_reaches_the_model():
    pd.DataFrame({"at": [pd.Timestamp("2024-07-01 09:00", tz="Asia/Tokyo")]}, ["x"]).to_parquet(
        "a.pq"
    )
    out = table("a.pq").map("Say:", model=echo())
    assert out.result[0].endswith('{"at":"2024-07-01T09:00:00+09:00"}')


@pytest.mark.filterwarnings("ignore:.*is read as")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_large_csv_file_gives_the_tasks_of_spawn_agents_on_csv(encoding, monkeypatch):
    rows = [f'00{n};"Très bien; ""déjà"" payé\r\nligne {n}" ;{"x" * (n == 11)}' for n in range(12)]
    text = "\r\n".join(["Survey of 2024", "", "id;body;", *rows, ""])
    Path("a.csv").write_bytes(text.encode(encoding))
    model = ScriptedModel({"ok": True})
    task = {"output_schema": {"ok": bool}, "model": model}
    nbagents.spawn_agents_on_csv("a.csv", "{id}: {body}", **task)
    small = table("a.csv").map("{id}: {body}", **task)
    monkeypatch.setattr(read, "_LARGE_BYTES", 100)
    monkeypatch.setattr(read_text, "_PART", 20)
    pd.testing.assert_frame_equal(table("a.csv").map("{id}: {body}", **task), small)
    assert (small.id[7], small.columns[2]) == ("007", "Unnamed: 2")
    assert len({turn.prompt for turn in model.turns}) == 12


def test_a_column_that_a_workbook_hides_is_not_sent():
    book = openpyxl.Workbook()
    for row in ["body", "salary"], ["late", "secret"]:
        book.active.append(row)
    book.active.column_dimensions["B"].hidden = True
    book.save("a.xlsx")
    out = table("a.xlsx").map("Say:", model=echo())
    assert (out.salary[0], out.result[0]) == ("secret", 'Say:\n\nRow:\n{"body":"late"}')
    with pytest.raises(AgentsError, match="hides the column 'salary'"):
        table("a.xlsx").dedupe("Same?", model=echo())


def test_a_verb_says_that_it_loads_a_large_table_and_refuses_one_that_cannot_fit(
    capsys, monkeypatch
):
    def repeated(text):
        column = pa.DictionaryArray.from_arrays(pa.repeat(0, 100_001), [text])
        pq.write_table(pa.table({"body": column}), "a.parquet", store_schema=False)
        return table("a.parquet")

    repeated("a").export("a.csv")
    assert "export holds all 100,001 rows in memory" in capsys.readouterr().err
    # If the refusal broke, loading would take all the memory of the machine.
    monkeypatch.delattr("nbagents._sources.source.Source.whole")
    with pytest.raises(AgentsError, match=r"dedupe holds all 100,001 rows .* this machine has"):
        repeated("a" * 4_000_000).dedupe("Same?", model=echo())


def test_only_pandas_works_without_pyarrow(monkeypatch):
    write("a.csv", [{"body": "a"}])
    frame = pd.DataFrame({"body": ["a"]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert type(table(frame)) is type(frame.agents)
    with pytest.raises(AgentsError, match="needs the 'parquet' extra"):
        table("a.csv")
