"""Rows run again when a tool's loaded code or held values change, and only then."""

import functools
import sqlite3

import pytest
from support import rows

import nbagents
from nbagents import OpenAIModel
from nbagents.testing import ScriptedModel, call

TOOLS = """
import collections, functools, threading
import pandas as pd
RATE, API_KEY, TABLE = 2, "first", pd.DataFrame({"a": [1.5, None]})
calls, stats, lock, count = [], {"calls": 0, "scale": 1}, threading.Lock(), 0
groups = collections.defaultdict(list)
def note(log, item): log.append(item)
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper
@functools.cache
def helper(): return RATE + 10
class Shop:
    def __init__(self): self.region, self.cache, self.asked = "eu", {}, 0
    def unused(self): return "unused"
    def find(self, item):
        self.asked += 1
        cache = self.cache
        cache[item] = self.region
        return cache[item]
def make(extra):
    shop = Shop()
    @logged
    def price(item: str, sizes=(1, 2)):
        global count
        with lock:
            count += 1
            stats["calls"] += 1
            note(calls, item)
        return [helper(), extra, shop.find(item), len(API_KEY), TABLE.size, groups[item]]
    return price
price = make("closed")
"""


def requests(*tools):
    model = ScriptedModel([call("price", item="x"), {"ok": True}])
    rows(1).agents.map("{text}", tools=tools, model=model)
    return len(model.turns)


def load(folder, text):
    (folder / "tools.py").write_text(text)
    names = {"__name__": "tools"}
    exec(compile(text, folder / "tools.py", "exec"), names)
    return names["price"]


def test_what_counts_as_a_change(folder):
    price = load(folder, TOOLS)
    assert (requests(price), requests(price)) == (2, 0)
    for old, new, expected in [
        ("with lock:", "with (\n lock):  # one at a time", 0),
        ('"first"', '"second"', 0),
        ('"unused"', '"other"', 0),
        ("= 2,", "= 3,", 2),
        ("+ 10", "+ 11", 2),
        ('"eu"', '"us"', 2),
        ('"closed"', '"open"', 2),
        ("(1, 2)", "(1, 3)", 2),
        ("1.5", "2.5", 2),
        ('"scale": 1', '"scale": 2', 0),  # The tool only writes to stats.
    ]:
        assert requests(load(folder, TOOLS.replace(old, new))) == expected, new


@pytest.mark.parametrize("ran_before", [True, False])
def test_an_edit_counts_once_it_is_loaded(folder, ran_before):
    text = "def price(item: str): return 'buggy'"
    old = load(folder, text)
    assert not ran_before or requests(old) == 2
    new = load(folder, text.replace("buggy", "fixed now"))
    assert (requests(old), requests(new)) == (0 if ran_before else 2, 2)


def price(item: str, db):
    return item


def test_a_connection_is_compared_by_its_file_or_else_named():
    def on(name):
        db = sqlite3.connect(name)
        try:
            return requests(functools.partial(price, db=db))
        finally:
            db.close()

    assert [on(name) for name in ("a.db", "b.db", "a.db", ":memory:")] == [2, 2, 0, 2]
    with pytest.warns(nbagents.AgentsWarning, match=r"db \(Connection\) of the tool price") as said:
        assert on(":memory:") == 2
    assert len(said) == 1


def test_the_order_of_tools_and_the_spelling_of_loopback_do_not_count(server):
    def other():
        return 1

    for tools in ([], [functools.partial(price, db=1), other]):
        options = {"output_schema": {"ok": bool}}
        rows(1).agents.map("{text}", tools=tools, **options)
        model = OpenAIModel("standin", base_url=server.url.replace("127.0.0.1", "LocalHost"))
        out = rows(1).agents.map("{text}", tools=tools[::-1], model=model, **options)
        assert out.agents.job.progress.reused == 1
