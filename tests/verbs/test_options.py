"""Every verb takes each option of ``map`` that has a meaning for it, and explains the others."""

import asyncio
import inspect
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from support.documents import picture, saved
from support.judges import in_order
from support.server import calls, reports

import nbagents
from nbagents import AgentsError, AgentsWarning

SAME = "Is it the same?"
LEFT = pd.DataFrame({"name": ["red lamp 100", "blue desk 200"]})
RIGHT = pd.DataFrame({"name": ["lamp 100", "desk 200"], "sku": [1, 2]}, ["a", "b"])
TWICE = pd.DataFrame({"name": ["lamp 100", "Lamp no. 100", "desk 200"]})
NOTES = pd.DataFrame({"text": [f"note {n}" for n in range(8)], "known": True})

# Each verb, with the arguments that it needs.
VERBS = {
    "map": (NOTES.agents.map, ["{text}"], {}),
    "submit": (NOTES.agents.submit, ["{text}"], {}),
    "pilot": (NOTES.agents.pilot, ["{text}"], {}),
    "filter": (NOTES.agents.filter, ["{text}"], {}),
    "reduce": (NOTES.agents.reduce, ["{text}"], {}),
    "rank": (NOTES.agents.rank, ["{text}"], {}),
    "discover": (NOTES.agents.discover, ["{text}"], {}),
    "evaluate": (
        NOTES.agents.evaluate,
        ["{text}"],
        {"truth": "known", "output_schema": {"ok": bool}},
    ),
    "match": (LEFT.agents.match, [RIGHT, SAME], {}),
    "dedupe": (TWICE.agents.dedupe, [SAME], {}),
    "series.map": (NOTES.text.agents.map, ["Read it."], {}),
    "series.submit": (NOTES.text.agents.submit, ["Read it."], {}),
    "series.filter": (NOTES.text.agents.filter, ["Read it."], {}),
    "series.reduce": (NOTES.text.agents.reduce, ["Read it."], {}),
    "series.rank": (NOTES.text.agents.rank, ["Read it."], {}),
    "spawn_agents_on_csv": (nbagents.spawn_agents_on_csv, ["notes.csv", "{text}"], {}),
    "chat": (nbagents.chat, [], {}),
}
every_verb = pytest.mark.parametrize("verb", VERBS)
OF_SEVERAL_JOBS = ["filter", "reduce", "rank", "discover", "evaluate", "match", "dedupe"]


def run(verb, /, **options):
    function, arguments, needed = VERBS[verb]
    return function(*arguments, **needed | options)


def parameters(verb):
    return inspect.signature(VERBS[verb][0]).parameters


def answer(seen, *, dissent=False):
    """Answer any verb. With ``dissent``, a choice is the wrong one."""
    asked = json.dumps(seen.body)
    if "Candidates" in seen.prompt:
        code = re.search(r"Record:\n.*(\d{3})", seen.prompt)[1]
        picks = [] if dissent else re.findall(rf"^(\d+)\. .*{code}", seen.prompt, re.M)
        return {"pick": picks if "numbers" in seen.prompt else [*picks, "none"][0]}
    if seen.prompt.startswith("Rank the rows"):
        return in_order(seen)
    if '"summary"' in seen.prompt:
        return {"summary": "Notes [row-1].", "citations": ["row-1"]}
    if "The topics, one a line" in seen.prompt:
        return {"classes": [{"name": n, "description": n} for n in ("memo", "letter")]}
    if "one to four words" in seen.prompt:
        return {"topic": "memo"}
    if "letter" in asked:
        return {"class": "letter" if dissent else "memo"}
    return {"keep" if '"keep"' in seen.prompt else "ok": not dissent}


@pytest.fixture(autouse=True)
def _answers(server):
    server.script = answer


@pytest.fixture
def _first_sample_dissents(server):
    server.script = lambda seen: answer(seen, dissent=seen.attempt == 1)


@every_verb
def test_help_describes_each_argument_of_the_signature(verb):
    section = inspect.getdoc(VERBS[verb][0]).partition("Parameters\n----------\n")[2]
    entries = re.findall(r"^(\w.*)\n    \S", section.partition("\n\n")[0], re.M)
    described = [name for entry in entries for name in entry.split(", ")]
    assert len(described) == len(set(described))
    assert set(described) | {"instruction"} == set(parameters(verb)) | {"instruction"}


