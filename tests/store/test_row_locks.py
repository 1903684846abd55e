"""The lock by which committed files keep short values from being guessed."""

import hashlib
import json
import math
import random

import pytest

from nbagents._core import row_locks
from nbagents._core.row_locks import lock, needed, tag, unlock, unlock_each
from nbagents._core.values import digest


def rows(draw, count):
    return [digest(f"{number:09}") for number in draw.sample(range(10**9), count)]


@pytest.mark.parametrize("size", [1, 2, 3, 12, 128, 129, 1500])
def test_a_table_opens_its_lock_after_it_has_grown_or_lost_rows(size):
    draw = random.Random(size)
    table, new = (both := rows(draw, 10 * size))[:size], both[size:]
    key, locked = lock(iter(table))
    locked = json.loads(text := json.dumps(locked))
    assert len(text) < 4500
    assert not any(row in text for row in table)
    assert lock(draw.sample(table * 2, 2 * size)) == (key, locked)
    assert unlock(locked, iter(table)) == key
    assert unlock(locked, both) == key
    assert unlock(locked, draw.sample(table, max(needed(locked), size // 2))) == key
    assert unlock(locked, table[: needed(locked) - 1]) is None
    assert unlock(locked, new) is None


def test_the_rows_that_a_guesser_needs_are_beyond_reach():
    for size in 3, 20, 100, 1000, 5000:
        _, locked = lock(rows(random.Random(size), size))
        for_each_hint = 10**9 / 2 ** locked["bits"]
        assert 64 <= needed(locked) * math.log2(for_each_hint) < 64 + 25


def test_a_given_key_is_kept_and_a_grown_table_keeps_most_shares():
    table, key = rows(random.Random(0), 730), bytes(range(32))
    (same, before), (_, after) = lock(table[:700], key), lock(table, key)
    assert same == key
    assert len({*before["shares"]} & {*after["shares"]}) > 110
    other = lock(rows(random.Random(1), 50))[1]
    assert unlock_each([before, other, after], iter(table)) == [key, None, key]


def test_a_wrong_table_costs_no_slow_step(monkeypatch):
    draw = random.Random(2)
    locks = [lock(rows(draw, size))[1] for size in (3, 4, 30, 500)]
    monkeypatch.setattr(hashlib, "scrypt", None)
    for size in 0, 3, 100, 5000:
        assert unlock_each(locks, rows(draw, size)) == [None] * 4


def test_a_tag_depends_on_the_key_and_is_as_long_as_its_digest():
    tags = {tag(key, row) for key in (b"a" * 32, b"b" * 32) for row in (digest("1"), digest("2"))}
    assert len(tags) == 4
    assert {*map(len, tags)} == {len(digest("1"))}


def test_a_damaged_lock_is_refused_or_stays_shut():
    table = rows(random.Random(3), 9)
    key, locked = lock(table)
    for name in locked:
        for value in None, True, -1, 10**9, "zz", ["x"], [1], {}:
            with pytest.raises(ValueError, match="damaged"):
                unlock(locked | {name: value}, table)
    with pytest.raises(ValueError, match="damaged"):
        row_locks.unlock([], table)
    assert unlock(locked | {"key": "0" * 64}, table) is None
    assert unlock(locked | {"shares": [*locked["shares"][1:], "0-1"]}, table) == key
    with pytest.raises(ValueError, match="needs a row"):
        lock([])
