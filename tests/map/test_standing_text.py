"""``system=`` and ``examples=``: the text that goes before every row."""

import pandas as pd
import pytest
from support import command, rows

from nbagents import AgentsError, Codebook

SCHEMA = {"team": ["billing", "shipping"]}
SOLVED = pd.DataFrame({"text": ["Charged {twice}"], "team": ["Billing "], "note": ["private"]})


def before_the_row(seen):
    return "\n".join(message["content"] for message in seen.messages[:-1])


def test_both_are_in_the_part_that_every_request_shares(server):
    rows(3).agents.map("{text}", output_schema=SCHEMA, system="Be {brief}.", examples=SOLVED)
    (shared,) = set(map(before_the_row, server.requests))
    assert shared.index("Be {brief}.") < shared.index("Charged {twice}")
    assert 'Answer: {"team":"billing"}' in shared.replace('": "', '":"')
    assert "private" not in shared
    assert sorted(server.prompts) == ["ROW-0", "ROW-1", "ROW-2"]


def test_a_row_is_asked_again_only_when_the_text_changes(server):
    asked = []
    for options in (
        {},
        {"system": "A"},
        {"system": "A", "examples": SOLVED},
        {"system": "A", "examples": SOLVED.assign(team="shipping")},
        {"system": "A", "examples": SOLVED.assign(note="other")},
        {"system": None, "examples": SOLVED[:0]},
    ):
        rows(1).agents.map("{text}", output_schema=SCHEMA, **options)
        asked.append(len(server.requests))
    assert asked == [1, 2, 3, 4, 4, 4]


def test_a_pilot_shows_the_text_and_the_full_run_reuses_it(server):
    options = {"output_schema": SCHEMA, "system": "Be brief.", "examples": SOLVED}
    assert "Charged {twice}" in rows(4).agents.pilot("{text}", n=2, **options).instructions
    rows(4).agents.map("{text}", **options)
    assert len(server.requests) == 4


def test_lists_are_read_as_people_write_them_and_plain_text_needs_a_result(server):
    solved = pd.DataFrame({"text": ["x", "y"], "tags": ["b; a", None], "result": ["Hi", "Ho"]})
    schema = {"tags": Codebook(["a", "b"], multiple=True)}
    rows(1).agents.map("{text}", output_schema=schema, examples=solved)
    rows(1).agents.map("{text}", examples=solved)
    lists, plain = (before_the_row(seen).replace(" ", "") for seen in server.requests)
    assert lists.index('{"tags":["a","b"]}') < lists.index('{"tags":[]}')
    assert "Answer:Hi" in plain


def test_a_filter_takes_examples_under_keep(server):
    rows(1).agents.filter("{text}", examples=pd.DataFrame({"text": ["x"], "keep": ["yes"]}))
    assert '{"keep":true}' in before_the_row(server.requests[0]).replace(" ", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"examples": [("a", "billing")]}, "must be a DataFrame"),
        ({"examples": SOLVED[["team"]]}, "needs the column 'text'"),
        ({"examples": SOLVED[["text"]]}, "named 'team'"),
        ({"examples": SOLVED.assign(team="sales")}, "Example 1 does not fit"),
        ({"examples": SOLVED.assign(team=None)}, "Row 1 of examples has no answer"),
        ({"examples": pd.concat([SOLVED] * 501)}, "at most 500"),
        ({"system": ["Be brief."]}, "system"),
    ],
)
def test_bad_input_is_refused_before_any_request(server, options, cause):
    with pytest.raises(AgentsError, match=cause):
        rows(1).agents.map("{text}", output_schema=SCHEMA, **options)
    assert not server.requests


def test_the_command_line_takes_both_and_skips_empty_rows(server):
    pd.DataFrame({"id": [1, 2], "Text": ["ROW-1", ""]}).to_csv("in.csv", index=False)
    SOLVED.to_csv("solved.csv", index=False, sep=";")
    words = ["run", "in.csv", "-i", "{text}", "--output-schema", '{"team": ["billing", "x"]}']
    words += ["--system", "Be brief.", "--examples", "solved.csv", "--on-missing", "skip"]
    command(*words)
    (shared,) = map(before_the_row, server.requests)
    assert shared.index("Be brief.") < shared.index("Charged {twice}")
