"""Tools on the caller's event loop, and the example notebook, in a real kernel."""

import asyncio
import json
import re

import nbclient
import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from support import ROOT, rows
from support.acting import each_row
from support.server import calls, reports

import nbagents
from nbagents.testing import call

SET_UP = """
import asyncio, pandas as pd, nbagents
from nbagents.testing import ScriptedModel
from nbagents.testing import call

async def shout(reader, writer):
    while line := await reader.readline():
        writer.write(line.upper())

listener = await asyncio.start_server(shout, "127.0.0.1", 0)
reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
turn = asyncio.Lock()

@nbagents.tool(caller_loop=True)
async def ask(text: str):
    print("asking", flush=True) if text == "hang" else None
    await asyncio.sleep(600 if text == "hang" else 0.1)
    async with turn:
        writer.write(text.encode() + b"\\n")
        return (await reader.readline()).decode().strip()

nbagents.configure(progress=False)
model = ScriptedModel(lambda t: {"got": t.tool_results[0]} if t.number else call("ask", text=t.prompt))
def submit(*texts):
    return pd.DataFrame({"text": texts}).agents.submit("{text}", tools=[ask], model=model)
def blocking(*texts):
    return pd.DataFrame({"text": texts}).agents.map("{text}", tools=[ask], model=model)
"""  # noqa: E501


@pytest.fixture
def kernel():
    manager, client = start_new_kernel(startup_timeout=120)
    client.execute(SET_UP)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def shown(client, last):
    """Return the words that cells print and the errors that they raise, up to a word."""
    words = []
    while last not in words:
        content = client.get_iopub_msg(timeout=120)["content"]
        words += content.get("text", content.get("ename", "")).split()
    return words


def test_a_client_on_the_notebooks_loop_serves_rows_and_queued_cells_run_in_order(kernel):
    _, client = kernel
    for cell in [
        'print(*blocking("a", "b")["got"])',
        'print("queued")',
        'print(*(await submit("c"))["got"])',
        'await asyncio.sleep(0); print(*submit("d").result()["got"])',
        "print(asyncio.run.__module__, 'end')",
    ]:
        client.execute(cell)
    assert shown(client, "end") == ["A", "B", "queued", "C", "D", "asyncio.runners", "end"]


def test_an_interrupt_leaves_the_kernel_and_the_client_working(kernel):
    manager, client = kernel
    client.execute('blocking("hang")', stop_on_error=False)
    shown(client, "asking")
    manager.interrupt_kernel()
    client.execute('print(*blocking("a")["got"], "end")')
    assert shown(client, "end") == ["KeyboardInterrupt", "A", "end"]


def test_a_click_on_the_dashboard_arrives_while_the_loop_is_entered_again(kernel):
    _, client = kernel
    client.execute("nbagents.configure(progress=True)")
    client.execute("ask = nbagents.tool(ask, caller_loop=True, approval=True)")
    client.execute('print(*blocking("a")["got"])')
    content = {}
    while content.get("data", {}).get("state", {}).get("description") != "Approve":
        content = client.get_iopub_msg(timeout=120)["content"]
    client.execute('print("queued")')
    click = {"method": "custom", "content": {"event": "click"}}
    message = client.session.msg("comm_msg", {"comm_id": content["comm_id"], "data": click})
    client.shell_channel.send(message)
    assert shown(client, "queued") == ["A", "queued"]


def run_on_its_loop():
    @nbagents.tool(caller_loop=True)
    async def where():
        return id(asyncio.get_running_loop())

    out = rows(1).agents.map("{text}", tools=[where], model=each_row(lambda _: call("where")))
    return int(out["got"][0])


def test_a_blocking_call_among_other_tasks_leaves_their_loop_sound():
    async def blocker():
        return run_on_its_loop() == id(asyncio.get_running_loop())

    async def main():
        return await asyncio.gather(blocker(), *(asyncio.sleep(0, n) for n in range(3)))

    assert asyncio.run(main()) == [True, 0, 1, 2]


def test_without_a_running_loop_the_tool_still_runs():
    assert run_on_its_loop()


def test_a_loop_that_cannot_be_entered_again_points_to_await(monkeypatch):
    class Foreign(asyncio.AbstractEventLoop):
        """Like uvloop, it is not built on asyncio's own loop."""

    asyncio._set_running_loop(Foreign())
    try:
        with pytest.raises(nbagents.AgentsError, match="await job"):
            run_on_its_loop()
    finally:
        asyncio._set_running_loop(None)


def test_the_file_audit_notebook_runs(server):
    def auditor(seen):
        if not seen.tool_results:
            return calls("read_file", path=re.search(r"Read (\S+)", seen.prompt)[1])
        lines = [
            line for line in seen.tool_results[0].splitlines() if "debug" in line or "false" in line
        ]
        return reports({"offending_line": lines[0] if lines else None, "compliant": not lines})

    server.script = auditor
    notebook = nbformat.read(ROOT / "notebooks" / "file_audit.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(findings.to_json(orient='records'))"))
    nbclient.execute(notebook, timeout=200)
    findings = json.loads(notebook.cells[-1].outputs[0].text)
    assert [row["path"] for row in findings if not row["compliant"]] == ["mailer.ini"]
    assert len(server.requests) == 2 * (3 + 1)  # Only the mended file is audited twice.
