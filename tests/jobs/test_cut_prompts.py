"""A prompt that the server cut fails as an overflow, and odd counts of tokens fail nothing."""

import re

import pandas as pd
import pytest
from support.server import Say, calls, reports

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
TEXTS = {"English": "word " * 3800, "Chinese": "订单还没有到。" * 1000, "Russian": "слово " * 1400}


def tokens(messages):
    text = "".join(message["content"] or "" for message in messages)
    return int(sum(0.25 if letter.isascii() else 0.7 for letter in text))


def counting(count, answer=lambda seen: "ok"):
    return lambda seen: Say(answer(seen), tokens=(count(tokens(seen.messages)), 5))


def ask(*texts, **options):
    return pd.DataFrame({"text": texts}).agents.map("{text}", **options)


@pytest.mark.parametrize(
    ("context", "kept"), [(4096, 2051), (4096, 4096), (3000, 1503), (4000, 4000)]
)
def test_a_cut_prompt_fails_and_one_that_fits_does_not(server, context, kept):
    server.script = counting(lambda sent: sent if sent < context else kept)
    texts = [*TEXTS.values(), "word " * 1620, "word " * 2300, "short"]
    out = ask(*texts, max_concurrency=1)
    assert out.result_status.tolist() == ["failed"] * 3 + ["completed"] * 3
    assert out.result_error[:3].str.startswith("context overflow").all()
    server.script = None
    assert ask(*texts).agents.job.progress.reused == 3


def test_split_reads_a_cut_row_in_parts(server):
    def found(seen):
        whole = tokens(seen.messages) < 4096
        return {"ids": re.findall(r"n\d+", seen.prompt if whole else seen.prompt[-8000:])}

    server.script = counting(lambda sent: sent if sent < 4096 else 2051, found)
    text = "".join(f"The line n{number} is here.\n" for number in range(2000))
    out = ask(text, split="text", output_schema={"ids": list[str]})
    assert out.ids[0] == [f"n{number}" for number in range(2000)]


def test_a_conversation_that_lost_its_first_messages_fails(server):
    def page(number: int) -> str:
        return "word " * 1400

    def script(seen):
        system, *kept = seen.messages
        while tokens([system, *kept]) > 4096:
            del kept[0]
        said = reports({"n": 1}) if len(seen.tool_results) == 3 else calls("page", number=1)
        said.tokens = tokens([system, *kept]), 5
        return said

    server.script = script
    assert ask("Read three pages.", tools=[page]).result_error[0].startswith("context overflow")


@pytest.mark.parametrize(
    "count",
    [
        *(lambda sent, n=n: n for n in (20, 1000, 2048)),
        lambda sent: sent // 5,
        lambda sent: max(1, sent - 4000),
        lambda sent: -(-sent // 1024) * 256,
    ],
    ids=["20", "1000", "2048", "a fifth", "less the cached", "rounded"],
)
def test_a_server_that_counts_oddly_loses_no_row(server, count):
    server.script = counting(count)
    out = ask(*(f"{n} " + "word " * (3800 + 97 * n) for n in range(30)))
    assert out.result_status.eq("completed").all()
    assert len(server.requests) <= 36
