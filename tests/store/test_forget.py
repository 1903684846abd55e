"""``forget`` erases some rows from the whole store, and no other row pays for it."""

import json
import threading
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from support import until
from support.server import calls, gated, reports

import nbagents
from nbagents import AgentsError
from nbagents.testing import ScriptedModel

NAMES = ["Zebediah Quill", "Ann Lee", "Bob Stone", "Cara Diaz", "Dev Patel", "Eli Novak"]
PEOPLE = pd.DataFrame(
    {
        "email": [f"{name.split()[0].lower()}@example.org" for name in NAMES],
        "name": NAMES,
        "city": ["Oslo", "Oslo", "Lima", "Lima", "Pune", "Pune"],
        "body": [
            f'My "card" was blocked,\nsays {name}, ref. {7700431 + n}'
            for n, name in enumerate(NAMES)
        ],
    }
)
HE, OTHERS = PEOPLE.head(1), PEOPLE.tail(-1)
HIS = ("zebediah", "quill", "7700431")


def echo(seen):
    return {"team": "billing", "note": f"Wrote: {seen.prompt}"}


def triage(frame, **options):
    schema = {"team": ["billing", "shipping"], "note": str}
    return frame.agents.map("Which team? {body}", output_schema=schema, **options)


def traces(words=HIS):
    """Search the bytes of each file, and the tables of a job's, since DuckDB compresses text."""
    found = []
    for path in filter(Path.is_file, Path(".nbagents").rglob("*")):
        text = path.read_bytes().decode("latin-1")
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as db:
                text += str([db.execute(f"FROM {t}").fetchall() for t in ("job", "items", "log")])
        found += [(path.name, word) for word in words if word in text.lower()]
    return found


@pytest.mark.parametrize(("given", "pruned"), [("result", False), ("parquet", True)])
def test_a_row_leaves_every_job_and_the_others_keep_their_answers(server, pruned, given, capsys):
    server.script = echo
    out = triage(PEOPLE, id_column="email", output_csv_path="out.csv")
    triage(PEOPLE.set_index("name", drop=False).iloc[::-1])
    triage(PEOPLE[["body"]].rename(columns={"body": "text"}).assign(body=PEOPLE.body))
    out.agents.map("Shorten {note}", output_schema={"team": ["billing"], "note": str}, prefix="s_")
    job = out.agents.job
    job.send("zebediah@example.org", "Who is Zebediah?")
    job.correct("zebediah@example.org", note="Call Mr Quill")
    job.correct("ann@example.org", team="shipping")
    out.agents.audit("team").record(pd.Series("billing", out.index))
    job.export("handout.csv")
    cost, requests = job.usage, len(server.requests)
    if pruned:
        nbagents.prune()
    assert traces()

    HE.to_parquet("he.parquet")
    report = nbagents.forget(out.head(1) if given == "result" else "he.parquet")
    assert not traces()
    assert (report.erased["corrections"], report.erased["labels"]) == (1, 1)
    assert "saved notebooks" in capsys.readouterr().err
    assert f"the exports of job {job.id[:8]}" in report.unreached
    if not pruned:
        assert any(place.endswith("out.csv") for place in report.unreached)
        assert job.usage == cost
        assert job.to_frame().result_status.tolist() == ["skipped"] + ["completed"] * 5
        assert job.to_frame().iloc[0, :6].isna().all()
        Path(".nbagents/ledger.sqlite").unlink()
    again = triage(OTHERS, id_column="email")
    assert again.team.tolist() == ["shipping"] + ["billing"] * 4
    assert again.note.tolist() == out.note.tolist()[1:]
    assert len(again.agents.audit("team").labels) == 5
    assert len(server.requests) == requests
    assert pd.isna(triage(PEOPLE, id_column="email").get("result_corrected")[0])
    assert len(server.requests) == requests + 1


