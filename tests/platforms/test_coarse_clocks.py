"""Clocks that stand still between ticks, as Windows' do for 15.6 ms."""

import itertools
import time

import pytest
from support import rows

import nbagents
from nbagents.testing import ScriptedModel


@pytest.fixture(autouse=True)
def _one_long_tick(monkeypatch):
    """The whole test falls in one tick, however slow the machine."""
    for name in ("time", "time_ns", "monotonic_ns"):
        monkeypatch.setattr(time, name, itertools.repeat(getattr(time, name)()).__next__)


def test_a_job_stores_every_event_in_the_order_of_its_time():
    out = rows(20).agents.map("{text}", model=ScriptedModel("ok"))
    assert out.result.tolist() == ["ok"] * 20
    times = nbagents.sql("SELECT created_at FROM events ORDER BY seq").created_at
    assert times.is_monotonic_increasing
    assert times.is_unique


def test_the_newest_answer_is_reused_and_the_latest_job_is_listed_first(server):
    ids = []
    for number in range(5):
        server.script = lambda seen, number=number: f"answer {number}"
        ids.append(rows(1).agents.map("{text}", reuse=False).agents.job.id)
    assert nbagents.jobs().id.tolist() == ids[::-1]
    assert rows(1).agents.map("{text}").result.tolist() == ["answer 4"]
    assert len(server.requests) == 5
