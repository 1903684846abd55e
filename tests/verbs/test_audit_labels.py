"""An audit's labels: whose they are, which row and question they are on, and when they count."""

import html
import json
import random
import warnings

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._core.values import digest, dumps
from nbagents._verbs.audit.classes import Classes
from nbagents.testing import ScriptedModel


def number(turn):
    return int(turn.prompt.split()[-1])


def texts(size, index=None):
    return pd.DataFrame({"text": [f"text {n}" for n in range(size)]}, index)


def flagged(frame, instruction="Flag {text}", **options):
    model = ScriptedModel({"flag": True, "why": "REASON"})
    schema = {"flag": bool, "why": str}
    return frame.agents.map(instruction, output_schema=schema, model=model, **options)


@pytest.mark.parametrize("id_column", [None, "customer"])
@pytest.mark.parametrize("seed", range(4))
def test_labels_stay_on_their_rows_whatever_is_done_to_repeated_texts(seed, id_column):
    chance = random.Random(seed)
    everyone = pd.DataFrame({"customer": [f"c{n}" for n in range(24)]})
    everyone["text"] = [f"text {n % 5}" for n in range(24)]
    frame, instruction, entered = everyone[:16], "Flag {text}", {}
    for _ in range(14):
        step = chance.choice(["shuffle", "filter", "append", "renumber", "prompt"])
        if step == "shuffle":
            frame = frame.sample(frac=1, random_state=chance.randrange(99))
        elif step == "filter":
            frame = frame.sample(max(3, len(frame) // 2), random_state=chance.randrange(99))
        elif step == "append":
            absent = everyone[~everyone.customer.isin(frame.customer)]
            frame = pd.concat([absent[::2], frame], ignore_index=True)
        elif step == "renumber":
            frame = frame.reset_index(drop=True)
        else:
            instruction = f"Do {instruction}"
        out = flagged(frame, instruction, id_column=id_column)
        for coder in ("ann", "ben"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*given under another instruction")
                audit = out.agents.audit("flag", coder=coder)
            customers = audit.sample.customer
            found = [None if pd.isna(label) else label for label in audit.labels]
            assert found == [entered.get((coder, customer)) for customer in customers]
            for key in chance.sample(list(customers.index), 3):
                held = entered.get((coder, customers[key])) is not None
                label = chance.choice([True, False, *[None] * held])
                audit.record({key: label})
                entered[coder, customers[key]] = label


def test_a_shuffled_frame_of_repeated_texts_draws_the_same_customers():
    frame = pd.DataFrame({"id": range(90), "text": [f"text {n % 4}" for n in range(90)]})
    before = flagged(frame, id_column="id").agents.audit("flag", n=20)
    before.record(before.sample.id % 2 == 0)
    shuffled = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    after = flagged(shuffled, id_column="id").agents.audit("flag", n=20)
    assert after.sample.id.tolist() == before.sample.id.tolist()
    assert after.labels.tolist() == (after.sample.id % 2 == 0).tolist()


def test_released_labels_of_repeated_texts_are_drawn_again_and_then_follow_a_shuffle(folder):
    frame = pd.DataFrame({"id": range(40), "text": [f"text {n % 4}" for n in range(40)]})
    out = flagged(frame)
    keys = [digest(dumps([digest(dumps([t])), str(n), 1])) for n, t in enumerate(frame.text)]
    drawn = sorted(range(40), key=lambda row: digest(f"0 {keys[row]}"))[:12]
    about = {"column": "flag", "by": ["text"], "instruction": digest("Flag {text}")}
    notes = [json.dumps(about | {"row": keys[row], "label": row % 3 == 0}) for row in drawn]
    (folder / ".nbagents" / "labels.jsonl").write_text("\n".join(notes))
    audit = out.agents.audit("flag", n=12)
    assert (audit.sample.index.tolist(), audit.accuracy().labels) == (drawn, 12)
    moved = out.iloc[::-1].reset_index(drop=True).agents.audit("flag")
    labels = moved.labels.set_axis(moved.sample.id).dropna()
    assert labels.to_dict() == {row: row % 3 == 0 for row in drawn}


def test_two_filters_have_their_own_labels():
    def audit(divisor):
        model = ScriptedModel(lambda turn: {"keep": int(turn.prompt.split()[2]) % divisor == 0})
        kept = texts(30).agents.filter(f"{divisor} {{text}}", model=model)
        return kept.agents.job.to_frame().agents.audit("filter_keep")

    for divisor in (2, 3):
        assert audit(divisor).labels.isna().all()
        audit(divisor).record(pd.Series(range(30)) % divisor == 0)
    assert audit(2).accuracy().estimate == audit(3).accuracy().estimate == 1


def test_labels_under_a_new_instruction_leave_those_of_the_first():
    first = flagged(texts(12))
    first.agents.audit("flag").record(dict.fromkeys(range(12), True))
    with pytest.warns(AgentsWarning, match="another instruction"):
        second = flagged(texts(12), "Is it spam? {text}").agents.audit("flag")
    second.record({0: False})
    for view in second._repr_html_(), second.report("audit.html").read_text("utf-8"):
        assert "11 labels of 'flag' were given under another instruction" in html.unescape(view)
    second.record(dict.fromkeys(range(12), False))
    assert "another instruction" not in second._repr_html_()
    assert (first.agents.audit("flag").accuracy().estimate, second.accuracy().estimate) == (1, 0)


def test_labels_of_a_subset_count_only_as_the_whole_sample_is_labelled():
    frame = texts(2000).assign(flag=True)
    truth = pd.Series(frame.index >= 200)  # The model is wrong on just the subset.
    frame[:200].agents.audit("flag").record(truth[:200])
    whole = frame.agents.audit("flag", n=400)
    assert whole.labels.notna().sum() > 25
    with pytest.raises(AgentsError, match=r"Too few labels.*another sample"):
        whole.accuracy()
    waiting = whole.labels.index[whole.labels.isna()]
    whole.record(truth[waiting[::6]])
    with pytest.warns(AgentsWarning, match="leave out .* labels given for another sample"):
        assert whole.accuracy().estimate == pytest.approx(0.9, abs=0.04)
    whole.record(truth[waiting])
    assert whole.accuracy().estimate == truth[whole.sample.index].mean()


@pytest.mark.parametrize("changes", [0, 1, 2])
@pytest.mark.parametrize("copies", [1, 2])
def test_labels_given_again_on_a_merged_copy_and_its_file_still_count(copies, changes, folder):
    out = flagged(texts(100).assign(id=range(100)))
    first = out.agents.audit("flag", n=30)
    first.record(pd.Series(True, rows := first.sample.index[10:]))
    merged = out.merge(pd.DataFrame({"id": [*range(100)] * copies, "order": range(100 * copies)}))
    merged.to_csv("merged.csv", index=False)
    frames = (changes == 0, merged), (changes != 1, pd.read_csv("merged.csv"))

    def label_again():
        for label, frame in frames:
            with warnings.catch_warnings(action="ignore", category=AgentsWarning):
                frame.agents.audit(
                    "flag", labels=pd.Series(label, frame.index[frame.id.isin(rows)])
                )

    label_again()
    with warnings.catch_warnings(action="ignore" if changes == 2 else "error"):
        assert out.agents.audit("flag", n=30).accuracy().labels == 20
    if (copies, changes) == (2, 0):
        stored = (folder / ".nbagents" / "labels.jsonl").read_bytes()
        label_again()
        assert (folder / ".nbagents" / "labels.jsonl").read_bytes() == stored


def test_a_skipped_row_does_not_hold_back_the_labels_after_it():
    frame = texts(300).assign(flag=True)
    audit = frame.agents.audit("flag", n=40)
    audit.record(pd.Series(True, audit.sample.index[1:]))
    assert frame.agents.audit("flag", n=80).accuracy().labels == 39
    assert frame.drop(audit.sample.index[5]).agents.audit("flag", n=40).accuracy().labels == 38


def test_coders_are_kept_apart_and_their_disputes_can_be_settled():
    frame = texts(20).assign(flag=True)
    ann = frame.agents.audit("flag", coder="ann")
    ann.record(pd.Series(frame.index < 15))
    with pytest.raises(AgentsError, match="two coders"):
        ann.agreement()
    ben = frame.agents.audit("flag", coder="ben")
    assert ben.labels.isna().all()
    ben.record(pd.Series(frame.index < 13))
    assert (ann.labels.tolist().count(True), ben.labels.tolist().count(True)) == (15, 13)
    before = ann.agreement()
    assert before.disagreements.loc[13].to_dict() == {"text": "text 13", "ann": True, "ben": False}
    assert "text 14" in before._repr_html_()
    with pytest.warns(AgentsWarning, match="differ on 2 rows"):
        assert frame.agents.audit("flag").accuracy().estimate == 15 / 20
    ann.record({13: True, 14: False}, coder="settled")
    assert ann.accuracy().estimate == ben.accuracy().estimate == 14 / 20
    assert (len(ann.agreement().disagreements), ann.agreement().kappa) == (0, before.kappa)
    assert "Do the coders agree?" in ann.report("audit.html").read_text(encoding="utf-8")


def test_none_in_a_dict_removes_a_label_and_a_changed_one_is_reported():
    audit = texts(12).assign(flag=True).agents.audit("flag")
    audit.record(pd.Series([True] * 12))
    audit.record(pd.Series([None] * 12, dtype=object))
    audit.record({3: None, 4: float("nan")})
    assert audit.labels.index[audit.labels.isna()].tolist() == [3]
    with pytest.raises(AgentsError, match="no label of the coder ben"):
        audit.record({4: None}, coder="ben")
    with pytest.warns(AgentsWarning, match="11 labels .* changed.*coder="):
        audit.record(pd.Series([False] * 12))


@pytest.mark.parametrize("saved", [False, True])
def test_an_optional_choice_is_labelled_none_apart_from_a_failed_row(saved):
    def answer(turn):
        n = number(turn)
        return RuntimeError("down") if n == 0 else {"kind": None if n % 5 == 0 else "ab"[n % 2]}

    schema = {"kind": nbagents.Codebook(["a", "b"]) | None}
    with pytest.warns(AgentsWarning, match="1 of 50 rows failed"):
        out = texts(50).agents.map("{text}", output_schema=schema, model=ScriptedModel(answer))
    if saved:
        out.to_csv("out.csv")
        out = pd.read_csv("out.csv", index_col=0)
    audit = out.agents.audit("kind")
    audit.record({n: "None" if n % 5 == 0 else "ab"[n % 2] for n in range(50)})
    assert audit.shares().loc["none", ["estimate", "raw"]].tolist() == [0.2, 0.18]
    assert audit.accuracy().confusion.loc["none"].tolist() == [0, 0, 9, 1]


DAYS = pd.date_range("2026-01-01", periods=40)
INDEXES = {
    "dates": DAYS,
    "times": pd.date_range("2026-01-01", periods=40, freq="90min"),
    "date objects": pd.Index(DAYS.date),
    "months": pd.period_range("2020-01", periods=40, freq="M"),
    "zeros": pd.Index([f"{n:05}" for n in range(170, 210)], name="id"),
    "levels": pd.MultiIndex.from_product([["007", "08"], DAYS[:20]], names=["shop", "day"]),
    "unnamed levels": pd.MultiIndex.from_product([["a", "b"], range(20)]),
}


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_sample_comes_back_from_a_file(index, suffix, whole):
    audit = texts(40, index).assign(flag=True).agents.audit("flag", n=20)
    sheet = audit.sample.assign(label=[True, False] * 10)
    write, read = (
        (sheet.to_csv, pd.read_csv) if suffix == "csv" else (sheet.to_excel, pd.read_excel)
    )
    write(path := f"sample.{suffix}")
    audit.record(read(path) if whole else read(path, index_col=list(range(index.nlevels))).label)
    assert audit.labels.tolist() == [True, False] * 10


def test_a_respelled_index_is_read_unless_it_is_ambiguous():
    audit = texts(40, DAYS).assign(flag=True).agents.audit("flag")
    audit.record({"02/01/2026": True, "25/01/2026": False})
    assert audit.labels.dropna().to_dict() == {DAYS[1]: True, DAYS[24]: False}
    with pytest.raises(AgentsError, match="day or the month first"):
        audit.record({"02/01/2026": False})
    audit = texts(2, ["07", "007"]).assign(flag=True).agents.audit("flag")
    with pytest.raises(AgentsError, match="more than one row"):
        audit.record({7: True})


def test_the_sample_hides_earlier_answers_in_a_chain():
    model = ScriptedModel({"sure": True})
    out = flagged(texts(12)).agents.map("{why}", output_schema={"sure": bool}, model=model)
    out.to_csv("out.csv")
    for frame in (out, pd.read_csv("out.csv", index_col=0)):
        for column in ("flag", "sure"):
            assert list(frame.agents.audit(column).sample) == ["text"]


@pytest.mark.parametrize("form", ["series", "column"])
def test_a_sample_that_the_user_has_takes_the_place_of_a_draw(form):
    frame = texts(500).assign(flag=True)
    gold = pd.Series(frame.index % 4 > 0).sample(60, random_state=0)
    labels = gold if form == "series" else "gold"
    audit = frame.assign(gold=gold).agents.audit("flag", labels=labels)
    assert set(audit.sample.index) == set(gold.index)
    assert (audit.accuracy().labels, audit.accuracy().estimate) == (60, gold.mean())
    with pytest.raises(AgentsError, match="plain random sample"):
        frame.agents.audit("flag", labels=gold, sampling="balanced")


def test_the_report_of_a_rerun_subset_has_its_cost_and_the_ids_that_correct_takes(server):
    def run():
        model = nbagents.OpenAIModel("m", base_url=server.url, api_key="k", price=(9000, 9000))
        return texts(40).agents.map("{text}", output_schema={"flag": bool}, model=model)

    paid = run().agents.job.items().cost[20:].sum()
    out = run()
    audit = out[20:].reset_index(drop=True).agents.audit("flag")
    audit.record(audit.sample.text.eq("text 31") ^ bool(out.flag[0]))
    page = audit.report("audit.html").read_text(encoding="utf-8")
    assert paid > 1
    for part in (f"cost ${paid:,.2f}", "subset: 20 of the job", "row-32: labelled", "<dt>Recall"):
        assert part in page
    audit.record({"row-32": out.flag[0]})
    assert audit.accuracy().estimate == 1


NAMES = ["fees, charges", "card", "it's late", "a|b", "7"]


@settings(derandomize=True)
@given(st.lists(st.sampled_from(NAMES), unique=True))
def test_several_classes_are_read_however_they_are_written(names):
    classes, expected = Classes(NAMES, multiple=True), tuple(sorted(map(NAMES.index, names)))
    joined = "; ".join(names).upper() or "none"
    for label in (names, joined, str(names), json.dumps(names)):
        assert classes.read(label) == expected
    assert classes.read([*names, "other"]) is classes.read(f"{joined}; other") is None


def test_a_sample_saved_without_its_index_is_refused():
    audit = flagged(texts(12)).agents.audit("flag")
    audit.sample.assign(label=True).to_csv("sample.csv", index=False)
    with pytest.raises(AgentsError, match="another 'text'"):
        audit.record(pd.read_csv("sample.csv"))
    assert audit.labels.isna().all()


def test_labels_of_the_first_rows_are_taken_if_they_fit_the_answers_there():
    frame = texts(100).assign(flag=[n % 2 == 0 for n in range(100)])
    assert frame.agents.audit("flag", labels=frame.flag[:30]).accuracy().labels == 30
    with pytest.raises(nbagents.AgentsError, match="numbered from 0"):
        frame.agents.audit("flag", labels=frame.flag.sample(30, random_state=0, ignore_index=True))
