"""``confidence=`` and ``samples=``."""

import json
import math
import random

import pandas as pd
import pytest
from aiohttp import web
from support import run_python, standin, until
from support.server import error

import nbagents
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.review.columns import Columns
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.dashboard.tally import Tally

TEAMS = ["bill_late", "bill_wrong", "other"]
URGENT = {"urgent": bool}


def frame(size=3):
    return pd.DataFrame({"text": [f"ROW-{n}" for n in range(size)]})


def ask(size=3, schema=URGENT, **options):
    return frame(size).agents.map("{text}", output_schema=schema, **options)


def spelled(*steps):
    """Return a reply of these tokens. A dict has a token, then its alternatives."""
    entries = []
    for step in steps:
        odds = step if isinstance(step, dict) else {step: 1.0}
        top = [{"token": token, "logprob": math.log(p)} for token, p in odds.items()]
        entries.append({**top[0], "top_logprobs": top})
    reply = standin.chat_reply(1, "standin", None, "".join(e["token"] for e in entries), 10)
    reply["choices"][0]["logprobs"] = {"content": entries}
    return web.json_response(reply)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_confidence_is_stored_reused_exported_and_dropped_by_a_correction(server, tmp_path, api):
    model, schema = nbagents.OpenAIModel("standin", api=api), {"urgent": bool, "why": str}
    out = ask(2, schema, model=model, confidence=True)
    assert list(out.columns[1:4]) == ["urgent", "urgent_confidence", "why"]
    assert out["urgent_confidence"].dtype == "Float64"
    assert json.loads(out["result_json"][0]).keys() == schema.keys()
    path = tmp_path / "out.csv"
    out = ask(3, schema, model=model, confidence=True, output_csv_path=path)
    assert pd.read_csv(path)["urgent_confidence"].tolist() == [0.9] * 3
    for earlier in (out, out.copy().pipe(lambda f: f.attrs.clear() or f)):
        plain = earlier.agents.map("{text}", output_schema=schema, model=model)
        assert "urgent_confidence" not in plain
    assert len(server.requests) == 3
    out.agents.job.correct("row-2", urgent=True)
    assert out.agents.job.to_frame()["urgent_confidence"].isna().tolist() == [False, True, False]


def test_tokens_of_any_shape(server):
    replies = [
        # One token spans the quote and the value, and two choices share a prefix.
        (['{"team', {'":"bill': 0.8, '":"other': 0.2}, {"_late": 0.75, "_w": 0.25}, '"}'], 0.6),
        # Before the grammar, words that are not allowed take most of the probability.
        (['{"team": "', {"other": 0.03, "The": 0.9, "bill": 0.01}, '"}'], 0.75),
        # Two spellings of one choice.
        (['{"team":"', {"oth": 0.5, "other": 0.3, "bill": 0.2}, 'er"}'], 0.8),
        # Nothing shows how likely the other choices were.
        (['{"team":"', {"other": 0.001, "The": 0.5, "A": 0.3}, '"}'], None),
        # Only placeholders.
        (['{"team":"', "other", '"}'], None),
    ]
    server.script = lambda seen: spelled(*replies[int(seen.prompt[4:])][0])
    with pytest.warns(UserWarning, match="2 of 5 rows lack a confidence"):
        out = ask(5, {"team": TEAMS}, confidence=True)
    found = [None if pd.isna(value) else value for value in out["team_confidence"]]
    assert found == [expected for _, expected in replies]


