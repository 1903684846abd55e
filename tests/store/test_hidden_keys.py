"""Keys stay out of the store, and hiding them changes no prompt or result unannounced."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import finished
from support.acting import use, write

import nbagents
from nbagents._core import secrets
from nbagents._core.values import dumps
from nbagents.testing import ScriptedModel, call

VALUE = 'n0pass"wörd\\1'


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setattr(secrets, "_known", {})
    monkeypatch.setattr(secrets, "_spellings", ())
    monkeypatch.setenv("POSTGRES_PASSWORD", VALUE)


def restarted(job, code):
    """Run code on the job in a new process, and return what it printed and warned of."""
    script = f"import nbagents; job = nbagents.Workspace(progress=False).job({job.id!r}); {code}"
    done = finished(script)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def stored(folder):
    tables = ("agent_jobs", "agent_job_items", "events")
    texts = [nbagents.sql(f"SELECT * FROM {table}").to_csv() for table in tables]
    files = [p for p in (folder / ".nbagents").iterdir() if p.is_file() and p.suffix != ".duckdb"]
    return "".join(texts + [path.read_text("utf-8", "replace") for path in files])


def start(instruction="Weak? {t}", **options):
    rows = pd.DataFrame({"t": [f"set {VALUE} again", "plain"]})
    return rows.agents.map(instruction, model=nbagents.OpenAIModel("m", price=(1, 1)), **options)


def paused(*arguments, **options):
    with pytest.warns(nbagents.AgentsWarning, match="max_cost"):
        return start(*arguments, max_cost=1e-9, **options).agents.job


def paused_as_released(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(secrets, "_marker", lambda spelling: "[redacted]")
        return paused()


def test_a_job_goes_on_with_the_users_own_text_after_a_restart(server, folder):
    server.script = lambda seen: dumps({"p": VALUE})
    instruction, schema = f"Is {VALUE} in {{t}}?", {"p": [VALUE, "other"]}
    job = paused(instruction, output_schema=schema, id_column="t")
    job.correct("plain", p=VALUE)
    code = "job.resume(max_cost=9).result(); job.send('plain', 'Why?'); job.to_csv('out.csv')"
    assert restarted(job, code) == ("", "")
    prompts = [f"Is {VALUE} in {t}?" for t in ("plain", "plain", f"set {VALUE} again")]
    assert sorted(seen.prompt for seen in server.requests) == prompts
    assert pd.read_csv("out.csv")["t"][0] == f"set {VALUE} again"
    assert "redacted" not in (folder / "out.csv").read_text(encoding="utf-8")
    out = start(instruction, output_schema=schema, id_column="t")
    assert (list(out["p"]), len(server.requests)) == ([VALUE, VALUE], 3)
    assert json.loads(out["result_corrected"][1]) == {"p": VALUE}
    transcript = nbagents.Workspace().job(job.id).transcript("plain")
    assert "n0pass" not in stored(folder) + str(transcript)


@pytest.mark.parametrize("released", [False, True])
def test_a_row_that_cannot_be_restored_is_not_sent(server, monkeypatch, released):
    job = paused_as_released(monkeypatch) if released else paused()
    monkeypatch.setenv("POSTGRES_PASSWORD", "another-one-2")
    _, warned = restarted(job, "job.resume(max_cost=9).result()")
    assert warned.count("not sent to a model") == 1
    assert [seen.prompt for seen in server.requests] == ["Weak? plain"]
    again = (
        f"import pandas as pd; pd.DataFrame({{'t': [{f'set {VALUE} again'!a}, 'plain']}})"
        ".agents.map('Weak? {t}', model=nbagents.OpenAIModel('m', price=(1, 1)))"
    )
    restarted(job, again)
    assert [seen.prompt for seen in server.requests[1:]] == [f"Weak? set {VALUE} again"]


def test_a_row_that_the_release_redacted_gets_its_value_back(server, monkeypatch):
    job = paused_as_released(monkeypatch)
    assert "[redacted]" in nbagents.sql("SELECT row_json FROM agent_job_items")["row_json"][0]
    assert restarted(job, "job.resume(max_cost=9).result()") == ("", "")
    assert f"Weak? set {VALUE} again" in [seen.prompt for seen in server.requests]


def test_a_key_from_outside_the_task_is_hidden_with_a_warning():
    write("app.ini", f"password={VALUE}")
    with pytest.warns(nbagents.AgentsWarning, match="tool's output"):
        assert use(call("read_file", path="app.ini"), role="explorer") == ["1\tpassword=[redacted]"]
    for warning in ("or a result", "reused results"):
        with pytest.warns(nbagents.AgentsWarning, match=warning):
            out = pd.DataFrame({"n": [1]}).agents.map("{n}", model=ScriptedModel(VALUE))
        assert out["result"][0] == "[redacted]"


def test_a_tool_may_return_a_value_that_the_row_holds():
    write("app.ini", VALUE)
    reading = call("read_file", path="app.ini")
    model = ScriptedModel(lambda turn: {"got": turn.tool_results[0]} if turn.number else reading)
    out = pd.DataFrame({"t": [VALUE]}).agents.map("{t}", role="explorer", model=model)
    assert out["got"][0] == f"1\t{VALUE}"


KEYS = [
    VALUE,
    "n1234abcd",
    "1234.5678",
    'a1","b234',
    "ends-in-1\\",
    '{"key": "a1b2"}',
    "a1/b2/c3",
]
PARTS = st.sampled_from([*KEYS, "\n", "1234abcd", "\\", '"', "é", "a1", "b234"])
TEXTS = st.lists(PARTS, max_size=4).map("".join)


@given(st.lists(TEXTS | st.just(1234.5678), max_size=4), st.booleans())
def test_hiding_keeps_json_valid_and_misses_no_key(values, escaped):
    for key in KEYS:
        secrets.remember(key)
    text = dumps({"row": values, "result": json.dumps(values, ensure_ascii=escaped)})
    for hide in (secrets.conceal, secrets.redact):
        hidden = json.loads(hide(text))
        for value in (*hidden["row"], *json.loads(hidden["result"])):
            assert not any(key in value for key in KEYS if isinstance(value, str))
    back = json.loads(secrets.restore(secrets.conceal(text)))
    assert back["row"] == json.loads(back["result"]) == values
