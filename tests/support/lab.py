"""A real JupyterLab on loopback, driven through Chromium.

A test module sets ``pytest_plugins = ["support.lab"]`` and takes the fixture ``lab``::

    page = lab.open("out = df.agents.map('{text}')", "print(len(out))")
    lab.run_all()
    expect(lab.output(1)).to_contain_text("5")
"""

import json
import os
import secrets
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from support import require, until

PATIENCE_MS = 90_000  # It only ends a test that has hung.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # follows emulate_media
    "docmanager-extension/plugin": {"autosave": False},
    "extensionmanager-extension/plugin": {"enabled": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
# Parts of JupyterLab that have no bearing on a cell's output, and take time to start.
UNUSED = [
    "apputils-extension:splash",
    "celltags-extension",
    "completer-extension",
    "console-extension",
    "csvviewer-extension",
    "debugger-extension",
    "extensionmanager-extension",
    "fileeditor-extension",
    "help-extension",
    "inspector-extension",
    "launcher-extension",
    "lsp-extension",
    "metadataform-extension",
    "pluginmanager-extension",
    "running-extension",
    "settingeditor-extension",
    "terminal-extension",
    "toc-extension",
    "tooltip-extension",
]


@dataclass(frozen=True)
class Jupyter:
    url: str
    token: str
    root: Path

    def api(self, path, method="GET"):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(f"{self.url}api/{path}", headers=headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")


@pytest.fixture(scope="session")
def jupyter(tmp_path_factory):
    """One JupyterLab server for the whole run, with news and update checks off."""
    require("chromium-headless-shell")
    home, token = tmp_path_factory.mktemp("jupyter"), secrets.token_hex(16)
    (root := home / "notebooks").mkdir()
    for name, values in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    (config := home / ".jupyter" / "labconfig").mkdir(parents=True)
    disabled = {f"@jupyterlab/{name}": True for name in UNUSED}
    (config / "page_config.json").write_text(json.dumps({"disabledExtensions": disabled}))
    ours = ("OPENAI_", "AZURE_OPENAI_", "NBAGENTS_", "CODEX_", "JUPYTER", "XDG_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {
        "HOME": str(home),
        "JUPYTER_TOKEN": token,
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        "--expose-app-in-browser",
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        yield Jupyter(until(lambda: _address(home, process), 120), token, root)
    finally:
        process.terminate()
        process.wait()


def _address(home, process):
    assert process.poll() is None, (home / "log").read_text()
    for path in home.glob("runtime/jpserver-*.json"):
        if (text := path.read_text()).endswith("}"):
            return json.loads(text)["url"]
    return None


@pytest.fixture
def lab(jupyter, server, folder):
    """A browser at laptop size. Its kernels work in the test's folder, with ``server`` as model."""
    expect.set_options(timeout=PATIENCE_MS)
    # Playwright keeps an event loop running on this thread, so it must not outlive the test.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch_persistent_context(
            jupyter.root.with_name("chromium"),  # It caches JupyterLab's compiled scripts.
            executable_path=require("chromium-headless-shell"),
            args=CHROMIUM_FLAGS,
            viewport={"width": 1366, "height": 900},
        )
        [page] = browser.pages
        page.set_default_timeout(PATIENCE_MS)
        yield Lab(jupyter, page, server, folder)
        browser.close()
    for session in jupyter.api("sessions"):
        jupyter.api(f"sessions/{session['id']}", "DELETE")


class Lab:
    def __init__(self, jupyter, page, server, folder):
        self.jupyter, self.page = jupyter, page
        self.path = jupyter.root / f"{secrets.token_hex(4)}.ipynb"
        self._setup = (
            f"import os; os.chdir({str(folder)!r}); "
            f"os.environ.update(OPENAI_BASE_URL={server.url!r}, NBAGENTS_MODEL='standin'); "
            "import pandas as pd, nbagents"
        )

    def open(self, *cells):
        """Open a new notebook of these cells, with ``pd`` and ``nbagents`` imported already."""
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        notebook.cells = [nbformat.v4.new_code_cell(source) for source in cells]
        nbformat.write(notebook, self.path)
        place = f"lab/workspaces/{self.path.stem}/tree/{self.path.name}"
        self.page.goto(f"{self.jupyter.url}{place}?token={self.jupyter.token}")
        self._prepare()
        return self.page

    def reload(self):
        self.page.reload()
        self._connected()

    def restart(self):
        """Start a fresh kernel."""
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self._prepare()

    def command(self, name, **arguments):
        """Start a JupyterLab command, without waiting for it."""
        run = "([name, args]) => { jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(run, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, index):
        select = "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }"
        self.page.evaluate(select, index)
        self.command("notebook:run-cell")

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def save(self):
        """Save the notebook, and return it as it is on disk."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.path, 4)

    def output(self, index):
        """Return the locator of a cell's output area."""
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(index).locator(".jp-OutputArea")

    def turn_to(self, side, index):
        """Press "Results", "Agents" or "Fold" on a cell's dashboard."""
        self.output(index).locator(".nba-switch").get_by_role("button", name=side).click()

    def agents(self, index):
        """Turn a cell's dashboard to its agents, and return the locator of those on view."""
        self.turn_to("Agents", index)
        return self.output(index).locator(".nba-list .nba-entry").filter(visible=True)

    def _connected(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            "?.connectionStatus === 'connected'"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def _prepare(self):
        self._connected()
        reply = self.page.evaluate(
            """async code => (await jupyterapp.shell.currentWidget.sessionContext.session.kernel
                .requestExecute({code, store_history: false}).done).content""",
            self._setup,
        )
        assert reply["status"] == "ok", reply
