"""``kill -9`` at any moment."""

import asyncio
import random
import time
from collections import Counter

from support import python, rows, until

import nbagents

ROWS, IN_FLIGHT, KILLS = 400, 8, 5
JOB = f"""
    df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range({ROWS})]}})
    import duckdb, openai
    print("ready", flush=True)
    df.agents.map("{{text}}", output_schema={{"echo": str}}, max_concurrency={IN_FLIGHT})
"""


def test_a_job_killed_at_random_moments_has_every_row_exactly_once(server):
    server.configure(latency_ms=40)
    last = f"ROW-{ROWS - 1}"  # It hangs, so that the job cannot end before a late kill.
    server.script = lambda seen: asyncio.Event().wait() if seen.prompt == last else None
    chance = random.Random(7)
    for kill in range(KILLS):
        target = len(server.requests) + chance.randrange(1, 60)
        with python(JOB) as process:
            process.stdout.readline()
            if kill % 2:  # while it opens the store, recovers it and starts
                time.sleep(chance.uniform(0, 0.4))
            else:
                until(
                    lambda target=target: len(server.requests) >= target or last in server.prompts
                )
            process.kill()
        if kill in (0, 3):  # The other times, the next process does the recovering.
            assert nbagents.jobs().status.tolist() == ["paused"]
            assert "running" not in nbagents.sql("FROM agent_job_items").status.tolist()
    server.script = None
    out = rows(ROWS).agents.map("{text}", output_schema={"echo": str})
    assert out.echo.tolist() == out.text.tolist()
    done = nbagents.sql("SELECT item_id FROM events WHERE kind = 'completed'").item_id
    assert Counter(done) == {f"row-{number}": 1 for number in range(1, ROWS + 1)}
    assert len(server.requests) <= ROWS + KILLS * IN_FLIGHT
    assert nbagents.jobs().status.tolist() == ["completed"]


def test_calls_in_flight_at_a_crash_still_count_toward_max_cost(server):
    server.configure(latency_ms=60_000)
    code = """
        model = nbagents.OpenAIModel("m", price=(0, 10_000), max_tokens=100)
        out = pd.DataFrame({"t": range(9)}).agents.map("{t}", model=model, max_cost=3)
        print(out.agents.job.status)
    """
    with python(code) as process:
        until(lambda: server.in_flight == 3)
        process.kill()
    with python(code) as process:
        assert process.communicate()[0] == "paused\n"
    assert len(server.requests) == 3
