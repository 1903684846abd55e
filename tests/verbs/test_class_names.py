"""One reading of a person's values: in returned files, examples, truths and labels."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rows

from nbagents import AgentsError, Codebook
from nbagents._tables.class_names import ClassNames
from nbagents.testing import ScriptedModel

NAMES = [
    *("Price; fees", "Price", "fees", "App | website", "Staff, manners", "None", "NA", "null"),
    *("01", "7", "True", "-5 to 0", "=A1", "it's", 'a "b"', "[x]", "-", "é"),
]
TEXTS = ["007", "None", "TRUE", "1e3", "=1+1", "a\r\nb", " 5", "2026-01-02", "9" * 20, "a_x000D_"]
READERS = {"csv": pd.read_csv, "xlsx": pd.read_excel}


def coded(schema, answers):
    model = ScriptedModel(lambda turn: answers[int(turn.prompt.rpartition("-")[2])])
    return rows(len(answers)).agents.map("{text}", output_schema=schema, model=model).agents.job


@pytest.mark.parametrize("seed", range(12))
def test_an_export_comes_back_whole_and_only_an_edit_corrects(seed):
    chance, suffix = random.Random(seed), [*READERS][seed % 2]
    names, text = chance.sample(NAMES, chance.choice([2, 3, 12])), TEXTS[seed % len(TEXTS)]
    answers = [
        {
            "many": chance.sample(names, size),
            "one": chance.choice(names),
            "why": text,
            "words": chance.sample(NAMES, size),
        }
        for size in (0, 1, 1, 2, 2, 0)
    ]
    schema = {"many": Codebook(names, multiple=True), "one": names, "why": str, "words": list[str]}
    job = coded(schema, answers)
    path = job.export(f"out.{suffix}")
    job.correct(READERS[suffix](path))
    assert "result_corrected" not in job.to_frame()

    back, fields = READERS[suffix](path, keep_default_na=False), ["many", "one"]
    back[fields] = back[fields][::-1].to_numpy()
    job.correct(back)
    out = job.to_frame()
    assert list(map(set, out.many)) == [set(answer["many"]) for answer in answers[::-1]]
    assert out.one.tolist() == [answer["one"] for answer in answers[::-1]]


@settings(max_examples=300)
@given(
    st.lists(
        st.text("aA1 ;|,'\"[]-=", min_size=1) | st.sampled_from([*NAMES, "none", "(none)"]),
        unique=True,
        min_size=1,
        max_size=5,
    ),
    st.data(),
)
def test_any_list_of_classes_is_read_as_it_was_written(classes, data):
    names, chosen = ClassNames(classes), data.draw(st.lists(st.sampled_from(classes), unique=True))
    assert [classes[names.find(part)] for part in names.parts(names.written(chosen))] == chosen


def test_a_class_named_none_survives_pandas_defaults_in_a_list():
    answers = [{"topics": ["None"]}, {"topics": []}, {"topics": ["Staff"]}]
    job = coded({"topics": Codebook(["None", "Staff"], multiple=True)}, answers)
    back = pd.read_excel(job.export("out.xlsx"))
    job.correct(back.assign(topics=[back.topics[1], back.topics[0], "none"]))
    assert job.to_frame().topics.tolist() == [[], ["None"], []]


def test_a_class_that_pandas_may_have_read_as_missing_is_refused():
    schema = {"pain": ["None", "Mild"]}
    job = coded(schema, [{"pain": "Mild"}] * 2)
    pd.read_csv(job.export("out.csv")).assign(pain=["None", "Mild"]).to_csv("out.csv", index=False)
    back, options = pd.read_csv("out.csv"), {"output_schema": schema}
    for use in (
        lambda: job.correct(back),
        lambda: back.agents.evaluate("{text}", truth="pain", models=ScriptedModel({}), **options),
        lambda: rows(1).agents.map("{text}", examples=back, model=ScriptedModel({}), **options),
    ):
        with pytest.raises(AgentsError, match="keep_default_na=False"):
            use()
    job.correct(pd.read_csv("out.csv", keep_default_na=False))
    assert job.to_frame().pain.tolist() == ["None", "Mild"]


def test_every_reader_takes_the_same_spellings():
    right = ["Price; fees", "App | website"]
    spelled = [
        *("Price; fees; App | website", "app|website, PRICE;FEES", "Price; fees\nApp | website"),
        *(json.dumps(right), str(right), str(np.array(right)), "[Price; fees, App | website]"),
    ]
    frame = rows(len(spelled)).assign(topics=spelled)
    task = {"output_schema": {"topics": Codebook([*right, "Staff"], multiple=True)}}
    model = ScriptedModel({"topics": right})
    assert frame.agents.evaluate("{text}", truth="topics", models=model, **task).best.accuracy == 1

    model = ScriptedModel({"topics": []})
    out = frame[["text"]].agents.map("{text}", examples=frame, model=model, **task)
    shown = json.dumps({"topics": right}, separators=(",", ":"))
    assert out.agents.job._state.recipe["system"].count(shown) == len(spelled)
    audit = out.agents.audit("topics")
    audit.record(frame.topics)
    assert audit.labels.tolist() == [right] * len(spelled)
    out.agents.job.correct(frame[["topics"]].set_axis(out.agents.job.items().item_id))
    assert out.agents.job.to_frame().topics.tolist() == [right] * len(spelled)


def test_text_with_two_readings_is_refused():
    job = coded({"topics": Codebook(["a", "a; b", "b; c", "c"], multiple=True)}, [{"topics": []}])
    with pytest.raises(AgentsError, match="does not fit"):
        job.correct("row-1", topics="a; b; c")


def test_labels_that_pandas_may_have_read_as_missing_are_refused_and_blanks_are_not():
    out = coded({"pain": ["None", "Mild"]}, [{"pain": "Mild"}] * 3).to_frame()
    audit = out.agents.audit("pain")
    pd.DataFrame({"label": ["None", "Mild", ""]}, out.index).to_csv("labels.csv")
    back = pd.read_csv("labels.csv", index_col=0)
    for labels in back, back.label, back.label.to_dict():
        with pytest.raises(AgentsError, match="keep_default_na=False"):
            audit.record(labels)
    with pytest.raises(AgentsError, match="keep_default_na=False"):
        out.assign(label=back.label).agents.audit("pain", labels="label")
    assert audit.labels.isna().all()
    audit.record(back.fillna(""))
    audit.record({out.index[1]: None})
    assert audit.labels.isna().all()
    audit.record(pd.read_csv("labels.csv", index_col=0, keep_default_na=False))
    assert sorted(audit.labels.dropna()) == ["Mild", "None"]
