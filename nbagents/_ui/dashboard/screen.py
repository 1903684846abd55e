"""A job's place in a notebook: live while something happens, then a static summary."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.display import display

from nbagents._core.errors import AgentsError
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview
from nbagents._ui.dashboard.results import Results
from nbagents._ui.line import describe

if TYPE_CHECKING:
    from nbagents._ui.dashboard.panel import Dashboard
    from nbagents._ui.widgets import Action

_TICK_SECONDS, _SLOWEST_TICK_SECONDS = 0.25, 2.0
_CPU_SHARE = 0.03  # the most that drawing may take from the job


def bundle(controls: Controls, html: str) -> dict[str, Any]:
    state = controls.state
    line = f"Job {state.info.id[:8]}, {state.info.model}: {describe(state)}"
    return {"text/html": html, "text/plain": line}


def show_summary(controls: Controls) -> None:
    display(bundle(controls, overview.summary(controls)), raw=True)


class Screen:
    """One job's output in a notebook, and the thread that redraws it.

    Without ``clickable`` it is plain HTML. A ``passing`` one leaves nothing behind.
    """

    def __init__(
        self,
        controls: Controls,
        *,
        on_close: Callable[[Screen], None],
        clickable: bool,
        hint: str = "",
        passing: bool = False,
    ) -> None:
        self.controls, self._on_close, self._passing = controls, on_close, passing
        self._lock = threading.RLock()
        self._outputs: list[str] = []
        self._results = Results(controls)
        self._ticking = self._acting = self._closed = False
        self._ends = passing  # It closes when the work in hand is over.
        self._dashboard: Dashboard | None = None
        if clickable:
            from nbagents._ui.dashboard.panel import Dashboard

            self._dashboard = Dashboard(controls, self._perform, self.close, hint)

    def owns(self, comm_id: str) -> bool:
        return (dashboard := self._dashboard) is not None and dashboard.maker.owns(comm_id)

    def show(self, *, new_run: bool = False) -> bool:
        """Display it in the current cell. Returns False if it has closed."""
        with self._lock:
            if self._closed:
                return False
            self._ends = self._ends or new_run or self.controls.running()
            if new_run:
                self._results = Results(self.controls)
            if not self._acting:  # A button started the run, so it is on view already.
                self._draw(at_once=True)
                self._outputs.append(uuid.uuid4().hex)
                display(self._live(), raw=True, display_id=self._outputs[-1])
            self.wake()
            return True

    def wake(self) -> None:
        """Keep it up to date for as long as something happens."""
        with self._lock:
            if not (self._ticking or self._closed) and (self.busy() or self._ends):
                self._ticking = True
                threading.Thread(target=self._tick, name="nbagents-screen", daemon=True).start()

    def settle(self, *, may_close: bool = True) -> bool:
        """Draw the last state if the work is over, and say whether it is."""
        with self._lock:
            if self._closed:
                return True
            if self.busy():
                return False
            self._draw(at_once=True)
            if self._ends and may_close:
                self.close()
            return True

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._on_close(self)
            kept = self._dashboard.picker.keepsake() if self._dashboard else ""
            html = "" if self._passing else overview.summary(self.controls, self._results, kept)
            self._update(bundle(self.controls, html) if html else {"text/plain": ""})
            if self._dashboard:
                self._dashboard.close(html)
                self._dashboard = None

    def busy(self) -> bool:
        talking = self._dashboard is not None and self._dashboard.picker.awaits_reply
        return self.controls.running() or bool(self.controls.state.live) or talking

    def _tick(self) -> None:
        pause = _TICK_SECONDS
        while True:
            time.sleep(pause if self._dashboard else _SLOWEST_TICK_SECONDS)
            began = time.thread_time()
            with self._lock:
                # nbclient drops what comes between two cells, so there a waiting cell closes it.
                if self.settle(may_close=self._dashboard is not None):
                    self._ticking = False
                    return
                self._draw()
            affordable = (time.thread_time() - began) / _CPU_SHARE
            pause = min(max(_TICK_SECONDS, affordable), _SLOWEST_TICK_SECONDS)

    def _draw(self, *, at_once: bool = False) -> None:
        if self._dashboard is None:
            self._update(self._live())
            return
        try:
            self._dashboard.refresh(self._results, at_once=at_once)
        except Exception as error:  # A view that fails must not cost the user their result.
            self._dashboard.complain(str(error) if isinstance(error, AgentsError) else repr(error))

    def _live(self) -> dict[str, Any]:
        shown = bundle(self.controls, overview.summary(self.controls, self._results))
        if self._dashboard:
            view = {"version_major": 2, "version_minor": 0}
            view_of_root = view | {"model_id": self._dashboard.root.model_id}
            shown["application/vnd.jupyter.widget-view+json"] = view_of_root
        return shown

    def _update(self, shown: dict[str, Any]) -> None:
        for output in self._outputs:
            display(shown, raw=True, display_id=output, update=True)

    def _perform(self, action: Action) -> None:
        with self._lock:
            if dashboard := self._dashboard:
                self._acting, run = True, self.controls.run
                try:
                    dashboard.complain("")
                    action()
                    if self.controls.run is not run:
                        self.show(new_run=True)
                except AgentsError as error:
                    dashboard.complain(str(error))
                finally:
                    self._acting = False
                if not self._closed:
                    self._draw()
                    self.wake()
