import json
import re

import pandas as pd
import pytest
from support.server import Say, error

import nbagents
from nbagents import AgentsError, AgentsWarning, Codebook, JobError

ASK = "What is it about? {text}"
KINDS = ["parcel", "refund", "login"]


def messages(size=48):
    return pd.DataFrame({"text": [f"My {KINDS[n % 3]} problem, no. {n}" for n in range(size)]})


def step(seen):
    if "The topics, one a line" in seen.prompt:
        return "classes"
    return "topics" if "one to four words" in seen.prompt else "coding"


def coder(proposed=KINDS):
    """A model that knows three kinds of message, and proposes these classes."""

    def script(seen):
        if step(seen) == "classes":
            return {"classes": [{"name": n, "description": f"About {n}"} for n in proposed]}
        found = [kind for kind in KINDS if kind in seen.prompt]
        several = "list" in seen.prompt
        if step(seen) == "topics":
            return {"topic": found if several else found[0]}
        offered = [kind for kind in found if f'"{kind}"' in json.dumps(seen.body)]
        return {"class": offered if several else [*offered, "none of these"][0]}

    return script


def texts(server, name):
    return {s.prompt.split("? ")[-1] for s in server.requests if step(s) == name}


def test_classes_come_with_rows_that_were_coded_to_them(server):
    server.script, frame = coder(), messages()
    book = frame.agents.discover(ASK)
    assert book.classes == {kind: f"About {kind}" for kind in KINDS}
    assert book.uncovered == 0
    for kind, rows in book.examples.items():
        assert len(rows) == 3
        assert set(rows) <= set(frame.text[frame.text.str.contains(kind)])


def test_the_uncovered_share_is_that_of_rows_that_shaped_nothing(server):
    server.script = coder(["parcel", "refund"])
    book = messages().agents.discover(ASK, classes=2)
    fresh = texts(server, "coding") - texts(server, "topics")
    assert len(fresh) == 12
    assert 0 < book.uncovered == sum("login" in text for text in fresh) / 12


def test_a_seed_gives_one_book_after_a_shuffle_and_a_rerun_asks_nothing(server):
    server.script, frame = coder(), messages(90)
    frame = pd.concat([frame, frame[:20], pd.DataFrame({"text": [None, " "]})])
    first = frame.agents.discover(ASK, n=40)
    assert len(texts(server, "coding")) == 40
    assert len(server.requests) == 30 + 1 + 40
    server.requests.clear()
    again = frame.sample(frac=1, random_state=1).agents.discover(ASK, n=40)
    assert (again, again.examples, server.requests) == (first, first.examples, [])
    assert frame.agents.discover(ASK, n=40, seed=1).examples != first.examples


def test_a_starting_book_is_kept_and_added_to(server):
    server.script = coder(["Parcel", "Other", "refund"])
    start = Codebook({"parcel": "Mine"}, multiple=True)
    book = messages().agents.discover(ASK, classes=start)
    assert (book.classes, book.multiple) == ({"parcel": "Mine", "refund": "About refund"}, True)
    assert book.uncovered > 0


def test_a_proposed_class_that_no_row_has_is_named(server):
    server.script = coder([*KINDS, "weather"])
    with pytest.warns(AgentsWarning, match="No row was coded to 'weather'"):
        assert messages().agents.discover(ASK).examples["weather"] == []


def test_a_model_that_repeats_itself_still_gives_the_number_wanted(server):
    server.script = coder(["parcel"] * 3)
    with pytest.warns(AgentsWarning, match="last 2 are the commonest topics"):
        assert set(messages().agents.discover(ASK, classes=3)) == set(KINDS)


@pytest.mark.parametrize("multiple", [False, True])
def test_minimal_answers_give_a_book_and_few_rows_give_no_share(server, multiple):
    with pytest.warns(AgentsWarning, match="too few fresh rows"):
        book = messages(9).agents.discover(ASK, multiple=multiple)
    assert (book.uncovered, book.multiple) == (None, multiple)
    assert sum(map(len, book.examples.values()))


def test_every_request_fits_a_small_context(server):
    def script(seen):
        if step(seen) == "topics":
            return {"topic": "a rather long topic " + re.search(r"no\. \d+", seen.prompt)[0]}
        return coder()(seen)

    server.script, frame = script, messages(120)
    frame.loc[0, "text"] += " é" * 9000
    with pytest.warns(AgentsWarning, match="1 rows are too long"):
        book = frame.agents.discover(ASK, classes=3, context_tokens=1100)
    assert list(book) == KINDS
    assert sum(step(seen) == "classes" for seen in server.requests) > 2
    sizes = [sum(len(m["content"].encode()) for m in seen.messages) for seen in server.requests]
    assert max(sizes) < 3 * 1100


def test_one_cap_covers_every_step_and_every_rerun(server):
    server.script = lambda seen: Say(coder()(seen), tokens=(1000, 100))
    model = nbagents.OpenAIModel("standin", price=(0, 10_000), max_tokens=100)  # $1 a request
    for cap in (5, 5, 35, 35):
        with pytest.raises(JobError, match="max_cost"):
            messages(40).agents.discover(ASK, model=model, max_cost=cap)
        assert len(server.requests) == cap
    assert len(messages(40).agents.discover(ASK, model=model, max_cost=71)) == 3
    assert len(server.requests) == 71


def test_a_failed_row_is_said_and_does_not_count_as_uncovered(server):
    server.script = lambda s: Say(refusal="No") if s.prompt.endswith(" 7") else coder()(s)
    with pytest.warns(AgentsWarning, match="1 of 48 requests of the coding step failed"):
        assert messages().agents.discover(ASK).uncovered == 0


def test_a_fault_of_the_account_stops_it(server):
    server.script = lambda seen: error(401)
    with pytest.raises(JobError):
        messages().agents.discover(ASK)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (0, {}, "no row with text"),
        (3, {"classes": 0}, "classes must be a whole number"),
        (3, {"classes": ["a", "A"]}, "Two classes have one name"),
        (3, {"context_tokens": 500}, "Give at least"),
        (3, {"max_cost": 1}, "needs a price"),
    ],
)
def test_bad_calls_are_refused_before_any_request(server, size, options, message):
    with pytest.raises(AgentsError, match=message):
        messages(size).agents.discover(ASK, **options)
    assert server.requests == []