def test_one_column_names_the_rows_and_an_older_version_is_found(server):
    server.script = echo
    triage(PEOPLE.assign(status="open", body=PEOPLE.body + " (draft)"), id_column="email")
    triage(PEOPLE.assign(status="closed"))
    assert nbagents.forget(HE.assign(status="closed")).erased["rows"] == 2
    assert not traces()
    assert nbagents.forget(PEOPLE.loc[[1], ["email"]]).erased["answers"] == 2
    assert not traces(["ann lee", "ann@"])
    assert traces(["bob stone"])


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("temperature", [None, 1])
def test_another_person_with_the_same_words_keeps_row_and_answer(server, pruned, temperature):
    twins = PEOPLE.assign(body=["Thank you very much"] * 2 + PEOPLE.body.tolist()[2:])
    model = nbagents.OpenAIModel("standin", **{"temperature": temperature} if temperature else {})
    triage(twins, model=model)
    triage(twins.iloc[1:3], model=model)
    cities = pd.DataFrame({"city": ["Oslo", "Lima"]})
    cities.agents.map("Where is {city}?")
    requests = len(server.requests)
    if pruned:
        nbagents.prune()
    report = nbagents.forget(twins.head(1))
    assert not traces(HIS[:2])
    assert pruned or (report.erased["rows"], "'body'" in repr(report)) == (1, True)
    triage(twins.tail(-1), model=model)
    cities.agents.map("Where is {city}?")
    assert len(server.requests) == requests


@pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
def test_text_that_verbs_tools_and_examples_have_copied_goes_too(server):
    def colleagues(name: str) -> str:
        """List them."""
        return json.dumps(PEOPLE.name.tolist())

    def script(seen):
        if "colleagues" in seen.tools:
            return reports({"a": 1}) if seen.tool_results else calls("colleagues", name="all")
        if '"citations"' in seen.prompt:
            return {"summary": "Mr Z. Q. had his card blocked [row-1].", "citations": ["row-1"]}
        return None

    server.script, embedder = script, nbagents.OpenAIModel("embed")
    PEOPLE.agents.reduce("Sum up {name}: {body}")
    OTHERS.agents.match(PEOPLE, "The same?", on=["name", "email"], embedder=embedder)
    OTHERS.agents.map("Look up {email}", tools=[colleagues])
    triage(OTHERS, examples=HE.assign(team="billing", note="none"))
    triage(PEOPLE, rows_per_request=3)
    requests, embedded = len(server.requests), len(server.embedded)

    assert nbagents.forget(HE).erased["vectors"] == 1
    assert not traces([*HIS, "mr z. q."])
    assert traces(["ann lee"])
    OTHERS.agents.map("Look up {email}", tools=[colleagues])
    triage(OTHERS, rows_per_request=3)
    assert len(server.requests) == requests
    OTHERS.agents.match(OTHERS, "The same?", on=["name", "email"], embedder=embedder)
    assert len(server.embedded) == embedded


def test_an_open_batch_is_reported_and_does_not_bring_the_row_back(server):
    server.script, server.batches.hold = echo, True
    model = nbagents.OpenAIModel("standin", batch=True)
    schema = {"team": ["billing"], "note": str}
    job = PEOPLE.agents.submit("Which team? {body}", output_schema=schema, model=model)
    until(lambda: job._state.batches.open and job._state.batches.open[0].id)
    job._job.stop(nbagents._jobs.live_job.INTERRUPTED)
    job._job.ended.result()
    assert "the open batch" in repr(nbagents.forget(HE))
    server.batches.hold = False
    assert job.result().result_status.tolist() == ["skipped"] + ["completed"] * 5
    assert not traces()
    assert len(server.batches.submitted) == 6


