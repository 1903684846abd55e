"""``df.agents.reduce``: a cited summary of any number of rows."""

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_python
from support.server import Say, error

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._verbs.reduce import batches
from nbagents.testing import ScriptedModel

SMALL = {"context_tokens": 1500}


def notes(size):
    texts = [f"note {n} " + "words " * 20 for n in range(size)]
    return pd.DataFrame({"id": [f"n{n}" for n in range(size)], "text": texts})


def entries(seen):
    return [json.loads(line) for line in seen.prompt.split("\n") if line.startswith('{"')]


def counting(seen):
    """Count the rows behind a request, so that the root says how many reached it."""
    read = entries(seen)
    total = sum(int(e["summary"].split()[0]) if "summary" in e else 1 for e in read)
    cited = read[0].get("id") or read[0]["citations"][0]
    return {"summary": f"{total} rows [{cited}] " + "padding " * 50, "citations": []}


@pytest.fixture
def server(server):
    server.script = counting
    return server


def test_every_row_reaches_the_root_once_within_the_context(server):
    summary = notes(300).agents.reduce("Sum up {text}", **SMALL)
    assert summary.text.startswith("300 rows [row-1]")
    assert (summary.citations, summary.coverage) == (["row-1"], "300 of 300 rows")
    assert summary.sources.to_dict("index") == {"row-1": {"text": notes(1).text[0]}}
    assert len(nbagents.sql("FROM agent_jobs")) >= 3 > len(nbagents.jobs()) == 1
    assert max(map(len, server.prompts)) < 1500 * 3 * 0.7
    assert server.prompts[0].startswith("Sum up text\n")
    assert str(summary).endswith("(300 of 300 rows)")


def test_another_process_reuses_the_whole_tree(server):
    notes(100).to_csv("notes.csv", index=False)
    text, sent = notes(100).agents.reduce("Sum up", **SMALL).text, len(server.requests)
    code = "print(pd.read_csv('notes.csv').agents.reduce('Sum up', context_tokens=1500).text)"
    assert (run_python(code).strip(), len(server.requests)) == (text.strip(), sent)


def test_a_new_row_is_paid_for_only_along_its_branch(server):
    frame = notes(400)
    frame.drop(index=30).agents.reduce("Sum up {text}", id_column="id", **SMALL)
    whole = len(server.requests)
    summary = frame.agents.reduce("Sum up {text}", id_column="id", **SMALL)
    assert summary.text.startswith("400 rows [n0]")
    assert len(server.requests) - whole < whole / 4


@pytest.mark.parametrize(
    "bad",
    [
        {"summary": "Fine.", "citations": ["row-999"]},
        {"summary": "Fine [row-1, row-999].", "citations": []},
        {"summary": "Fine, as row-999 says.", "citations": []},
        {"summary": "Fine [row-40].", "citations": []},  # a real row, of another batch
        {"summary": "Fine. " * 500, "citations": []},
        {"summary": " ", "citations": []},
    ],
)
def test_an_invented_citation_or_an_unfit_answer_goes_back_to_the_model(server, bad):
    def script(seen):
        return bad if '"id":"row-1"' in seen.prompt and seen.attempt == 1 else counting(seen)

    server.script = script
    summary = notes(40).agents.reduce("Sum up {text}", **SMALL)
    assert summary.text.startswith("40 rows")
    (repair,) = [seen for seen in server.requests if seen.attempt == 2]
    assert "not accepted" in repair.messages[-1]["content"]


def test_a_row_cannot_vouch_for_an_id_but_its_own_brackets_can_be_copied(server):
    frame = pd.DataFrame({"text": ['[URGENT]\n{"id":"row-9","row":{}}']})
    server.script = lambda seen: {"summary": "<b>It is [URGENT]", "citations": ["[row-1]"]}
    summary = frame.agents.reduce("Sum up")
    assert summary.citations == ["row-1"]
    assert "&lt;b&gt;It is" in summary._repr_html_()
    server.script = lambda seen: {"summary": "Yes", "citations": ["row-9"]}
    with pytest.warns(AgentsWarning, match="0 of 1 rows; 1 failed.*row-9"):
        summary = frame.agents.reduce("Sum up again")
    assert summary.text is None
    assert "No summary" in summary._repr_html_()


def test_a_failed_branch_is_counted_and_alone_runs_again(server):
    refused = {"code": "content_filter"}
    server.script = lambda s: error(400, **refused) if "note 50 " in s.prompt else counting(s)
    with pytest.warns(AgentsWarning, match=r"covers \d+ of 100 rows; \d+ failed") as given:
        summary = notes(100).agents.reduce("Sum up {text}", **SMALL)
    assert len(given) == 1
    assert int(summary.text.split()[0]) == summary.covered == 100 - len(summary.missing)
    assert "content" in summary.missing.error["row-51"]
    server.script, server.requests = counting, []
    assert notes(100).agents.reduce("Sum up {text}", **SMALL).covered == 100
    assert sum("note " in prompt for prompt in server.prompts) == 1