def test_the_cuts_between_tokens_do_not_matter(server):
    def script(seen):
        rng, before = random.Random(seen.prompt), '{"why": "say \\"urgent\\": true", "urgent": '
        cuts = sorted(rng.sample(range(1, len(before)), 6))
        *tokens, lead = (before[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        return spelled(*tokens, {lead + "false": 0.7, lead + "tr": 0.3}, "}")

    server.script = script
    out = ask(30, {"why": str, "urgent": bool}, confidence=True)
    assert set(out["urgent_confidence"]) == {0.7}


def test_a_server_without_logprobs_still_answers(server):
    server.script = lambda seen: {"urgent": True}
    with pytest.warns(UserWarning, match="gave no logprobs"):
        assert ask(confidence=True)["urgent_confidence"].isna().all()
    refusal = "`logprobs` is not supported with this model"
    server.script = lambda seen: error(400, refusal) if "logprobs" in seen.body else None
    server.requests.clear()
    with pytest.warns(UserWarning, match="refused to give logprobs"):
        out = ask(confidence=True, reuse=False, max_concurrency=1)
    assert out["urgent"].notna().all()
    assert out["urgent_confidence"].isna().all()
    assert len(server.requests) == 2 + 3


def test_a_vote_pays_only_for_new_samples(server):
    server.script = lambda seen: {"urgent": seen.attempt not in (1, 4)}
    assert not ask(2)["urgent"].any()
    for samples, share, requests in [(3, 2 / 3, 6), (5, 0.6, 10), (5, 0.6, 10), (4, 0.5, 10)]:
        out = ask(2, samples=samples)
        assert out["urgent_confidence"].tolist() == [share] * 2
        assert out["urgent"].tolist() == [samples != 4] * 2
        assert len(server.requests) == requests
    assert not ask(2)["urgent"].any()


def test_an_interrupted_vote_keeps_its_samples(server):
    broke = error(429, "no credit", code="insufficient_quota")
    server.script = lambda seen: broke if seen.attempt == 3 else {"urgent": True}
    job = frame(1).agents.submit("{text}", output_schema=URGENT, samples=4)
    until(lambda: job.status != "running")
    assert job.status == "paused"
    assert ask(1, samples=4)["urgent_confidence"].tolist() == [1.0]
    assert len(server.requests) == 5


def test_another_process_resumes_with_confidence(server):
    broke = error(429, "no credit", code="insufficient_quota")
    server.script = lambda seen: broke if seen.prompt == "ROW-1" and seen.attempt == 1 else None
    job = frame(2).agents.submit("{text}", output_schema=URGENT, confidence=True, max_concurrency=1)
    until(lambda: job.status != "running")
    code = (
        f"import nbagents; job = nbagents.job({job.id!r}); job.resume();"
        "print(job.result().urgent_confidence.tolist())"
    )
    assert "[0.9, 0.9]" in run_python(code)
    assert len(server.requests) == 3


def test_calls_that_cannot_have_a_confidence(server):
    for options, cause in [
        ({"schema": {"why": str}, "confidence": True}, "has neither"),
        ({"schema": {"a": bool, "a_confidence": float}, "confidence": True}, "Rename"),
        ({"samples": 0}, "samples"),
        ({"samples": 3, "model": nbagents.OpenAIModel("standin", temperature=0)}, "temperature"),
    ]:
        with pytest.raises(nbagents.AgentsError, match=cause):
            ask(**options)
    assert not server.requests
    with pytest.warns(UserWarning, match="tools gives no logprobs"):
        assert ask(confidence=True, role="explorer")["urgent_confidence"].isna().all()


def test_the_table_sorts_by_it_and_an_audit_scores_it(server, tmp_path):
    def script(seen):
        p = 0.99 - int(seen.prompt[4:]) / 100
        return spelled('{"urgent":', {"true": p, "false": 1 - p}, "}")

    server.script = script
    out = ask(20, confidence=True)
    job = out.agents.job._job
    controls = Controls(job)
    listing = Listing(controls, Tally(job))
    listing.order = ("urgent_confidence", False)
    listing.select()
    assert listing.rows == list(range(19, -1, -1))
    assert Columns(controls, listing).of(19)[-1].html == "0.800"

    audit = out.agents.audit("urgent", labels=pd.Series([True] * 15 + [False] * 5))
    assert list(audit.sample.columns) == ["text"]
    for page in (audit._repr_html_(), audit.report(tmp_path / "audit.html").read_text("utf-8")):
        lowest = page.partition("0.800 to 0.840")[2].partition("</tr>")[0]
        assert ">0.0%<" in lowest
