import dataclasses
import json

import numpy as np
import pandas as pd
import pydantic
import pytest

import nbagents
from nbagents.testing import ScriptedModel

MARK = "[nested too deeply, not stored]"
READERS = {
    "csv": pd.read_csv,
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@dataclasses.dataclass
class Node:
    parent: object = None


class Linked(pydantic.BaseModel):
    parent: "Linked | None" = None


def nested(levels, wrap=lambda inner: [inner]):
    cell = "core"
    for _ in range(levels):
        cell = wrap(cell)
    return cell


def holding_itself(cell):
    if isinstance(cell, list | np.ndarray):
        cell[0] = cell[1] = cell
    else:
        cell.parent = cell
    return cell


DEEP = {
    "lists": lambda: nested(201),
    "dicts": lambda: nested(5_000, lambda inner: {"in": inner}),
    "a list in itself": lambda: holding_itself([None, None]),
    "an array in itself": lambda: holding_itself(np.empty(2, object)),
    "a dataclass in itself": lambda: holding_itself(Node()),
    "a model in itself": lambda: holding_itself(Linked()),
}


def table(cell, rows=2):
    raw = np.full(rows, "flat", object)
    raw[-1] = cell
    return pd.DataFrame({"text": [f"t{row}" for row in range(rows)], "raw": raw})


@pytest.mark.parametrize("kind", DEEP)
def test_a_deep_cell_that_the_model_does_not_see_stops_nothing(kind):
    cell, model = DEEP[kind](), ScriptedModel({"label": "a"})
    out = table(cell).agents.map("{text}", output_schema={"label": ["a", "b"]}, model=model)
    assert out.label.tolist() == ["a", "a"]
    assert out.raw[1] is cell
    for suffix, read in READERS.items():
        for export in out.agents.job.to_csv, out.agents.export:
            export(f"out.{suffix}")
            assert read(f"out.{suffix}").raw.tolist() == ["flat", MARK]


def test_a_deep_label_of_the_index_stops_nothing():
    frame = table(nested(600, lambda inner: (inner,))).set_index("raw")
    out = frame.agents.map("{text}", model=ScriptedModel({"label": "a"}))
    out.agents.export("out.csv")
    assert pd.read_csv("out.csv").raw.tolist() == ["flat", MARK]


def test_a_frame_with_a_deep_cell_can_be_corrected_and_asked_again():
    model = ScriptedModel({"label": "a"})
    options = {"output_schema": {"label": ["a", "b"]}, "model": model}
    frame = table(DEEP["a list in itself"]())
    frame.agents.map("{text}", **options).agents.job.correct("row-2", label="b")
    out = frame[::-1].agents.map("{text}", **options)
    assert (out.label.tolist(), len(model.turns)) == (["b", "a"], 2)
    assert len(out.agents.filter("{text} {label}", model=ScriptedModel({"keep": True}))) == 2


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize(
    ("instruction", "options"),
    [
        ("{raw}", {}),
        ("Sort", {}),
        ("{text}", {"attachments": "raw"}),
        ("{text}", {"id_column": "raw"}),
    ],
)
def test_a_deep_cell_that_is_sent_or_is_an_id_is_refused_by_row_and_column(
    kind, instruction, options
):
    model = ScriptedModel({"label": "a"})
    with pytest.raises(nbagents.AgentsError, match="row 150 of 'raw' contains itself"):
        table(DEEP[kind](), 150).agents.map(instruction, model=model, **options)
    assert not model.turns


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"in": inner}])
def test_the_deepest_cell_that_is_allowed_is_sent_and_exported_whole(wrap):
    cell, model = nested(200, wrap), ScriptedModel({"label": "a"})
    out = table(cell, 1).agents.map("{raw}", model=model)
    assert json.loads(model.turns[0].prompt) == cell
    for suffix in "csv", "xlsx", "parquet":
        for export in out.agents.job.to_csv, out.agents.export:
            export(f"out.{suffix}")
            assert json.loads(READERS[suffix](f"out.{suffix}").raw[0]) == cell
