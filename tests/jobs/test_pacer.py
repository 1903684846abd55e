"""The pacer's arithmetic, against a simulated server on a clock that only the test moves."""

import heapq
from types import SimpleNamespace

import pytest
from support import standin

from nbagents._engine.pacer import Pacer

TICK = 0.001


def simulate(rows, *, rpm=0, max_inflight=0, latency=0.05, stated=None, tokens=10):
    """Send rows, 64 at a time. Return the times of the accepted requests, and the count of 429s."""
    now, refusals = 0.0, 0

    def clock():
        return now

    pacer = Pacer(clock)
    endpoint = SimpleNamespace(**{"rpm": None, "tpm": None} | (stated or {}))
    bucket = standin.Bucket(rpm, 1, clock) if rpm else None
    accepted, replies = [], []  # replies: (when it arrives, request, headers, if it is an answer)
    while replies or len(accepted) < rows:
        assert now < 120, "the rows never finished"
        while replies and replies[0][0] <= now:
            _, sent, headers, answered = heapq.heappop(replies)
            pacer.ended(sent, headers, tokens if answered else None)
            if not answered:
                refusals += 1
                pacer.refused(sent, headers)
        while len(replies) < 64 and len(accepted) < rows:
            if not (sent := pacer.try_send(endpoint, tokens)):
                break
            allowed, headers = bucket.take() if bucket else (True, {})
            if 0 < max_inflight <= sum(reply[3] for reply in replies):
                allowed, headers = False, standin.retry_after(1)
            accepted += [now] * allowed
            heapq.heappush(replies, (now + (latency if allowed else TICK), sent, headers, allowed))
        now += TICK
    return accepted, refusals


def test_headers_keep_requests_near_the_limit_and_under_it():
    times, refusals = simulate(300, rpm=6000, latency=0.01)
    assert refusals == 0
    assert times[-1] == pytest.approx(2, abs=0.2)  # 100 at once, then 100 a second


def test_concurrency_adapts_to_a_server_that_states_no_limit():
    times, refusals = simulate(400, max_inflight=16)
    assert 64 - 16 <= refusals < 120
    assert times[-1] < 5  # One at a time would take 20 s.


@pytest.mark.parametrize("stated", [{"rpm": 600}, {"tpm": 600_000}])
def test_a_stated_limit_is_kept_and_used_in_full(stated):
    times, _ = simulate(16, stated=stated, tokens=1000)
    assert times == pytest.approx([n / 10 for n in range(16)], abs=0.02)
