"""An MCP server's question in a real kernel. It needs an extra, unlike ``test_kernel.py``."""

import sys

import pytest
from support import MCP_SERVER
from support.server import calls, reports

pytest.importorskip("mcp")
pytest_plugins = ["support.kernel"]


def test_an_elicitation_is_answered_in_a_form(page, server):
    server.script = lambda seen: (
        reports({"told": seen.tool_results[0]})
        if seen.tool_results
        else calls("mcp__s__paint", thing="door")
    )
    arguments = [MCP_SERVER, "stdio"]
    mcp = {"s": {"command": sys.executable, "args": arguments, "startup_timeout_sec": 120}}
    role = f"nbagents.Role('painter', 'Paints.', '', mcp_servers={mcp})"
    blocked = page.start(f"print(df[:1].agents.map('{{text}}', role={role}).told[0])")
    page.sees("Which colour for the door?")
    page.click("Answer")
    page.sees("Colour: enter text.")
    page.type("text", "teal")
    page.click("Answer")
    assert "teal" in page.finish(blocked).printed
