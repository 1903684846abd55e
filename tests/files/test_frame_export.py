"""``frame.agents.export``, and what holds for every export."""

import csv
import datetime as dt
import json
import threading
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
from support import rows, run_python

import nbagents
from nbagents import AgentsError
from nbagents.testing import ScriptedModel

SUFFIXES = ["csv", "tsv", "xlsx", "parquet", "jsonl"]
TOKYO = pd.Timestamp("2026-01-01 10:00", tz="Asia/Tokyo")
PRICE = Decimal("19.90")


def lines(path):
    """Return a file's rows, the header first, with no guess at a type."""
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).worksheets[0].values]
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
    if path.suffix == ".jsonl":
        texts = path.read_text("utf-8").splitlines()
        records = [json.loads(text, parse_float=Decimal) for text in texts]
    else:
        records = pd.read_parquet(path).astype(object).to_dict("records")
    return [list(records[0]), *(list(record.values()) for record in records)]


def first(path):
    return dict(zip(*lines(path)[:2], strict=True))


@pytest.fixture
def awkward():
    return pd.DataFrame(
        {
            "formula": ["=1+1", None],
            "zip": ["00186", None],
            "big": pd.array([2**53 + 1, None], "Int64"),
            "price": [PRICE, None],
            "arrow": pd.array([PRICE, None], pd.ArrowDtype(pa.decimal128(9, 2))),
            "long": [Decimal("0.12345678901234567891"), None],
            "zoned": [TOKYO, None],
            "day": [dt.date(2026, 1, 2), None],
            "tags": pd.array([["a; b"], None], pd.ArrowDtype(pa.list_(pa.string()))),
            "record": [{"due": PRICE}, None],
            "low": [float("-inf"), None],
        }
    )


ZONED, LONG, RECORD = "2026-01-01T10:00:00+09:00", "0.12345678901234567891", '{"due":19.90}'
BIG, DAY = 2**53 + 1, "2026-01-02"
CELLS = {
    "csv": [
        *("'=1+1", "00186", str(BIG), "19.90", "19.90", LONG, ZONED),
        *(DAY, '["a; b"]', RECORD, "-inf"),
    ],
    "xlsx": [
        *("=1+1", "00186", str(BIG), 19.9, 19.9, LONG, ZONED),
        *(dt.datetime(2026, 1, 2), '["a; b"]', RECORD, "-inf"),
    ],
    "jsonl": [
        *("=1+1", "00186", BIG, PRICE, PRICE, Decimal(LONG), ZONED),
        *(DAY, ["a; b"], {"due": PRICE}, "-inf"),
    ],
    "parquet": [
        *("=1+1", "00186", BIG, PRICE, PRICE, Decimal(LONG), TOKYO),
        *(dt.date(2026, 1, 2), ["a; b"], {"due": PRICE}, float("-inf")),
    ],
}


@pytest.mark.parametrize("suffix", CELLS)
def test_a_frame_without_a_job_keeps_every_value(awkward, suffix):
    header, cells, *rest = lines(awkward.agents.export(f"out.{suffix}"))
    assert (header, cells) == (list(awkward), CELLS[suffix])
    assert all(pd.isna(cell) or cell == "" for row in rest for cell in row)
    assert not Path(".nbagents").exists()


@pytest.mark.parametrize("suffix", CELLS)
def test_a_jobs_exports_keep_the_same_values(awkward, suffix):
    model, path = ScriptedModel("x"), Path(f"asked.{suffix}")
    job = awkward.agents.map("{zip}", model=model, output_csv_path=path).agents.job
    for written in path, job.to_csv(f"all.{suffix}"), job.export(f"some.{suffix}"):
        assert lines(written)[1][: awkward.shape[1]] == CELLS[suffix]


def test_parquet_keeps_a_zone_and_never_gives_one_time_anothers():
    mixed = pd.Series([TOKYO, TOKYO.tz_convert("UTC")], dtype=object)
    frame = pd.DataFrame({"at": [TOKYO] * 2, "mixed": mixed, "raw": [b"\xff", None]})
    back = pd.read_parquet(frame.agents.export("out.parquet"))
    assert (str(back["at"].dt.tz), back.raw[0]) == ("Asia/Tokyo", b"\xff")
    assert back.mixed.tolist() == [ZONED, "2026-01-01T01:00:00+00:00"]


class Line(pydantic.BaseModel):
    amount: Decimal