def test_nothing_is_erased_while_a_job_runs_or_without_rows(server):
    server.script = gated(gate := threading.Event())
    job = PEOPLE.agents.submit("Sum up {body}")
    with pytest.raises(AgentsError, match="is running"):
        nbagents.forget(HE)
    gate.set()
    job.result()
    for rows, cause in (PEOPLE.head(0), "no rows"), (PEOPLE.iloc[0], "double brackets"):
        with pytest.raises(AgentsError, match=cause):
            nbagents.forget(rows)
    assert "Nothing in the store" in repr(nbagents.forget(pd.DataFrame({"name": ["Nobody"]})))
    assert job.to_frame().name.tolist() == NAMES


def quoting(frame, instruction="{body}", field="said", **options):
    model = ScriptedModel(lambda turn: {field: turn.prompt}, name=field)
    out = nbagents.table(frame).map(instruction, output_schema={field: str}, model=model, **options)
    return out, len(model.turns)


def test_the_answers_of_pruned_rows_are_never_edited():
    bodies = [
        f"Order ZX{n}000 came broken and I would like to get my money back soon." for n in range(5)
    ]
    frame = pd.DataFrame({"body": ["Account closure request", *bodies]})
    model = ScriptedModel({"topic": "Account closure request"})
    schema = {"topic": ["Account closure request", "other"]}
    frame.agents.map("Topic? {body}", output_schema=schema, model=model)
    quoting(frame)
    nbagents.prune()
    nbagents.forget(frame.head(2))
    assert not traces(["zx0000"])
    out, asked = quoting(frame.tail(-2))
    assert (out.said.tolist(), asked) == (bodies[1:], 0)
    out = frame.tail(-2).agents.map("Topic? {body}", output_schema=schema, model=model)
    assert (set(out.topic), len(model.turns)) == ({"Account closure request"}, 6)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("instruction", ["{body}", "From {name}"])
def test_older_text_and_calls_on_the_answer_alone_are_found(pruned, instruction):
    earlier = PEOPLE.assign(body=["My IBAN is GB29NWBK6016", *PEOPLE.body[1:]])
    quoting(earlier, id_column="email")
    out, _ = quoting(PEOPLE, instruction, id_column="email")
    quoting(out[["said"]], "In French: {said}", "french")
    if pruned:
        nbagents.prune()
    nbagents.forget(HE)
    assert not traces([*HIS, "gb29nwbk"])
    assert quoting(out[["said"]].tail(-1), "In French: {said}", "french")[1] == 0


def test_loaded_answers_go_before_any_call_has_used_them():
    elsewhere = nbagents.Workspace(store=None, progress=False)
    out, _ = quoting(PEOPLE, "Dear {name}", workspace=elsewhere)
    nbagents.load_answers(out.agents.job.save_answers("answers.jsonl"))
    assert nbagents.forget(HE).erased["answers"] == 1
    assert not traces()
    assert quoting(OTHERS, "Dear {name}")[1] == 0


def test_rows_that_only_look_related_are_not_paid_for_again():
    people = PEOPLE.assign(id=range(6), body=["Where is my parcel?"] * 2 + NAMES[2:])
    products = pd.DataFrame({"id": range(6)})
    summary = {"summary": "Most of these customers have had a problem.", "citations": []}
    options = {"by": "city", "id_column": "id", "model": (model := ScriptedModel(summary))}
    quoting(products, "Product {id}", id_column="id")[0].agents.job.correct("0", said="by hand")
    for night in people.drop(1), people:
        quoting(night, id_column="id", into="out.parquet")
    people.tail(-2).agents.reduce("Sum up {name}", **options)
    nbagents.forget(people.loc[[0, 2]])
    out, asked = quoting(products, "Product {id}", id_column="id")
    assert (out.said[0], asked) == ("by hand", 0)
    assert quoting(people.drop([0, 2]), id_column="id", into="out.parquet")[1] == 0
    summaries = people.tail(-3).agents.reduce("Sum up {name}", **options)
    assert (summaries["Pune"].text, len(model.turns)) == (summary["summary"], 3)
