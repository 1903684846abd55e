"""What the dashboard's parts show, for jobs that need no kernel."""

import datetime as dt
import re
from html.parser import HTMLParser

import ipywidgets
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows
from support.frontend import within, words

import nbagents
from nbagents._core.events import Event
from nbagents._core.state import AgentInfo
from nbagents._engine.dependencies import WROTE
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import transcript
from nbagents._ui.dashboard.review import Review
from nbagents._ui.dashboard.roster import Roster
from nbagents._ui.forms import form_answer, form_fields
from nbagents._ui.widgets import Widgets
from nbagents.testing import ScriptedModel

MARKUP = "\"'><blink onclick=x>"


def tags(html):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(html)
    return found


def test_a_job_displays_its_counts_charts_and_failures_by_cause():
    def script(turn):
        number = int(turn.prompt.removeprefix("ROW-"))
        if number < 3:
            return ValueError(f"row {number}") if number else KeyError("gone")
        return {"size": "abcdefgh"[min(number - 3, 7)], "ok": number % 2 == 0}

    schema = {"size": list("abcdefgh"), "ok": bool}
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(13).agents.map("{text}", output_schema=schema, model=ScriptedModel(script))
    shown = words(out.agents.job._repr_html_())
    assert "10 completed 0 reused 3 failed" in shown
    assert "size h 3 a 1 b 1 c 1 d 1 3 others: 3 e 1 f 1 g 1 ok true 5 false 5" in shown
    assert re.search(r"ValueError 2 row-\d: ValueError: row \d KeyError 1 row-1", shown)
    assert shown.endswith(f'retry failed, run nbagents.job("{out.agents.job.id[:8]}").show()')


def test_markup_in_any_part_of_a_job_shows_as_text():
    def script(turn):
        return ValueError(MARKUP) if "bad" in turn.prompt else {MARKUP: MARKUP}

    frame = pd.DataFrame({MARKUP + "c": [MARKUP, MARKUP + "bad"]})
    with pytest.warns(nbagents.AgentsWarning):
        out = frame.agents.map(
            MARKUP,
            output_schema={MARKUP: [MARKUP]},
            id_column=MARKUP + "c",
            model=ScriptedModel(script, name=MARKUP),
        )
    html = out.agents.job._repr_html_()
    assert not tags(html) & {"blink", "onclick"}
    assert MARKUP in words(html)


@pytest.mark.parametrize(
    ("kind", "data", "reads"),
    [
        ("interaction", {"action": "input", "targets": [MARKUP], "text": MARKUP}, "sent input to"),
        ("interaction", {"action": "resume", "targets": ["Elm"]}, "Ash resumed Elm"),
        ("interaction", {"action": "close", "targets": ["Elm"]}, "Ash closed Elm"),
        ("handoff", {"source": "Triage", "target": MARKUP}, "handed off from Triage to"),
        ("tool_call", {"name": MARKUP, "arguments": MARKUP}, "Ash called"),
        ("tool_result", {"name": "f", "output": MARKUP, "failed": True}, "got an error from f"),
        ("retry", {"error": MARKUP}, "Ash retried"),
        ("usage", {"input_tokens": 1, "output_tokens": 2, "cost": None}, "cost unknown"),
        ("replayed", {}, "Ash took a stored reply"),
        ("edited", {"files": {WROTE + MARKUP: "0"}}, f"up has changed 1 file +0.0 s {MARKUP}"),
        ("batch", {"batch": "t", "tried": {"error": MARKUP}}, "back from a batch with an error"),
        ("batch", {"batch": "t", "tried": {"cut": 1024}}, "a batch cut off at 1,024 tokens"),
        ("raw", {"payload": MARKUP}, "Ash sent a raw event"),
    ],
)
def test_events_are_titled_by_their_agent(kind, data, reads):
    agent = AgentInfo("id", "Ash", "reviewer", None, 0, True)
    html = transcript.entries(agent, [Event(0, kind, 0, "id", data)], 0)
    assert reads in words(html)
    assert not tags(html) & {"blink", "onclick"}


def test_names_fall_back():
    names = [markup.agent_name(name, role) for name in ("Ash", None) for role in ("reviewer", "")]
    assert names == ["Ash [reviewer]", "Ash", "[reviewer]", "Agent"]