class Bill(pydantic.BaseModel):
    total: Decimal
    code: str
    either: float | str
    items: list[Line]


@pytest.fixture
def bill():
    answer = {"total": 39.8, "code": "12.5", "either": "007", "items": [{"amount": "19.90"}]}
    frame = rows(1).assign(price=PRICE, at=TOKYO)
    return frame.agents.map("{text}", output_schema=Bill, model=ScriptedModel(answer))


def test_an_answer_asked_for_as_a_decimal_is_a_number(bill):
    for export in bill.agents.export, bill.agents.job.export, bill.agents.job.to_csv:
        cells = first(export("out.xlsx"))
        assert [cells[name] for name in ("total", "code", "either")] == [39.8, "12.5", "007"]
    cells = first(bill.agents.explode("items").agents.export("lines.xlsx"))
    assert [cells[name] for name in ("total", "amount", "at")] == [39.8, 19.9, ZONED]


def test_decimals_and_zones_last_into_another_process(bill):
    run_python(f"nbagents.job({bill.agents.job.id!r}).to_csv('out.xlsx')")
    cells = first(Path("out.xlsx"))
    assert [cells[name] for name in ("price", "total", "at")] == [19.9, 39.8, ZONED]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_an_export_of_decimals_read_back_corrects_nothing(bill, suffix):
    readers = {"xlsx": pd.read_excel, "jsonl": lambda path: pd.read_json(path, lines=True)}
    job = bill.agents.job
    job.correct((readers.get(suffix) or getattr(pd, f"read_{suffix}"))(job.export(f"a.{suffix}")))
    assert "result_corrected" not in job.to_frame()


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (pd.DataFrame({0: ["a"], 2: ["b"]}, [7]), [["0", "2"], ["a", "b"]]),
        (pd.DataFrame([["a", "b"]], columns=["x", "x"]), [["x", "x"], ["a", "b"]]),
        (pd.DataFrame({("n", "sum"): ["a"]}), [["n_sum"], ["a"]]),
        (pd.DataFrame({"x": ["a"]}, ["key"]), [["index", "x"], ["key", "a"]]),
        (pd.DataFrame({"x": ["a"]}).set_index("x", drop=False), [["x"], ["a"]]),
        (pd.DataFrame({"x": ["a"]}, pd.Index(["b"], name="x")), [["x_index", "x"], ["b", "a"]]),
        (pd.DataFrame({"x": ["a"]})[:0], [["x"]]),
        (pd.Series(["a"], pd.Index(["b"], name="id")), [["id", "value"], ["b", "a"]]),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_any_names_and_an_index_that_says_something_are_written(frame, expected, suffix):
    assert lines(frame.agents.export(f"out.{suffix}")) == expected


def test_an_empty_cell_in_a_lone_column_keeps_its_row():
    assert len(pd.read_csv(pd.Series(["a", None, " ", "b"]).agents.export("out.csv"))) == 4