@every_verb
def test_an_option_of_map_that_a_verb_lacks_is_refused_with_a_reason(verb, server):
    for name in parameters("map").keys() - parameters(verb).keys() - {"instruction"}:
        with pytest.raises(AgentsError, match=rf"takes no {name}=: \w+"):
            run(verb, **{name: parameters("map")[name].default})
    assert not server.requests


@every_verb
def test_a_misspelt_option_gets_the_nearest_name(verb):
    with pytest.raises(AgentsError, match=r"'max_cots'.*max_cost") as raised:
        run(verb, max_cots=1)
    assert isinstance(raised.value, TypeError)


@pytest.mark.parametrize("name", ["lead", "input_csv_path", "escape_formulas"])
def test_what_only_other_verbs_set_is_no_option_of_map(name):
    with pytest.raises(AgentsError, match=name):
        run("map", **{name: True})


def test_a_new_line_in_call_reaches_every_verb_and_the_command_line(folder):
    copy = folder / "nbagents"
    shutil.copytree(Path(nbagents.__file__).parent, copy)
    source, last = copy / "_jobs" / "call.py", "    lead: bool"
    new = '    patience: int = option(7, "How long to ponder.")\n'
    source.write_text(source.read_text("utf-8").replace(last, new + last), "utf-8")

    def printed(*words):
        words = [sys.executable, *words]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout

    verbs = "a.map, a.filter, a.reduce, a.match, a.evaluate, pd.Series.agents.map, nbagents.chat"
    shown = printed(
        "-c", f"import nbagents, pandas as pd; a = pd.DataFrame.agents\nfor v in {verbs}: help(v)"
    )
    assert shown.count("patience: 'int' = 7") == shown.count("How long to ponder.") == 7
    assert re.search("--patience N +how long to ponder", printed("-m", "nbagents", "run", "-h"))


@pytest.mark.filterwarnings("ignore:There are too few fresh rows")
@pytest.mark.parametrize("verb", OF_SEVERAL_JOBS)
def test_system_and_tools_reach_every_request(verb, server):
    used = []

    def look_up() -> str:
        """Look it up."""
        used.append(1)
        return "found"

    server.script = lambda seen: reports(answer(seen)) if seen.tool_results else calls("look_up")
    run(verb, system="Be brief.", tools=[look_up])
    assert 0 < len(used) == len(server.requests) / 2
    assert all("Be brief." in json.dumps(seen.body) for seen in server.requests)


@pytest.mark.usefixtures("_first_sample_dissents")
def test_filter_keeps_what_the_majority_keeps():
    kept = run("filter", samples=3)
    pd.testing.assert_frame_equal(kept, NOTES)
    sure = kept.agents.job.to_frame().filter(like="confidence").squeeze()
    assert sure.tolist() == pytest.approx([2 / 3] * 8, abs=0.01)


@pytest.mark.usefixtures("_first_sample_dissents")
def test_evaluate_scores_the_majority_and_map_reuses_the_votes(server):
    gold = NOTES.assign(known=[False] + [True] * 7)
    task = {"output_schema": {"ok": bool}, "samples": 3, "model": "other"}
    evaluation = gold.agents.evaluate("{text}", truth="known", **task)
    assert evaluation.table.accuracy.tolist() == [7 / 8]
    errors = evaluation.errors(evaluation.table.index[0])
    assert errors.confidence.tolist() == pytest.approx([2 / 3], abs=0.01)
    gold.agents.map("{text}", **task)
    assert [seen.body["model"] for seen in server.requests] == ["other"] * 24


@pytest.mark.usefixtures("_first_sample_dissents")
def test_reduce_votes_on_its_fields_and_writes_its_text_once(server):
    summary = run("reduce", output_schema={"ok": bool}, samples=3)
    assert summary.result == {"ok": True, "ok_confidence": pytest.approx(2 / 3, abs=0.01)}
    assert len(server.requests) == 1 + 3


@pytest.mark.usefixtures("_first_sample_dissents")
def test_the_summaries_of_groups_have_a_column_of_confidences():
    summaries = run("reduce", by="known", output_schema={"ok": bool}, samples=3)
    assert summaries.to_frame().ok_confidence.tolist() == pytest.approx([2 / 3], abs=0.01)


