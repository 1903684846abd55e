"""A real kernel of this interpreter, and just enough of a notebook page to use its widgets."""

import html
import queue
import re
import sys
import tempfile
import time
from dataclasses import dataclass, field

from jupyter_client import KernelManager

WIDGET = "application/vnd.jupyter.widget-view+json"


def words(markup):
    """Return the text that a browser would show for some HTML."""
    bare = re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S)
    return " ".join(html.unescape(bare).split())


@dataclass
class Cell:
    printed: str = ""
    displays: list = field(default_factory=list)  # the bundles, as a notebook would save them
    ever_live: bool = False
    reply: dict | None = None
    idle: bool = False

    @property
    def summary(self):
        return " ".join(words(bundle.get("text/html", "")) for bundle in self.displays)


class Frontend:
    def __init__(self):
        self.manager, self._sockets = KernelManager(), tempfile.TemporaryDirectory()
        if sys.platform != "win32":  # Another test could take a port before the kernel binds it.
            self.manager.transport, self.manager.ip = "ipc", f"{self._sockets.name}/kernel"
        self.manager.kernel_spec.argv[0] = sys.executable
        self.manager.start_kernel()
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.models = {}  # the state of each open widget
        self.traffic = []  # when each widget message was sent
        self.root = None  # of the dashboard that was displayed last
        self._cells, self._bundles, self._handled = {}, {}, set()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()

    def start(self, code, *, attended=True):
        """Queue a cell, as Run All does."""
        cell = self._cells[self.client.execute(code, allow_stdin=attended)] = Cell()
        return cell

    def finish(self, cell, status="ok", seconds=90):
        self.until(lambda: cell.reply and cell.idle, seconds)
        assert cell.reply["status"] == status, "\n".join(cell.reply.get("traceback", ()))
        return cell

    def run(self, code, **options):
        return self.finish(self.start(code, **options))

    def recover(self, code="pass"):
        """Run code after an error. For a moment the kernel drops new cells with the queued ones."""
        while True:
            cell = self.start(code)
            if self.until(lambda cell=cell: cell.reply)["status"] == "ok":
                return

    def until(self, condition, seconds=90):
        """Read the kernel's messages until a condition holds. The limit only ends a hung test."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"it never held; the page reads: {self.text()}"
            self._read()
        return value

    def sees(self, text):
        self.until(lambda: text in self.text())

    def widgets(self, start=None):
        """Yield the id and state of each widget on view, in order."""
        if state := self.models.get(start := start or self.root):
            yield start, state
            for child in state.get("children", ()):
                yield from self.widgets(child.removeprefix("IPY_MODEL_"))

    def text(self):
        shown = (state for _, state in self.widgets() if state["_model_name"] == "HTMLModel")
        return words(" ".join(state["value"] for state in shown))

    def find(self, nth=0, **traits):
        def found():
            return [id for id, state in self.widgets() if traits.items() <= state.items()][nth:]

        return self.until(found)[0]

    def buttons(self):
        return [s["description"] for _, s in self.widgets() if s["_model_name"] == "ButtonModel"]

    def turn_to(self, side):
        sides = ["Results", "Agents", "Fold"]
        if self.models[switch := self.find(_options_labels=sides)]["index"] != sides.index(side):
            self.set(switch, index=sides.index(side))

    def entries(self):
        """Turn to the agents, and return the name of the button on view in each place."""
        self.turn_to("Agents")
        places = [s for _, s in self.widgets() if "nba-place" in s["_dom_classes"]]
        last = [place["children"][-1].removeprefix("IPY_MODEL_") for place in places]
        return [self.models[button]["description"] for button in last]

    def click(self, name, nth=0, wait=True):
        button = self.find(nth, description=name)
        if name.startswith(("Approve", "Answer", "Deny")):
            time.sleep(0.5)  # Any sooner after the last decision, it would be a double click.
        self._send(button, wait, method="custom", content={"event": "click"})

    def set(self, widget, **state):
        self.models[widget] |= state
        self._send(widget, method="update", state=state, buffer_paths=[])

    def type(self, placeholder, text):
        self.set(self.find(placeholder=placeholder), value=text)

    def search(self, text):
        self.type("Find by name, UUID, item or status", text)
        return self.entries()

    def pick(self, text):
        """Search for an agent, and click the first entry."""
        self.click(self.search(text)[0])

    def _send(self, widget, wait=True, **data):
        message = self.client.session.msg("comm_msg", {"comm_id": widget, "data": data})
        self.client.shell_channel.send(message)
        self.until(lambda: not wait or message["header"]["msg_id"] in self._handled)

    def _read(self):
        while self.client.shell_channel.msg_ready():
            reply = self.client.get_shell_msg()
            self._cells.get(reply["parent_header"]["msg_id"], Cell()).reply = reply["content"]
        try:
            message = self.client.get_iopub_msg(timeout=0.02)
        except queue.Empty:
            return
        kind, content = message["msg_type"], message["content"]
        cell = self._cells.get(parent := message["parent_header"].get("msg_id"), Cell())
        if kind.startswith("comm_"):
            self.traffic.append(message["header"]["date"].timestamp())
            self._comm(kind, content["comm_id"], content["data"])
        elif kind == "stream":
            cell.printed += content["text"]
        elif kind == "status" and content["execution_state"] == "idle":
            cell.idle = True
            self._handled.add(parent)
        elif kind in ("display_data", "execute_result"):
            cell.displays.append(bundle := content["data"])
            self._bundles.setdefault(content.get("transient", {}).get("display_id"), []).append(
                bundle
            )
            if WIDGET in bundle:
                cell.ever_live, self.root = True, bundle[WIDGET]["model_id"]
        elif kind == "update_display_data":
            for bundle in self._bundles[content["transient"]["display_id"]]:
                bundle.clear()
                bundle.update(content["data"])

    def _comm(self, kind, widget, data):
        if kind == "comm_close":
            self.models.pop(widget, None)
        elif kind == "comm_open" or data["method"] == "update":
            self.models.setdefault(widget, {}).update(data["state"])


def within(widget, kind):
    found = [widget] * isinstance(widget, kind)
    return found + [one for child in getattr(widget, "children", ()) for one in within(child, kind)]
