"""Placeholders, braces and what fills them."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbagents.testing import ScriptedModel


def prompts(instruction, frame):
    model = ScriptedModel("ok")
    frame.agents.map(instruction, model=model, max_concurrency=1, reuse=False, on_missing="ask")
    return [turn.prompt for turn in model.turns]


@pytest.mark.parametrize(
    ("instruction", "sent"),
    [
        ('{t} as {"a": 1}', '{x} as {"a": 1}'),
        ('{t} {"k": {"n": 1}}', '{x} {"k": {"n": 1}}'),
        ('{"k": {"n": {x}}}', '{"k": {"n": X}}'),
        ("{{t}} {t} {{{x}}}", "{t} {x} {X}"),
        ("{a b.c} {列} {0}", "spaced wide zero"),
        ("{x} {} {\n  code;\n} }", "X {} {\n  code;\n} }"),
    ],
)
def test_only_placeholders_are_filled(instruction, sent):
    frame = pd.DataFrame(
        [["{x}", "X", "spaced", "wide", "zero"]], columns=["t", "x", "a b.c", "列", 0]
    )
    assert prompts(instruction, frame) == [sent]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab ", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abt", max_size=2), inner),
    max_leaves=8,
)


@settings(max_examples=25)
@given(
    example=st.dictionaries(st.text("abt", max_size=2), json_values, max_size=3),
    indent=st.sampled_from([None, 1]),
    cells=st.lists(st.text() | st.text("{}t"), min_size=1, max_size=5),
)
def test_any_json_example_stays_whole_and_any_cell_stays_text(example, indent, cells):
    text = json.dumps(example, indent=indent)
    sent = prompts(f"{text} {{t}} {text}", pd.DataFrame({"t": cells}))
    assert sent == [f"{text} {cell} {text}" for cell in cells]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["a", "a-2", "a-2-2", "", " ", "row-1", "row-2"]), max_size=12))
def test_item_ids_are_unique_and_start_with_their_source(sources):
    frame = pd.DataFrame({"id": sources}, dtype="string")
    out = frame.agents.map("x", id_column="id", model=ScriptedModel("ok"), on_missing="ask")
    ids = out.agents.job.items().item_id
    assert ids.is_unique
    for number, (item, source) in enumerate(zip(ids, sources, strict=True), 1):
        assert item.startswith(source.strip() or f"row-{number}")


def test_a_lone_surrogate_or_a_nul_does_not_stop_the_job(server):
    server.script = lambda seen: "\ud83d \0 ok"
    out = pd.DataFrame({"t": ["a\udc80\0b"]}, dtype=object).agents.map("{t}")
    assert server.prompts == ["a?\0b"]
    assert out.result[0] == "? \0 ok"
