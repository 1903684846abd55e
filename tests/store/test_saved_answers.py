"""Answers that travel in a file, and calls that may send nothing."""

import hashlib
import json
import random
import zlib
from pathlib import Path

import pandas as pd
import pytest
from support.server import calls, reports

import nbagents
from nbagents import AgentsError, AgentsWarning

SCHEMA = {"team": ["billing", "shipping"]}
LONG = "The parcel that I ordered last month has still not arrived at my address, number %d."


def tickets(size=8, form="ticket %d"):
    return pd.DataFrame({"body": [form % number for number in range(size)]})


def triage(frame, **options):
    return frame.agents.map("Which team? {body}", output_schema=SCHEMA, **options)


def elsewhere(path="answers.jsonl", name="clone"):
    workspace = nbagents.Workspace(store=name, progress=False)
    workspace.load_answers(path)
    return workspace


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other)


def rewritten(text, change):
    """Return a file as someone who knows its format could forge it."""
    lines = [change(line[: line.rindex(',"check":')]) for line in text.splitlines()]
    return "".join(f'{line},"check":"{zlib.crc32(line.encode()):08x}"}}\n' for line in lines)


@pytest.mark.parametrize("form", ["ticket %d", LONG])
def test_another_store_gives_the_same_frame_and_the_same_file(server, form):
    out = triage(tickets(form=form))
    text = out.agents.job.save_answers("answers.jsonl").read_text()
    lines = text.splitlines()
    assert lines == sorted(lines)
    assert [json.loads(line)["time"][:2] for line in lines if '"task"' in line] == ["20"] * 8
    assert "standin" in text
    assert not any(word in text for word in ("ticket", "parcel", "Which team"))

    server.requests.clear()
    clone = nbagents.Workspace(store="clone", progress=False)
    assert clone.load_answers("answers.jsonl") == 8
    again = triage(tickets(form=form), workspace=clone, reuse="only")
    assert_same(again, out)
    assert again.agents.job.save_answers("again.jsonl").read_text() == text
    clone.prune()
    assert_same(triage(tickets(form=form), workspace=clone), out)
    assert not server.requests


def test_a_new_row_adds_one_answer_to_the_file(server):
    def tasks(size):
        text = triage(tickets(size)).agents.job.save_answers("answers.jsonl").read_text()
        return {line for line in text.splitlines() if line.startswith('{"task"')}

    before, after = tasks(8), tasks(9)
    assert before < after
    assert len(after) == 9


def test_a_short_value_cannot_be_guessed_from_the_file(server):
    numbers = pd.DataFrame({"body": [f"078-05-{1120 + n}" for n in range(20)]})
    text = triage(numbers).agents.job.save_answers("answers.jsonl").read_text()
    prompt = server.prompts[0].encode()
    assert hashlib.blake2b(prompt, digest_size=16).hexdigest()[:8] not in text
    clone = elsewhere()
    with pytest.raises(AgentsError, match=r"1 of 1 rows.*too few of the rows"):
        triage(numbers.head(1), workspace=clone, reuse="only")
    triage(numbers.head(10), workspace=clone, reuse="only")
    triage(numbers.tail(1), workspace=clone, reuse="only")
    assert len(server.requests) == 20


def test_only_reuse_counts_what_is_missing_and_makes_no_job(server):
    triage(tickets(5))
    with pytest.raises(AgentsError, match="3 of 8 rows have no stored answer") as caught:
        triage(tickets(), reuse="only")
    assert caught.value.missing == 3
    assert (len(server.requests), len(nbagents.jobs())) == (5, 1)
    with pytest.raises(AgentsError, match='True or False, or "only"'):
        triage(tickets(), reuse="Only")


def test_only_reuse_names_what_differs_from_the_loaded_call(server):
    triage(tickets()).agents.job.save_answers("answers.jsonl")
    with pytest.raises(AgentsError, match="differs from the loaded one in the model"):
        triage(tickets(), workspace=elsewhere(), reuse="only", model="other")


