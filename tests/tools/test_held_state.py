"""A change to any value that a tool reads is noticed, and what the tool itself writes is not."""

import dataclasses
import functools
import importlib
import os
import sqlite3
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import rows

import nbagents
from nbagents.testing import ScriptedModel, call

LEAST, TABLE = 1, pd.DataFrame({"v": [1, 2, 3]})


def using(tool, frame=None, verb="map", text="{text}"):
    """Return the result of rows whose answer is what the tool returns, and the model."""
    name = getattr(tool, "func", tool).__name__
    model = ScriptedModel(lambda t: {"v": t.tool_results[0]} if t.number else call(name))
    run = getattr((rows(1) if frame is None else frame).agents, verb)
    return run(text, tools=[tool], output_schema={"v": str}, model=model), model


def answer_of(tool):
    return using(tool)[0].v[0]


def is_reused(tool, frame=None):
    return not using(tool, frame)[1].turns


def test_a_global_that_only_a_pandas_query_names_counts(monkeypatch):
    def count() -> int:
        """Count."""
        return len(TABLE.query("v > @LEAST"))

    assert answer_of(count) == "2"
    monkeypatch.setitem(globals(), "LEAST", 2)
    assert answer_of(count) == "1"


@pytest.mark.parametrize("which", [0, 1])
def test_a_value_that_a_tool_reads_and_may_write_counts(which):
    prices = {"tea": 1}

    def by_default() -> int:
        """Look up."""
        return prices.setdefault("tea", 0)

    def by_key() -> int:
        """Look up."""
        if "tea" not in prices:
            prices["tea"] = 0
        return prices["tea"]

    tool = [by_default, by_key][which]
    answer_of(tool)
    prices["tea"] = 2
    assert answer_of(tool) == "2"


@dataclasses.dataclass(slots=True)
class Rate:
    value: int


def holding(value):
    def shown() -> str:
        """Show."""
        return str(value)

    return shown


@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"v": np.r_[np.zeros(150_000), n, np.zeros(150_000)]}),
        lambda n: np.r_[np.zeros(300_000), n][::-1],
        lambda n: [*map(str, range(300_000)), n],
        lambda n: pd.Series([0, [1, "1"][n]]),
        lambda n: pd.Series(["a", None, "ab"[n]], dtype="category"),
        lambda n: pd.Series([[n], None], index=pd.MultiIndex.from_tuples([(1, "a"), (2, "b")])),
        lambda n: pd.Series(pd.to_datetime(["2026-01-01"]).tz_localize(["UTC", "CET"][n])),
        lambda n: pd.DataFrame({"v": pd.array([None, 0], dtype="Int64")[[n]]}),
        lambda n: dict([("a", 1), ("b", 2)][:: [1, -1][n]]),
        lambda n: {"sort_key": f"revenue_202{n}", "stop_token": "</s>"},
        lambda n: {"stop_token": ["</s>", "<|end|>"][n]},
        lambda n: {frozenset({"a", n}), None},
        lambda n: [Rate(n)],
        lambda n: SimpleNamespace(rate=Rate(n), lock=threading.Lock()),
        lambda n: np.random.default_rng(n),
        lambda n: np.float32(n),
    ],
)
def test_an_equal_value_is_reused_and_any_other_is_not(make):
    assert [is_reused(holding(make(n))) for n in (0, 0, 1)] == [False, True, False]


def test_the_attrs_of_a_frame_count_and_the_changed_value_is_named(capsys):
    prices = pd.DataFrame({"v": [1]})

    def unit() -> str:
        return prices.attrs["unit"]

    for prices.attrs["unit"] in "EUR", "USD":
        assert answer_of(unit) == prices.attrs["unit"]
    assert "in prices of the tool unit" in capsys.readouterr().err


def test_a_function_that_is_registered_for_a_type_counts():
    shown = functools.singledispatch(lambda value: "any")

    def show() -> str:
        return shown(1)

    shown.register(int, lambda value: "old")
    assert answer_of(show) == "old"
    shown.register(int, lambda value: "new")
    assert (answer_of(show), is_reused(show)) == ("new", True)


def test_a_setting_named_like_a_key_counts_and_a_key_does_not():
    def figure() -> str:
        """Name the figure."""
        return sort_key if headers and token else ""

    reused = []
    for year, key in (2024, "a1"), (2024, "b2"), (2025, "b2"):
        sort_key, token, headers = f"revenue_{year}", key * 10, {"X-Api-Key": key}
        reused.append(is_reused(figure))
    assert reused == [False, True, False]


def test_a_module_that_the_tool_imports_counts(folder, monkeypatch):
    def look() -> str:
        """Look."""
        from held_package import outer

        return outer.text()

    monkeypatch.syspath_prepend(folder)
    (folder / "held_package").mkdir()
    (folder / "held_package/outer.py").write_text(
        "def text():\n    from .inner import TEXT\n    return TEXT"
    )
    found = []
    for text in "old", "old", "newer":
        (folder / "held_package/inner.py").write_text(f"TEXT = {text!r}")
        importlib.invalidate_caches()
        out, model = using(look)
        found.append((out.v[0], bool(model.turns)))
        for name in "held_package", "held_package.outer", "held_package.inner":
            del sys.modules[name]
    assert found == [("old", True), ("old", False), ("newer", True)]