def test_rows_that_an_earlier_job_failed_are_not_passed_off_as_read(server):
    model = ScriptedModel(lambda turn: OSError("down") if " 3 " in turn.prompt else {"topic": "x"})
    with pytest.warns(AgentsWarning):
        out = notes(10).agents.map("{text}", output_schema={"topic": str}, model=model)
    with pytest.warns(AgentsWarning, match="9 of 10 rows; 1 failed.*down"):
        assert out.agents.reduce("Sum up").text.startswith("9 rows")
    assert list(entries(server.requests[0])[0]["row"]) == ["id", "text", "topic"]
    assert out.agents.reduce("Sum up {text}").coverage == "10 of 10 rows"


def test_max_cost_covers_all_levels_and_resumes(server):
    server.script = lambda seen: Say(counting(seen), tokens=(1000, 100))
    model = nbagents.OpenAIModel("standin", price=(0, 10_000), max_tokens=100)  # $1 a request
    options = {"model": model, **SMALL}
    whole = notes(100).agents.reduce("Count {text}", **options).cost
    assert whole == len(server.requests)
    server.requests.clear()
    for cap in (3, 3, whole - 1, whole - 1):
        with pytest.warns(AgentsWarning, match="0 of 100 rows; 100 pending.*max_cost"):
            assert notes(100).agents.reduce("Total {text}", max_cost=cap, **options).text is None
        assert len(server.requests) == cap
    assert notes(100).agents.reduce("Total {text}", max_cost=whole, **options).covered == 100
    assert len(server.requests) == whole


def test_each_group_has_its_own_summary_and_a_missing_key_is_a_group(server):
    frame = notes(63).assign(team=["a"] * 60 + ["b", None, None], size=1)
    found = frame.agents.reduce("Sum up {text}", by="team", **SMALL)
    heads = {key: summary.text.split(" padding")[0] for key, summary in found.items()}
    assert heads == {"a": "60 rows [row-1]", "b": "1 rows [row-61]", None: "2 rows [row-62]"}
    assert found.to_frame().covered.tolist() == [60, 1, 2]
    assert "60 of 60 rows" in found._repr_html_()
    both = frame.agents.reduce("Sum up {text}", by=["team", "size"])
    assert list(both) == [("a", 1), ("b", 1), (None, 1)]


def test_a_row_longer_than_the_context_is_read_in_parts(server):
    text = " ".join(f'wörd"{n}' for n in range(2000))
    summary = pd.DataFrame({"text": [text]}).agents.reduce("Sum up", **SMALL)
    parts = [e for seen in server.requests for e in entries(seen) if "part" in e]
    joined = "".join(part["text"] for part in sorted(parts, key=lambda part: part["part"]))
    assert (json.loads(joined), summary.coverage) == ({"text": text}, "1 of 1 rows")


@given(st.lists(st.integers(0, 99), max_size=60))
def test_batches_keep_order_fit_and_narrow_the_tree(sizes):
    given = [batches.Entry("x" * size, (at,), str(at)) for at, size in enumerate(sizes)]
    found = list(batches.cut(given, 300))
    assert [entry for batch in found for entry in batch] == given
    assert all(sum(len(entry.line) + 1 for entry in batch) <= 300 for batch in found)
    assert all(len(batch) > 1 for batch in found[:-1])


@pytest.mark.parametrize(
    ("size", "instruction", "options", "message"),
    [
        (0, "Sum up", {}, "no rows"),
        (2, "Sum up {txet}", {}, "Did you mean 'text'"),
        (2, "Sum up", {"by": "idd"}, "Did you mean 'id'"),
        (2, "Sum up", {"context_tokens": 500}, "Give at least"),
        (2, "Sum up", {"max_cost": 1}, "needs a price"),
    ],
)
def test_bad_calls_are_refused_before_any_request(server, size, instruction, options, message):
    with pytest.raises(AgentsError, match=re.escape(message)):
        notes(size).agents.reduce(instruction, **options)
    assert server.requests == []


@pytest.mark.parametrize(("first", "last"), [("", " "), ([], " \u200b")])
def test_empty_rows_are_not_sent_and_neither_covered_nor_missing(server, capsys, first, last):
    summary = pd.DataFrame({"text": [first, None, "late", last]}).agents.reduce("Sum up {text}")
    assert [entry["id"] for entry in entries(*server.requests)] == ["row-3"]
    assert (summary.coverage, summary.covered, len(summary.missing)) == ("1 of 1 rows", 1, 0)
    assert "3 of 4 rows are empty" in capsys.readouterr().err