def test_a_clone_with_no_key_takes_the_default_model_that_answered(server, monkeypatch):
    monkeypatch.delenv("NBAGENTS_MODEL")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-this-test")
    monkeypatch.setattr("nbagents._models.openai.model.OPENAI_URL", server.url)
    monkeypatch.setattr("nbagents._models.choose.OPENAI_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    out = triage(tickets())
    out.agents.job.save_answers("answers.jsonl")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert_same(triage(tickets(), workspace=elsewhere(), reuse="only"), out)
    assert len(server.requests) == 8


@pytest.mark.parametrize("price", [(1, 1), None])
def test_a_cap_of_zero_reuses_and_spends_nothing(server, price):
    model = nbagents.OpenAIModel("unlisted", price=price)
    triage(tickets(5), model=model)
    assert triage(tickets(5), model=model, max_cost=0).team.notna().all()
    with pytest.warns(AgentsWarning, match="3 of 8 rows pending: max_cost"):
        triage(tickets(), model=model, max_cost=0)
    assert len(server.requests) == 5


def test_any_damage_refuses_the_whole_file(server):
    sound = triage(tickets(form=LONG)).agents.job.save_answers("answers.jsonl").read_bytes()
    draw, lines = random.Random(0), sound.splitlines(keepends=True)
    damaged = [sound[: draw.randrange(len(sound) - 1)] for _ in range(20)]
    for at in draw.sample(range(len(sound) - 1), 40):
        damaged.append(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
    damaged += [b"".join(lines[:-1]), b"".join([lines[0], *lines[2:]]), b"\xff\xfe" + sound]
    damaged += [b"".join([*lines[:4], b"<<<<<<< HEAD\n", *lines[4:]]), b"body\nno answers\n"]
    clone = nbagents.Workspace(store="clone")
    for content in damaged:
        Path("damaged.jsonl").write_bytes(content)
        with pytest.raises(AgentsError, match="nothing was loaded"):
            clone.load_answers("damaged.jsonl")
    assert not Path("clone").exists()
    Path("windows.jsonl").write_bytes(b"\xef\xbb\xbf" + sound.replace(b"\n", b"\r\n"))
    assert clone.load_answers("windows.jsonl") == 8


def test_a_loaded_answer_must_fit_the_schema(server):
    server.script = lambda seen: {"team": "billing" if "3" in seen.prompt else "shipping"}
    path = triage(tickets()).agents.job.save_answers("answers.jsonl")
    path.write_text(rewritten(path.read_text(), lambda line: line.replace("billing", "=cmd")))
    with pytest.warns(AgentsWarning, match="1 loaded answers do not fit"):
        out = triage(tickets(), workspace=elsewhere())
    assert (out.team[3], len(server.requests)) == ("billing", 9)


def test_saving_replaces_no_other_file(server):
    Path("tickets.csv").write_text("body\nmine\n")
    with pytest.raises(AgentsError, match="not a file of answers"):
        triage(tickets()).agents.job.save_answers("tickets.csv")
    assert Path("tickets.csv").read_text() == "body\nmine\n"


def test_an_answer_that_rests_on_a_file_holds_while_the_file_does(server):
    Path("notes.txt").write_text("first")
    server.script = lambda seen: (
        reports({"text": "read"}) if seen.tool_results else calls("read_file", path="notes.txt")
    )
    frame = pd.DataFrame({"path": ["notes.txt"]})
    frame.agents.map("Read {path}", role="explorer").agents.job.save_answers("answers.jsonl")
    options = {"role": "explorer", "workspace": elsewhere(), "reuse": "only"}
    assert frame.agents.map("Read {path}", **options).text.tolist() == ["read"]
    Path("notes.txt").write_text("second")
    with pytest.raises(AgentsError, match="1 of 1 rows"):
        frame.agents.map("Read {path}", **options)


def _match(frame, **options):
    embedder = nbagents.OpenAIModel("embed")
    right = tickets(30, "order %d")
    return frame.agents.match(right, "The same?", candidates=2, embedder=embedder, **options)


VERBS = {
    "filter": lambda frame, **options: frame.agents.filter("Late? {body}", **options),
    "reduce": lambda frame, **options: frame.agents.reduce("Sum up {body}", **options).text,
    "match": _match,
    "dedupe": lambda frame, **options: frame.agents.dedupe("The same?", **options),
    "evaluate": lambda frame, **options: (
        frame.assign(truth="billing")
        .agents.evaluate(["A {body}", "B {body}"], truth="truth", output_schema=SCHEMA, **options)
        .table.filter(like="accuracy")
    ),
}


@pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_travels_with_all_its_jobs(server, verb):
    summary = {"summary": "Late [row-1].", "citations": ["row-1"]}
    server.script = lambda seen: summary if verb == "reduce" else None
    first = VERBS[verb](tickets())
    nbagents.job(nbagents.jobs().id[0]).save_answers("answers.jsonl")
    asked = len(server.requests), len(server.embedded)
    again = VERBS[verb](tickets(), workspace=elsewhere(), reuse="only")
    assert again.equals(first) if isinstance(first, pd.DataFrame) else again == first
    with pytest.raises(AgentsError, match='reuse="only"'):
        VERBS[verb](tickets(9), workspace=elsewhere(), reuse="only")
    assert (len(server.requests), len(server.embedded)) == asked