def test_reduce_reads_empty_rows_only_if_asked(server):
    frame = pd.DataFrame({"text": ["note", None]})
    frame.agents.reduce("{text}")
    assert "row-2" not in server.prompts[-1]
    frame.agents.reduce("{text}", on_missing="ask")
    assert "row-2" in server.prompts[-1]
    with pytest.warns(AgentsWarning, match="1 of 2 rows are empty"):
        frame.agents.reduce("{text}", on_missing="warn")


@pytest.mark.usefixtures("_first_sample_dissents")
def test_discover_votes_only_when_it_codes_rows(server):
    with pytest.warns(AgentsWarning, match="'letter'"):
        book = run("discover", samples=3)
    assert (len(book.examples["memo"]), book.examples["letter"]) == (3, [])
    assert sorted(Counter(server.prompts).values()) == [1] * (8 + 1) + [3] * 8


@pytest.mark.usefixtures("_first_sample_dissents")
def test_match_takes_the_majority_and_a_rerun_replaces_its_confidence():
    out = run("match", on="name", samples=3)
    assert out.match_index.tolist() == ["a", "b"]
    assert out.match_confidence.tolist() == pytest.approx([2 / 3] * 2, abs=0.01)
    pd.testing.assert_frame_equal(out.agents.match(RIGHT, SAME, on="name", samples=3), out)


def test_match_shows_a_rows_attachment_and_does_not_search_by_its_path(server):
    for size, name in enumerate(["one.png", "two.png"], 1):
        Path(name).write_bytes(saved(picture(name, (100 * size, 100))))
    out = LEFT.assign(photo=["one.png", "two.png"]).agents.match(RIGHT, SAME, attachments="photo")
    assert out.match_index.tolist() == ["a", "b"]
    assert len({part.data for seen in server.requests for part in seen.parts}) == 2
    assert not any(".png" in prompt for prompt in server.prompts)


@pytest.mark.parametrize(
    ("verb", "new", "links"),
    [
        ("match", ["name", "sku", "match_index"], 2),
        ("dedupe", ["duplicate_group", "is_duplicate"], 1),
    ],
)
def test_links_take_a_prefix_and_are_exported_and_audited(verb, new, links):
    out = run(verb, prefix="v2_", output_csv_path="linked.csv")
    assert list(out) == ["name", *(f"v2_{n}" for n in [*new, "result_status", "result_error"])]
    exported = pd.read_csv("linked.csv")
    assert list(exported) == list(out)
    assert exported[f"v2_{new[-1]}"].tolist() == out[f"v2_{new[-1]}"].tolist()
    assert len(out.agents.audit(f"v2_{new[-1]}").sample) == links


@pytest.mark.parametrize(
    ("verb", "options", "cause"),
    [
        ("match", {"many": True, "samples": 3}, "many=True"),
        ("match", {"prefix": 3}, "prefix"),
        ("match", {"attachments": "photo"}, "photo"),
        ("dedupe", {"output_csv_path": "."}, "folder"),
        ("discover", {"multiple": True, "samples": 3}, "multiple=True"),
        ("discover", {"samples": 0}, "samples"),
        ("reduce", {"samples": 3}, "output_schema"),
        ("evaluate", {"model": "a", "models": ["b"]}, "not both"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_request(verb, options, cause, server):
    with pytest.raises(AgentsError, match=cause):
        run(verb, **options)
    assert not server.requests


def test_a_chat_has_its_name_and_its_standing_text(server):
    server.script = lambda seen: "Hello"
    assert nbagents.chat(name="planning", system="Be brief.").fork().send("Hi") == "Hello"
    assert "Be brief." in json.dumps(server.requests[-1].body)
    assert nbagents.jobs().name.tolist() == ["planning"]


def test_a_chats_time_limit_ends_a_reply_that_never_comes(server):
    server.script = lambda seen: asyncio.Event().wait()
    with pytest.raises(AgentsError, match="time"):
        nbagents.chat(max_runtime_seconds=0.2).send("Hi")


@pytest.mark.filterwarnings("ignore:There are too few fresh rows", "ignore:.*'letter'")
@pytest.mark.parametrize("verb", OF_SEVERAL_JOBS)
def test_max_age_decides_whether_a_verb_asks_again(verb, server):
    run(verb)
    first = len(server.requests)
    out = run(verb, max_age="1 day")
    assert len(server.requests) == first
    assert verb not in ("match", "dedupe", "rank") or out.result_time.notna().any()
    run(verb, max_age="0 s")
    assert len(server.requests) == 2 * first