PROGRAM = """
import sys, nbagents, pandas as pd
from nbagents.testing import ScriptedModel, call
log, cache, words = [], {}, {"a", "b", "c", "d"}
def note(to, line): to.append(line)
def look() -> int:
    note(log, "looked")
    return cache.setdefault(len(cache), len(words))
for text in "{t}", "And {t}", "{t}":
    model = ScriptedModel([call("look"), {"ok": True}])
    pd.DataFrame({"t": ["a"]}).agents.map(text, tools=[look], model=model)
    print(len(model.turns))
assert "nbagents._jobs.migrations.identities" not in sys.modules
"""


def test_a_tools_own_log_and_cache_are_no_edit_also_after_a_restart(folder):
    (folder / "program.py").write_text(PROGRAM)
    for seed, turns in ("1", "220"), ("2", "000"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output(
            [sys.executable, "program.py"], env=environment, text=True
        )
        assert "".join(printed.split()) == turns


@pytest.mark.parametrize("edit", [None, "assigned", "in place"])
def test_an_edit_during_a_submitted_job_is_not_the_tools_own(edit, capsys):
    rate, prices, cache = 1, {"tea": 1}, {}
    inside, go = threading.Event(), threading.Event()

    def price() -> int:
        """Look up."""
        cache[len(cache)] = True
        inside.set()
        go.wait()
        return rate * prices["tea"]

    job, _ = using(price, verb="submit")
    inside.wait()
    same, _ = using(price, verb="submit")
    assert same.id == job.id
    rate = 2 if edit == "assigned" else 1
    prices["tea"] = 2 if edit == "in place" else 1
    go.set()
    job.result()
    assert is_reused(price) == (edit is None)
    named = {"assigned": "rate of the tool price", "in place": "prices of the tool price"}
    assert named.get(edit, "") in capsys.readouterr().err
    rate, prices["tea"] = 1, 1
    cache.clear()
    assert answer_of(price) == "1"


@pytest.mark.filterwarnings("ignore:.*failed")
def test_an_edit_before_a_retry_is_not_the_tools_own():
    prices, faults = {"tea": 1}, [ValueError("refused")]

    def price() -> int:
        """Look up."""
        return prices["tea"]

    def script(turn):
        if turn.prompt == "ROW-1" and faults:
            return faults.pop()
        return {"v": turn.tool_results[0]} if turn.number else call("price")

    def run():
        return rows(2).agents.map("{text}", tools=[price], model=ScriptedModel(script))

    job = run().agents.job
    prices["tea"] = 2
    assert job.retry().result().v.tolist() == ["1", "2"]
    prices["tea"] = 1
    assert run().v.tolist() == ["1", "1"]


def test_columns_that_nbagents_added_are_no_edit():
    def first() -> str:
        """Look."""
        return frame.text[0]

    frame = rows(2)
    frame, _ = using(first, frame)
    assert is_reused(first, frame)
    frame = frame.agents.map("Other {text}", model=ScriptedModel("x"))
    frame, model = using(first, frame)
    assert not model.turns
    frame["mine"] = 1
    assert not is_reused(first, frame)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_result_column_that_the_tool_reads_counts(by_name):
    def named() -> str:
        """Look."""
        return labelled.team[0]

    def by_position() -> str:
        """Look."""
        return labelled.iloc[0, 1]

    for team in "red", "blue":
        model = ScriptedModel({"team": team})
        labelled = rows(1)[["text"]].agents.map(team, output_schema={"team": str}, model=model)
        assert answer_of(named if by_name else by_position) == team


def counter(db):
    def count() -> int:
        """Count."""
        return db.execute("select count(*) from t").fetchone()[0]

    return count


@pytest.fixture
def db(request):
    db = sqlite3.connect(getattr(request, "param", ":memory:"), check_same_thread=False)
    db.executescript("create table t(n)")
    yield db
    db.close()


@pytest.mark.parametrize("db", ["rows.db"], indirect=True)
def test_a_write_to_a_sqlite_file_counts(db):
    assert (answer_of(counter(db)), is_reused(counter(db))) == ("0", True)
    db.executescript("insert into t values (1); create table other(n)")
    assert answer_of(counter(db)) == "1"


def test_a_value_that_cannot_be_compared_is_named_and_asked_again(db, capsys):
    assert answer_of(counter(db)) == "0"
    assert capsys.readouterr().err.count("db (Connection) of the tool count") == 1
    db.executescript("insert into t values (1)")
    with pytest.warns(nbagents.AgentsWarning, match=r"db \(Connection\).*version=") as said:
        assert answer_of(counter(db)) == "1"
    assert len(said) == 1


@pytest.mark.filterwarnings("ignore:.*failed")
def test_a_job_with_such_a_value_can_be_retried_under_other_settings(db):
    faults = [ValueError("refused")]

    def script(turn):
        if turn.prompt == "ROW-1" and faults:
            return faults.pop()
        return {"ok": True} if turn.number else call("count")

    model = ScriptedModel(script)
    job = rows(3).agents.submit("{text}", tools=[counter(db)], model=model)
    job.result()
    nbagents.configure(max_turns=7)
    assert job.retry().result().ok.tolist() == [True] * 3
    assert len(model.turns) == 7


def test_a_version_stands_for_code_and_values(db):
    def reused(version):
        return is_reused(nbagents.tool(counter(db), version=version))

    assert [reused(version) for version in ("1", 1, "2")] == [False, True, False]
    with pytest.raises(nbagents.AgentsError, match="version must be"):
        reused(object())


def test_the_arguments_of_a_partial_count_beside_a_version(db):
    @nbagents.tool(version="1")
    def find(db, region: str) -> str:
        """Find."""
        return region

    tools = [functools.partial(find, db, region) for region in ("eu", "eu", "us")]
    assert list(map(is_reused, tools)) == [False, True, False]
