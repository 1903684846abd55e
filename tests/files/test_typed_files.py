"""Parquet and JSON Lines, as a job's input and as its export."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from support import command

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel

DAY = dt.date(2026, 1, 2)


class Item(pydantic.BaseModel):
    what: str
    amount: float
    due: dt.date | None


class Order(pydantic.BaseModel):
    items: list[Item]
    main: Item | None
    tags: list[str]
    day: dt.date


ITEM = pa.struct({"what": pa.string(), "amount": pa.float64(), "due": pa.date32()})
TYPED = pa.table(
    {
        "id": [2**53 + 1, None],
        "body": ["a", "b"],
        "price": [Decimal("1.50"), None],
        "day": [DAY, None],
        "at": pa.array([0, None], pa.timestamp("us", "Asia/Tokyo")),
        "lines": [[{"sku": "007", "n": 2, "sent": DAY}], []],
        "vector": pa.array([[0.1] * 300, None], pa.list_(pa.float32())),
        "raw": [b"\xff", None],
    }
)


def every_export(out):
    job = out.agents.job
    paths = "asked.parquet", job.to_csv("all.parquet"), job.export("some.parquet")
    merged = out.merge(pd.DataFrame({"body": out.body, "more": 1}))
    more = out.agents.export("frame.parquet"), merged.agents.export("merged.parquet")
    return [pq.read_table(path) for path in (*paths, *more)]


@pytest.mark.parametrize("bought", [1, 0])
def test_answers_keep_the_types_of_their_schema_beside_empty_lists_and_failures(bought):
    def order(turn):
        item = {"what": "pen", "amount": 2, "due": "2026-01-02"}
        items = [item] * (bought and turn.prompt == "a")
        main = items[0] if items else None
        found = {"items": items, "main": main, "tags": [], "day": "2026-01-02"}
        return {} if turn.prompt == "c" else found

    frame, model = pd.DataFrame({"body": list("abc")}), ScriptedModel(order)
    with pytest.warns(AgentsWarning, match="failed"):
        out = frame.agents.map(
            "{body}", output_schema=Order, model=model, output_csv_path="asked.parquet"
        )
    items = [{"what": "pen", "amount": 2.0, "due": DAY}] * bought
    for table in every_export(out):
        assert table["items"].to_pylist() == [items, [], None]
        assert (table["items"].type.value_type, table["main"].type) == (ITEM, ITEM)
        assert table["tags"].type.value_type == pa.string()
        assert table["day"].cast(pa.date32()).to_pylist() == [DAY, DAY, None]
        assert pa.types.is_temporal(table["day"].type)


def test_nested_input_stays_nested_unless_it_has_no_one_type():
    frame = pd.DataFrame(
        {
            "body": ["a", "b"],
            "lines": [[{"n": 1, "sent": DAY}, {"n": 2, "note": "x"}], []],
            "mixed": [{"n": 1}, {"n": "one"}],
            "empty": [{}, None],
            "counts": [dict.fromkeys(map(str, range(200)), 1), {"a": 1}],
        }
    )
    out = frame.agents.map("{body}", model=ScriptedModel("x"), output_csv_path="asked.parquet")
    lines = [{"n": 1, "sent": DAY, "note": None}, {"n": 2, "sent": None, "note": "x"}]
    for table in every_export(out):
        assert table["lines"].to_pylist() == [lines, []]
        for name in "mixed", "empty", "counts":
            assert json.loads(table[name][0].as_py()) == frame[name][0]


def test_the_command_line_asks_what_pandas_would_and_keeps_a_parquet_files_types(server):
    pq.write_table(TYPED, "in.parquet")
    instruction = "{id} {body} {price} {day} {at} {lines}"
    words = ["run", "in.parquet", "-i", instruction, "-o", "out.parquet", "--on-missing", "ask"]
    done = command(*words)
    out = pq.read_table("out.parquet").select(TYPED.column_names)
    assert out.to_pylist() == TYPED.to_pylist()
    assert (out["at"].type.tz, out["vector"].type.value_type) == ("Asia/Tokyo", pa.float32())

    words = ["export", json.loads(done.stdout)["job_id"], "later.parquet"]
    command(*words)
    assert pq.read_table("later.parquet").select(TYPED.column_names) == out

    frame = pd.read_parquet("in.parquet").assign(id=pd.array([2**53 + 1, None], "Int64"))
    again = frame.agents.map(instruction, role="default", on_missing="ask")
    assert (again.agents.job.progress.reused, len(server.requests)) == (2, 2)


def test_json_lines_come_back_as_they_went_in():
    rows = [
        {"id": 2**53 + 1, "body": "007", "who": {"name": "Åsa"}, "tags": ["a"], "any": 1},
        {"id": None, "body": "Total", "who": {"age": 3}, "tags": [], "any": "one"},
    ]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = {"model": ScriptedModel("x"), "role": "default"}
    nbagents.spawn_agents_on_csv("in.jsonl", "{Body} {who}", output_csv_path="o.jsonl", **options)
    out = [json.loads(line) for line in Path("o.jsonl").read_text("utf-8").splitlines()]
    assert [{name: row[name] for name in rows[0]} for row in out] == rows
    assert sorted(turn.prompt for turn in options["model"].turns) == [
        '007 {"name":"Åsa"}',
        'Total {"age":3}',
    ]


def damaged():
    pq.write_table(pa.table({"body": np.arange(500).astype(str)}), "whole.parquet")
    data = Path("whole.parquet").read_bytes()
    return {"cut.parquet": data[:-20], "holed.parquet": data[:4] + b"\xff" * 300 + data[304:]}


@pytest.mark.parametrize(
    ("name", "data", "options", "cause"),
    [
        ("cut.parquet", None, {}, "Cannot read .*cut.parquet as Parquet"),
        ("holed.parquet", None, {}, "Cannot read .*holed.parquet as Parquet"),
        ("in.parquet", b"", {}, "Cannot read .* as Parquet"),
        ("in.jsonl", b'{"body": "a"}\n{"body": \n', {}, "line 2: this is not a JSON object"),
        ("in.jsonl", b'{"body": "\xff"}\n', {}, "Cannot read .* as JSON Lines"),
        ("in.jsonl", b"\n", {}, "is empty"),
        ("in.jsonl", b'{"text": "a"}\n', {}, "no column"),
        ("in.jsonl", b'{"body": "a"}\n', {"header": None}, "leave out header="),
        ("in.jsonl", b'{"body": "a"}\n', {"output_csv_path": "in.jsonl"}, "never overwritten"),
        ("none.parquet", None, {}, "does not exist"),
    ],
)
def test_a_damaged_file_is_refused_before_any_request(name, data, options, cause):
    if (data := damaged().get(name, data)) is not None:
        Path(name).write_bytes(data)
    model = ScriptedModel("x")
    with pytest.raises(AgentsError, match=cause):
        nbagents.spawn_agents_on_csv(name, "{body}", model=model, role="default", **options)
    assert not model.turns


def test_a_map_gains_no_keys_from_other_rows():
    maps = pa.array([[("k", 1)], [("j", 2)], None], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"body": ["a", "b", "c"], "tags": maps}), "in.parquet")
    options = {"output_csv_path": "out.parquet", "model": ScriptedModel({"said": "ok"})}
    nbagents.spawn_agents_on_csv("in.parquet", "{body}", **options)
    assert pq.read_table("out.parquet")["tags"].to_pylist() == maps.to_pylist()
