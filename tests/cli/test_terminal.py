"""A script in a terminal or a pipe: the progress line, and requests at the prompt."""

import os
import re
import select
import signal
import time

import pytest
from support import MCP_SERVER, python, until
from support.server import Say, calls, reports

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")

SCRIPT = """
import sys
@nbagents.tool(approval=True)
def refund(order: str):
    "Refund an order."
    return "refunded"
df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range({rows})]}})
try:
    print(list(df.agents.map("{{text}}", max_concurrency=1, {options}).told))
except KeyboardInterrupt:
    print("interrupted")
"""
STEPS = """
import sys
df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range({rows})], "ok": True}})
asked = {{name: name + " {{text}}" for name in "ABC"}}
model = nbagents.OpenAIModel("standin", price=(10, 0))
df.agents.evaluate(asked, truth="ok", output_schema={{"ok": bool}}, model=model)
print("over", file=sys.stderr)
"""


class Terminal:
    """Runs the script with a terminal for input and errors. Its output goes to a pipe."""

    def __init__(self, code):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 120))
        self.process = python(code, stdin=theirs, stderr=theirs)
        self._theirs, self.screen, self._seen = theirs, "", 0

    def waits_for(self, text):
        def shown():
            while select.select([self._ours], [], [], 0)[0]:
                self.screen += os.read(self._ours, 65536).decode(errors="replace")
            return text in self.screen[self._seen :]

        until(shown)
        self._seen = self.screen.index(text, self._seen) + len(text)

    def answers(self, prompt, reply):
        self.waits_for(prompt)
        os.write(self._ours, reply.encode())

    def printed(self):
        return self.process.communicate()[0].strip()

    def close(self):
        with self.process:
            self.process.kill()
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture
def terminal():
    opened = []

    def start(rows, options="tools=[refund]", script=SCRIPT):
        opened.append(Terminal(script.format(rows=rows, options=options)))
        return opened[-1]

    yield start
    for one in opened:
        one.close()


def uses(tool, /, **arguments):
    return lambda seen: (
        reports({"told": seen.tool_results[0]}) if seen.tool_results else calls(tool, **arguments)
    )


def test_the_prompt_approves_denies_and_approves_for_the_whole_job(server, terminal):
    server.script = uses("refund", order="7")
    user = terminal(5)
    user.waits_for("! Approval needed in Ash [default] (row-1)")
    user.answers("[n] deny: ", "\n")
    user.answers("Type y, a or n.", "y\n")
    user.answers("Birch", "n\n")
    user.answers("Reason", "too late\n")
    user.answers("Cedar", "\x04")
    user.answers("Elm", "a\n")
    user.waits_for("5/5 done")
    told = user.printed().split(", ")
    assert ["refunded" in text for text in told] == [True, False, False, True, True]
    assert "too late" in told[1]
    assert "closed without an answer" in told[2]


def test_the_steps_of_one_call_share_a_line_on_a_terminal_and_in_a_log(server, terminal):
    server.script = lambda seen: Say({"ok": True}, tokens=(1000, 0))
    user = terminal(2, script=STEPS)
    for text in ("step 1, 2/2", "$0.02 in all", "step 2, 2/2", "$0.04 in all", "over"):
        user.waits_for(text)
    line, after, *_ = user.screen.split("\n")
    assert re.match(r"standin: step 3, 2/2 done.* \$0.06 in all", line.strip().split("\r")[-1])
    assert after.strip() == "over"

    with python(STEPS.format(rows=3)) as process:
        line, after = process.communicate()[1].splitlines()
    assert re.match(r"standin: step 3, 3/3 done.* \$0.03 in all", line)


def test_a_question_takes_an_answer_and_cannot_redraw_the_terminal(server, terminal):
    server.script = uses("ask_user", question="Which year?\x1b[2J")
    user = terminal(1, "role='explorer'")
    user.answers("Your answer", "1999\n")
    assert user.printed() == "['1999']"
    assert r"Which year?\x1b[2J" in user.screen


def test_an_elicitation_asks_for_each_field_until_the_answer_fits(server, terminal):
    pytest.importorskip("mcp")
    server.script = uses("mcp__s__paint", thing="door")
    mcp = f"dict(command=sys.executable, args=[{MCP_SERVER!r}, 'stdio'], startup_timeout_sec=120)"
    user = terminal(1, f"role=nbagents.Role('painter', 'Paints.', '', mcp_servers=dict(s={mcp}))")
    user.answers("Which colour for the door?", "y\n")
    user.answers("Colour [text]: ", "\n")
    user.answers("Colour: enter text.", "teal\n")
    assert "teal" in user.printed()


def test_a_form_shows_titles_and_defaults_and_asks_again_for_a_wrong_date(server, terminal):
    pytest.importorskip("mcp")
    server.script = uses("mcp__s__migrate")
    mcp = f"dict(command=sys.executable, args=[{MCP_SERVER!r}, 'stdio'], startup_timeout_sec=120)"
    user = terminal(1, f"role=nbagents.Role('mover', 'Moves.', '', mcp_servers=dict(s={mcp}))")
    user.answers("[n] deny: ", "y\n")
    user.answers("Day [a date", "31/01/2030\n")
    user.answers("Day: enter a date", "2030-01-31\n")
    user.answers("2. United States", "2\n")
    user.answers("Enter for Orders", "1, invoices\n")
    user.answers("Wipe [yes/no; Enter for yes]", "\n")
    user.answers("Enter for 3", "\n")
    assert "2030-01-31 us-1 ord+inv wipe=True 3" in user.printed()
    assert "cannot be brought back." in user.screen


def test_an_interrupt_at_the_prompt_stops_the_job_and_asks_no_more(server, terminal):
    server.script = uses("refund", order="7")
    user = terminal(3)
    user.waits_for("[n] deny: ")
    time.sleep(1)  # CPython sees a signal that comes just before input() reads only after Enter.
    user.process.send_signal(signal.SIGINT)
    user.waits_for("paused")
    assert user.printed() == "interrupted"
    assert user.screen.count("Approval needed") == 1


def test_in_a_pipe_nobody_is_asked_and_the_log_gets_plain_lines(server):
    server.script = uses("refund", order="7")
    out, log = python(SCRIPT.format(rows=2, options="tools=[refund]")).communicate()
    assert out.count("nobody can be asked") == 2
    assert "standin: 2/2 done, 0 failed, 0 reused, cost unknown" in log
    assert re.search(r"[1-9][\d,]* tokens", log)
    assert "\r" not in log
