"""A real MCP server for tests: `stdio`, or `http` on a free loopback port that it prints."""

import asyncio
import datetime
import json
import os
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("tests", log_level="ERROR")


class Colour(BaseModel):
    colour: str


def which_colour(thing: str) -> Elicit[Colour]:
    return Elicit(f"Which colour for the {thing}?", Colour)


REGIONS = [{"const": "eu-1", "title": "Europe"}, {"const": "us-1", "title": "United States"}]
TABLES = [{"const": "ord", "title": "Orders"}, {"const": "inv", "title": "Invoices"}]
WIPE = "Empty the old database once the copy is complete. " * 4 + "It cannot be brought back."


class Migration(BaseModel):
    day: datetime.date
    region: str = Field(json_schema_extra={"oneOf": REGIONS})
    tables: list[str] = Field(["ord"], json_schema_extra={"items": {"anyOf": TABLES}})
    wipe: bool = Field(True, description=WIPE)
    copies: int = Field(3, ge=1)


def which_migration() -> Elicit[Migration]:
    return Elicit("How shall the database move?", Migration)


@server.tool()
def migrate(plan: Annotated[Migration, Resolve(which_migration)]) -> str:
    return f"{plan.day} {plan.region} {'+'.join(plan.tables)} wipe={plan.wipe} {plan.copies}"


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> int:
    """Return the length of a request header, since its text would be redacted."""
    return len(context.request_context.request.headers.get(name, ""))


@server.tool()
def paint(thing: str, choice: Annotated[Colour, Resolve(which_colour)]) -> str:
    return f"{choice.colour} {thing}"


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def die() -> str:
    os._exit(1)


def refuse_discovery():
    """Answer the client's first request as a server from before 2026 does."""
    request = json.loads(os.read(0, 65536))
    error = {"code": -32601, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "http":
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run(
            [listener]
        )
    else:
        if sys.argv[1] == "older":
            refuse_discovery()
        server.run()