@given(st.text("<>&\"'/ab \n\x1b\u202e"), st.sampled_from([1, 100, 50_000]))
def test_any_text_is_escaped_and_long_text_is_folded(text, times):
    html = markup.folded(text * times)
    assert tags(html) <= {"pre", "class", "details", "summary"}
    assert not set(html) & {"\x1b", "\u202e"}
    assert len(words(html.partition("<details>")[0])) <= 500
    assert len(words(html)) < 21_000


def test_a_search_among_many_puts_the_exact_match_first_and_keeps_the_chosen_agent():
    job = rows(400).agents.map("{text}", model=ScriptedModel("ok")).agents.job
    roster, first = Roster(job._state), job._state.agents[0]
    for query in ("row-1", " ASH", "Ash [default]", first.id, first.id[:8] + "…"):
        assert roster.find(query)[0] is first
    assert roster.find("failed") == roster.find("live") == []
    assert len(roster.find("")) == len(roster.find("compl")) == 50
    assert first not in roster.find("")
    assert first in roster.find("", first)


class Part(pydantic.BaseModel):
    name: str
    inside: "Part | None" = None


class Order(pydantic.BaseModel):
    part: Part
    sizes: list[pydantic.PositiveInt]
    extras: dict[str, float]
    due: dt.date
    price: str = pydantic.Field(pattern=r"^[\d.]+$")


def test_records_of_every_shape_are_edited_as_fields():
    answer = {"part": {"name": "a\x1b"}, "sizes": [*range(1, 26)], "extras": {"tip": 1.5}}
    model = ScriptedModel(lambda _: answer | {"due": "2030-01-31", "price": "2.50"})
    job = rows(2).agents.map("{text}", output_schema=Order, model=model).agents.job
    review = Review(Widgets(lambda action: action()), Controls(job._job), lambda *_: None)
    review.follow_corrections()

    def find(name, nth=-1):
        found = within(review.widget, ipywidgets.Button | ipywidgets.Text)
        return [one for one in found if one.description == name][nth]

    def saved():
        find("Save correction").click()
        return words(review.widget.children[-1].value)

    within(review.widget, ipywidgets.ToggleButtons)[-1].index = 0
    assert "Nothing to save" in saved()
    find("Add to inside").click()
    find("Add to extras").click()
    assert not review.unsaved
    find("name", 1).value, find("name").value, find("value").value = "b", "tax", "2"
    find("", 1).value, find("due").value, find("price").value = "0", "soon", "dear"
    assert review.unsaved
    refusal = saved()
    assert "sizes, entry 1: enter more than 0." in refusal
    assert "due: enter a date such as 2030-01-31, not “soon”." in refusal
    assert "price: “dear” is not written as this field needs." in refusal
    find("Remove", 1).click()
    find("due").value, find("price").value = "2030-01-31", "3.10"
    assert "Corrected row-1: part, sizes, extras, price to 3.10." in saved()
    assert not review.unsaved
    assert job._job.corrections()[0] == {
        "part": {"name": "a\x1b", "inside": {"name": "b"}},
        "sizes": [*range(2, 26)],
        "extras": {"tip": 1.5, "tax": 2},
        "price": "3.10",
    }
    find("Show more (5 left)").click()
    assert find("").value == "25"

    find("price").value = "4"
    job.correct("row-1", due="2031-01-01")
    review.follow_corrections()
    assert (find("due").value, find("price").value) == ("2031-01-01", "4")
    find("Take back").click()
    assert (find("price").value, find("", 1).value, review.unsaved) == ("2.50", "1", False)


def test_a_form_reads_each_field_as_its_type():
    typed = {
        "code": ({"type": "string"}, "007"),
        "count": ({"type": "integer"}, " 7 "),
        "sure": ({"type": "boolean"}, "No"),
        "size": ({"enum": [1, 2]}, "2"),
        "tags": ({"type": "array"}, '["a"]'),
        "left out": ({"type": "string"}, ""),
    }
    fields = form_fields({"type": "object", "properties": {n: t for n, (t, _) in typed.items()}})
    assert form_answer({field: field.read(typed[field.name][1]) for field in fields}) == {
        "code": "007",
        "count": 7,
        "sure": False,
        "size": 2,
        "tags": ["a"],
    }
