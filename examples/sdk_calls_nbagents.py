"""An agent of the OpenAI Agents SDK works through a CSV file by calling ``nbagents mcp``.

It needs the agents-sdk and mcp extras and OPENAI_API_KEY. It writes reviews.csv, and an export
beside it, in the current folder. No traces are uploaded.
"""

import asyncio
import os
import sys
from pathlib import Path

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStdio

# Made-up data, written for this example.
REVIEWS = """\
id,review
r1,The kettle boils fast and looks good.
r2,The handle came off in the first week.
r3,It does the job.
"""


async def main() -> None:
    if not (reviews := Path("reviews.csv")).exists():
        reviews.write_text(REVIEWS)
    # An MCP server inherits few variables, and its workers need those that choose their model.
    env = {
        key: value for key, value in os.environ.items() if key.startswith(("OPENAI_", "NBAGENTS_"))
    }
    params = {"command": sys.executable, "args": ["-m", "nbagents", "mcp"], "env": env}
    # One call lasts as long as its whole job, and the SDK waits 5 seconds by default.
    async with MCPServerStdio(
        params, name="nbagents", client_session_timeout_seconds=3600
    ) as tools:
        analyst = Agent(
            name="analyst",
            instructions="For work on each row of a file, call spawn_agents_on_csv once.",
            mcp_servers=[tools],
        )
        result = await Runner.run(
            analyst,
            "Label each review in reviews.csv (columns: id, review) as positive, neutral or "
            "negative. Tell me how many rows were done, and where the results are.",
            run_config=RunConfig(tracing_disabled=True),
        )
    print(result.final_output)


asyncio.run(main())