@pytest.mark.parametrize(
    ("frame", "name", "message"),
    [
        (rows(1), "out.docx", "End the name in"),
        (rows(1), "out", "End the name in"),
        (rows(1)[["text", "text"]], "out.parquet", "two columns named 'text'"),
        (pd.DataFrame({"t": ["a", "😀" * 17_000]}), "out.xlsx", "Row 2 of 't' has 34,000"),
        (pd.DataFrame(), "out.csv", "no columns"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_written(frame, name, message):
    before = set(Path().iterdir())
    with pytest.raises(AgentsError, match=message):
        frame.agents.export(name)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(("text", "name"), [("a", "out.docx"), ("é" * 40_000, "out.xlsx")], ids=len)
def test_an_output_that_cannot_hold_the_input_is_refused_before_any_request(text, name):
    model = ScriptedModel("x")
    with pytest.raises(AgentsError, match=r"\.parquet"):
        pd.DataFrame({"t": [text]}).agents.map("{t}", model=model, output_csv_path=name)
    assert not model.turns


def test_a_long_system_text_goes_on_in_the_next_rows():
    job = rows(1).agents.map("{text}", model=ScriptedModel("x"), system="é" * 40_000).agents.job
    about = openpyxl.load_workbook(job.export("out.xlsx"))["About"]
    assert str(list(about.values)).count("é") == 40_000


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_row_is_skipped_in_every_export(suffix):
    job = pd.DataFrame({"t": [" ", "a"]}).agents.map("{t}", model=ScriptedModel("x")).agents.job
    whole, short = first(job.to_csv(f"all.{suffix}")), first(job.export(f"some.{suffix}"))
    assert whole["status"] == short["result_status"] == "skipped"
    results = whole["result_json"], whole["result"], whole["reported_at"], short["result"]
    assert all(pd.isna(cell) or cell == "" for cell in results)


@pytest.fixture
def people():
    return rows(4).assign(ssn=[f"900-55-100{n}" for n in range(4)])


def refused(frame):
    for export in frame.agents.job.export, frame.agents.job.to_csv:
        with pytest.raises(AgentsError, match=r"frame\.agents\.export"):
            export("leak.csv")
    return not Path("leak.csv").exists()


def test_a_job_brings_back_nothing_that_its_frame_lost(people):
    out = people.agents.map("{text}", model=ScriptedModel("x"))
    safe = out.drop(columns="ssn").head(3)
    assert refused(safe)
    assert refused(out.drop(columns="ssn"))
    assert refused(out.drop(columns="result"))
    assert refused(out.head(3))
    assert refused(out.iloc[[0, 0, 1, 1]])
    assert refused(out.assign(ssn="***"))
    assert refused(out["result"])
    assert lines(safe.agents.export("safe.csv"))[0] == list(safe)
    assert len(lines(Path("safe.csv"))) == 4
    assert len(lines(nbagents.job(safe.agents.job.id).export("all.csv"))) == 5
    assert refused(
        people.set_index("ssn")
        .agents.map("{text}", model=ScriptedModel("x"))
        .reset_index(drop=True)
    )


def test_a_frame_that_lost_nothing_exports_its_job(people):
    out = people.agents.map("{text}", model=ScriptedModel("x"))
    assert out.agents.job is out.agents.job
    for frame in out[::-1], out.assign(note=1), out.set_index("ssn"), out[[*people, "result"]]:
        assert len(lines(frame.agents.job.export("out.csv"))) == 5


def test_a_filters_job_is_exported_only_through_its_whole_result(people):
    model = ScriptedModel(lambda turn: {"keep": "ROW-0" not in turn.prompt})
    kept, texts = (
        people.agents.filter("{text}", model=model),
        people.text.agents.filter("Is it?", model=model),
    )
    kept.agents.job.correct("row-1", keep=True)
    for whole in kept, texts:
        assert len(lines(whole.agents.job.export("out.csv"))) == 5
        assert refused(whole.head(2))
    assert refused(kept.drop(columns="ssn"))


def test_a_job_brings_back_no_answer_that_was_masked():
    model = ScriptedModel({"ssn": "900-55-1000"})
    out = rows(2).agents.map("{text}", output_schema={"ssn": str}, model=model)
    assert refused(out.assign(ssn="***").drop(columns="result_json"))
    assert refused(out.assign(ssn=[None, "900-55-1000"]))
    assert refused(out.agents.map("Again {text}", model=ScriptedModel("x")).assign(ssn="***"))
    out.agents.job.correct("row-1", ssn="900-55-2000")
    out.loc[out.index[0], "ssn"] = "***"
    assert refused(out)


def test_answers_that_differ_by_corrections_progress_or_dtype_are_not_masked():
    schema, answer = {"n": int, "ok": bool, "team": ["a", "b"]}, {"n": 1, "ok": True, "team": "a"}
    go = threading.Event()
    model = ScriptedModel(lambda turn: go.wait(10) and answer)
    job = rows(3).agents.submit("{text}", output_schema=schema, model=model)
    frames = [job.to_frame()]
    go.set()
    out = job.result()
    frames += [out, out.astype(str), out.astype({"n": float, "ok": int, "team": object})[::-1]]
    for fields in {"n": 2, "team": "b"}, {"n": 3}, {}:
        job.correct("row-1", **fields)
        frames.append(job.to_frame())
    assert frames[0].n.isna().any()
    for frame in frames:
        assert len(lines(frame.agents.job.export("out.csv"))) == 4


def test_parquet_takes_the_bins_of_cut_as_text():
    frame = pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 6]), "kind": pd.Categorical([*"ab"])})
    back = pd.read_parquet(frame.agents.export("out.parquet"))
    assert (back.bin.tolist(), back.kind.dtype) == (["(0, 2]", "(2, 6]"], "category")
