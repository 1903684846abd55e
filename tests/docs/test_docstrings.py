"""Every example in a docstring runs, in a folder of its own, against the loopback server.

An example may use the names of ``Prepared``. Output is checked where the example shows some.
"""

import ast
import asyncio
import doctest
import inspect
import json
import re
import socket
import warnings
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from support import codex_support, until
from support.judges import in_order
from support.server import calls, reports
from test_public_api import is_called, public

import nbagents
import nbagents.testing

pytest_plugins = ["support.kernel"]

TEAMS = ["billing", "shipping"]
DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def docstrings(node, name):
    """Yield each docstring with an example. Reading the source imports no extra."""
    if ">>>" in (text := ast.get_docstring(node) or ""):
        yield pytest.param(text, id=name or "module")
    for child in node.body:
        if isinstance(child, DOCUMENTED):
            yield from docstrings(child, f"{name}.{child.name}".lstrip("."))


DOCSTRINGS = [
    found
    for path in sorted(Path(nbagents.__file__).parent.rglob("*.py"))
    for found in docstrings(ast.parse(path.read_bytes()), "")
]


def answer(seen):
    if seen.prompt.startswith("Refund"):
        return reports({"ok": True}) if seen.tool_results else calls("refund")
    if seen.prompt.startswith("How many people"):
        return {"staff": {"value": 17, "quote": "employs 17 people", "source": "row"}}
    if seen.prompt.startswith("Rank the rows"):
        return in_order(seen)
    if "citations" in json.dumps(seen.body):
        cited = json.loads(next(x for x in seen.prompt.split("\n") if x.startswith('{"')))["id"]
        return {"summary": f"Late parcels [{cited}].", "citations": [cited]}
    return None


class Prepared(dict):
    """The names that examples take for granted. Each is made when an example first reads it."""

    def __init__(self, text):
        super().__init__(nbagents=nbagents, pd=pd, warnings=warnings, __name__="example")
        self.update({name: getattr(nbagents.testing, name) for name in nbagents.testing.__all__})
        self["registry"] = {"Acme": SimpleNamespace(employees=12)}
        self.text, self.grouped = text, "by_team" in text

    def __missing__(self, name):
        if not (make := getattr(self, f"make_{name}", None)):
            raise KeyError(name)
        return self.setdefault(name, make())

    def make_df(self):
        bodies = [f"Parcel {number} is late." for number in range(20)]
        df = pd.DataFrame({"body": bodies, "text": bodies, "subject": "Parcel", "company": "Acme"})
        return df.assign(team=self["truth"]) if self.grouped else df

    def make_files(self):
        return pd.read_csv("files.csv")

    def labelled(self, instruction):
        return self["df"].agents.map(instruction, output_schema={"team": TEAMS})

    def make_out(self):
        return self.labelled("Which team? {body}")

    def make_first(self):
        return self["out"]

    def make_second(self):
        return self.labelled("Who should answer? {body}")

    def make_job(self):
        if "job.approvals" not in self.text:
            return self["out"].agents.job

        @nbagents.tool(approval=True)
        def refund():
            return "refunded"

        job = self["df"][:1].agents.submit("Refund {body}", tools=[refund])
        until(lambda: job.approvals)
        return job

    def make_job_id(self):
        return self["job"].id[:8]

    def make_truth(self):
        return pd.Series(TEAMS * 10)

    def make_audit(self):
        self["truth"].rename("label").to_csv("labelled.csv")
        audit = self["out"].agents.audit("team", n=20)
        audit.record(self["truth"])
        return audit

    def make_survey(self):
        return pd.DataFrame({"text": [f"Parcel {number} is late." for number in range(40)]})

    def make_gold(self):
        return self["df"].assign(label=self["truth"])

    def make_evaluation(self):
        task = {"truth": "label", "output_schema": {"team": TEAMS}}
        return self["gold"].agents.evaluate({"short": "Team? {body}"}, **task)

    def make_by_team(self):
        return self["df"].agents.reduce("What goes wrong in {body}?", by="team")

    def make_lead(self):
        lead = nbagents.chat()
        lead.send("Hello")
        return lead

    def make_workspace(self):
        return nbagents.Workspace(progress=False)

    def make_agents(self):
        return pytest.importorskip("agents")

    def make_billing(self):
        return self["agents"].Agent("Billing")

    def make_shipping(self):
        return self["agents"].Agent("Shipping")

    def run(self, source):
        """Run a statement as a notebook would, ``await`` included."""
        code = compile(source, "<example>", "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if (waiting := eval(code, self)) is not None:
            asyncio.run(waiting)


IN_A_NOTEBOOK = re.compile(r">>> (audit\.show|.*\.review)\(\)")
NOTEBOOK_NAMES = """
from nbagents.testing import ScriptedModel
first, second = (
    df.agents.map("{text}", output_schema={"ok": bool}, model=ScriptedModel({"ok": ok}))
    for ok in (True, False)
)
audit = first.agents.audit("ok")
audit.record({0: False})
"""


@pytest.fixture
def project(server, folder, monkeypatch, request, text):
    """The files that examples name, a model with a price, and no way to any other server."""
    if IN_A_NOTEBOOK.search(text):  # Its kernel starts before other sockets are refused.
        request.getfixturevalue("page")
    server.script = answer
    monkeypatch.setenv("NBAGENTS_MODEL", "gpt-5-mini")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (folder / "files.csv").write_text("path,area\nshop.py,security\n")
    (Path.home() / "code" / "shop").mkdir(parents=True)
    connect = socket.socket.connect

    def only_to_the_server(self, address):
        assert address == ("127.0.0.1", server.port), f"an example reached for {address}"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", only_to_the_server)
    yield
    for job_id in nbagents.jobs().query("status == 'running'").id:
        nbagents.job(job_id).cancel()


def test_every_public_function_and_class_has_an_example_among_those_that_run(folder):
    def examples(text):
        return inspect.cleandoc(text or "").partition(">>>")[2]

    run = {examples(found.values[0]) for found in DOCSTRINGS}
    called = {name: value for name, value in public(folder) if is_called(value)}
    assert [name for name, v in called.items() if examples(v.__doc__) not in run] == []


@pytest.mark.usefixtures("project")
@pytest.mark.filterwarnings("ignore:The cascade saved nothing")  # The examples have 20 rows.
@pytest.mark.parametrize("text", DOCSTRINGS)
def test_the_example_runs(text, server, folder, monkeypatch, capsys, request):
    if "nbagents.Codex(" in text:
        codex_support.binary()
        codex_support.offline_home(folder, server, monkeypatch)
        server.script = codex_support.scripted(lambda seen: "Yes.")
    if IN_A_NOTEBOOK.search(text):
        page = request.getfixturevalue("page")
        page.run(NOTEBOOK_NAMES)
        source = "".join(e.source for e in doctest.DocTestParser().get_examples(text))
        assert page.run(source).displays
        return
    names = Prepared(text)
    for example in doctest.DocTestParser().get_examples(text):
        capsys.readouterr()
        names.run(example.source)
        got = capsys.readouterr().out
        assert not example.want or doctest.OutputChecker().check_output(example.want, got, 0), got
