"""The jobs in ``tests/stores/``. Their calls and tools must stay as they are, to the letter.

For a new store format: python tests/support/released_jobs.py tests/stores/format-N.zip
"""

import asyncio
import datetime as dt
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import httpx2
import openai
import pandas as pd

import nbagents

if not __package__:  # Run as a script, which sees only its own folder.
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from support import until
from support.server import Server, calls, error, reports

VIEWS = ("agent_jobs", "agent_job_items", "agents", "events")
TICKETS = pd.DataFrame(
    {
        "id": ["a", "a", None, "007", *(f"t{n}" for n in range(8))],
        "text": ["Zoë paid twice", "=1+1", "blocked", *(f"parcel {n}" for n in range(9))],
        "amount": [9007199254740993, *range(11)],
        "opened": pd.date_range("2026-01-01", periods=12),
    },
    index=[7, 2, 2, *range(10, 19)],
)


def model(url):
    """A server's address is part of a task's identity, so it is reached as a proxy for a name."""
    through = httpx2.Client(proxy=url.removesuffix("/v1"), trust_env=False)
    client = openai.OpenAI(base_url="http://models.test/v1", api_key="none", http_client=through)
    return nbagents.OpenAIModel("standin", client=client, price=(1, 2), temperature=0)


def look_up(text: str) -> int:
    """Count the letters."""
    return len(text)


def label(url, frame=TICKETS):
    schema = {"team": ["billing", "other"], "urgent": bool, "due": dt.date}
    return frame.agents.map("Label {text}", output_schema=schema, id_column="id", model=model(url))


def delegate(url):
    boss = nbagents.Role("boss", "Delegates.", "Be the boss.", delegate=True)
    tools = [nbagents.tool(look_up, approval=True)]
    return TICKETS[:1].agents.map("Count {text}", role=boss, tools=tools, model=model(url))


def summarise(url):
    return TICKETS[3:8].agents.map("Summarise {text}", max_concurrency=1, model=model(url))


async def script(seen):
    if seen.prompt == "Label blocked":
        return error(400, code="content_filter")
    if seen.prompt == "Summarise parcel 2":
        await asyncio.Event().wait()
    if seen.prompt.startswith("Count"):
        steps = [calls("look_up", text="Zoë"), calls("spawn_agent", message="Help")]
        return [*steps, calls("wait_agent"), reports({"letters": 3})][len(seen.tool_results)]
    return None


def plain(frame):
    return json.loads(frame.to_json(orient="columns", date_format="iso", date_unit="ms"))


def contents():
    """Return all that a user can read from the store in the current folder."""
    found = {}
    for job in map(nbagents.job, nbagents.jobs().id):
        agents = job.agents()
        found[job.id] = {
            "summary": job.summary(),
            "frame": plain(job.to_frame().reset_index()),
            "items": plain(job.items()),
            "agents": plain(agents),
            "transcripts": {name: job.transcript(name) for name in agents.nickname},
        }
        for view in VIEWS:
            key = "id" if view == "agent_jobs" else "job_id"
            rows = nbagents.sql(f"FROM {view} WHERE {key} = ?", [job.id])
            # Recovery after the crash adds events, dated when it is opened.
            recent = ["updated_at", "created_at"] if job.status == "paused" else []
            found[job.id][view] = plain(rows.drop(columns=recent, errors="ignore"))
        if job.status == "paused":
            found[job.id]["transcripts"].pop(agents.nickname.iloc[-1])
    return json.loads(json.dumps(found, default=str))


def known_then(now, then):
    """Leave out the columns and fields that later releases have added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list):
        return [known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def write_store(server):
    nbagents.configure(progress=False, approval=lambda request: True)
    label(server.url, TICKETS[:5])
    out = label(server.url)
    out.agents.job.correct("007", team="other")
    out.agents.job.send("t7", "Why?")
    out.agents.audit("urgent", n=12).record(pd.Series(True, index=out.agents.job.items().item_id))
    delegate(server.url)
    victim = multiprocessing.get_context("spawn").Process(target=summarise, args=[server.url])
    victim.start()
    until(lambda: "Summarise parcel 2" in server.prompts)
    victim.kill()
    victim.join()


def main(archive, write_store=write_store, contents=contents):
    warnings.simplefilter("ignore", nbagents.AgentsWarning)
    server = Server()
    server.script = script
    with tempfile.TemporaryDirectory() as scratch:
        kept, opened = Path(scratch, "kept"), Path(scratch, "opened")
        kept.mkdir()
        os.environ["HOME"] = scratch
        os.chdir(kept)
        write_store(server)
        os.chdir(shutil.copytree(kept, opened))  # Opening it recovers the killed job.
        (kept / "contents.json").write_text(json.dumps(contents()))
        shutil.make_archive(str(archive.with_suffix("")), "zip", kept)
    server.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
