"""A job's place in a notebook: its dashboard, and the summary that outlasts the kernel."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.display import display

from nbagents._core.errors import AgentsError
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview
from nbagents._ui.dashboard.results import Results
from nbagents._ui.line import describe
from nbagents._ui.output import NOTHING, Bundle, Output

if TYPE_CHECKING:
    from nbagents._ui.dashboard.panel import Dashboard
    from nbagents._ui.widgets import Action

_TICK_SECONDS, _SLOWEST_TICK_SECONDS = 0.25, 2.0
_SUMMARY_SECONDS = 3.0  # between updates of the summary under a dashboard
_CPU_SHARE = 0.03  # the most that drawing may take from the job


def bundle(controls: Controls, html: str) -> dict[str, Any]:
    state = controls.state
    line = f"Job {state.info.id[:8]}, {state.info.model}: {describe(controls)}"
    return {"text/html": html, "text/plain": line}


def show_summary(controls: Controls) -> None:
    display(bundle(controls, overview.summary(controls)), raw=True)


class Screen:
    """The output of one job, or of one call's steps, and the thread that redraws it.

    Without ``clickable`` it is plain HTML, and ends with the run. A ``passing`` one ends with the
    work in hand, and leaves nothing behind. ``clicks_wait`` says if a cell is keeping clicks away.
    """

    def __init__(
        self,
        controls: Controls,
        *,
        on_close: Callable[[Screen], None],
        clickable: bool,
        clicks_wait: Callable[[], bool],
        hint: str = "",
        passing: bool = False,
    ) -> None:
        self.controls, self._on_close, self._passing = controls, on_close, passing
        self._lock = threading.RLock()
        self._clicks_wait, self._summary_at = clicks_wait, 0.0
        self._results = Results(controls, may_lag=clickable)
        self._ticker: threading.Thread | None = None  # None once the last state is drawn
        self._acting = self._closed = self._used = False
        self._ends = passing or not clickable  # It closes when the work in hand is over.
        self._dashboard: Dashboard | None = None
        if clickable:
            from nbagents._ui.dashboard.panel import Dashboard

            self._dashboard = Dashboard(controls, self._perform, self._close, hint)
        self._output = Output(self._dashboard and self._dashboard.root)

    def owns(self, comm_id: str) -> bool:
        return (dashboard := self._dashboard) is not None and dashboard.maker.owns(comm_id)

    def show(self, *, new_run: bool = False) -> bool:
        """Display it in the current cell. Returns False if it has closed."""
        with self._lock:
            if self._closed:
                return False
            if new_run:
                self._results = Results(self.controls, may_lag=self._dashboard is not None)
            if not self._acting:  # A button started the run, so it is on view already.
                if self._dashboard:
                    self._dashboard.unfold(to_agents=self._passing)
                self._draw(at_once=True)
                self._output.show(self._summary())
            self.wake()
            return True

    def move_to(self, controls: Controls) -> None:
        """Put another step of the call in the place of the one on view."""
        with self._lock:
            self.controls, self._results = controls, Results(controls)
            if self._dashboard:
                self._dashboard.move_to(controls)
            self._draw(at_once=True)

    def fold(self) -> None:
        """Make room for the result of a call, unless the user has been at work here."""
        with self._lock:
            if self._dashboard and not self._used:
                self._dashboard.fold()

    def give_way(self) -> None:
        """Close as last drawn, unless at work: a later call has the job in a view of its own."""
        with self._lock:
            if not self._ticker:
                self.close(self._output.shown)

    def wake(self) -> None:
        """Keep it up to date for as long as something happens."""
        with self._lock:
            if not (self._ticker or self._closed) and (self.busy() or self._ends):
                self._ticker = threading.Thread(
                    target=self._tick, name="nbagents-screen", daemon=True
                )
                self._ticker.start()

    def settle(self, *, may_close: bool = True) -> bool:
        """Draw the last state if the work is over, and say whether it is."""
        with self._lock:
            if self._closed:
                return True
            if self.busy():
                return False
            self._draw(at_once=True)
            if self._results.tally.lag:
                self.wake()
                return False
            self._ticker = None
            if self._ends and may_close:
                self.close()
            return True

    def close(self, summary: Bundle | None = None) -> None:
        """Leave only the summary. With an edit that is not saved, it stays until it is closed."""
        with self._lock:
            if self._dashboard and self._dashboard.unsaved:
                self._ends = self._passing = False
            else:
                self._close(summary)

    def _close(self, summary: Bundle | None = None) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._on_close(self)
            self._output.close(summary := summary or self._summary())
            if self._dashboard:
                self._dashboard.close(summary.get("text/html", ""))
                self._dashboard = None

    def busy(self) -> bool:
        talking = self._dashboard is not None and self._dashboard.picker.awaits_reply
        controls, lags = self.controls, bool(self._results.tally.lag)
        live = any(job.state.live for job in controls.jobs())
        return controls.in_call() or controls.running() or live or talking or lags

    def _tick(self) -> None:
        pause, free_at = _TICK_SECONDS, time.monotonic()
        while True:
            time.sleep(pause if self._dashboard else _SLOWEST_TICK_SECONDS)
            began = time.thread_time()
            with self._lock:
                if self._ticker is not threading.current_thread():
                    return
                # nbclient drops what comes between two cells, so there a waiting cell closes it.
                if self.settle(may_close=self._dashboard is not None):
                    return
                free_at = free_at if self._clicks_wait() else time.monotonic()
                self._draw(clicks_wait=time.monotonic() - free_at > 2 * _TICK_SECONDS)
            affordable = (time.thread_time() - began) / _CPU_SHARE
            pause = min(max(_TICK_SECONDS, affordable), _SLOWEST_TICK_SECONDS)

    def _draw(self, *, at_once: bool = False, clicks_wait: bool = False) -> None:
        if dashboard := self._dashboard:
            try:
                dashboard.refresh(self._results, at_once=at_once, clicks_wait=clicks_wait)
            except Exception as error:  # A view that fails must not cost the user their result.
                dashboard.complain(str(error) if isinstance(error, AgentsError) else repr(error))
        due = time.monotonic() - self._summary_at > _SUMMARY_SECONDS
        if at_once or due or not (dashboard and self.busy()):
            self._summary_at = time.monotonic()
            self._output.update(self._summary())

    def _summary(self) -> dict[str, Any]:
        if self._passing:
            return NOTHING
        kept = self._dashboard.keepsake() if self._dashboard else ""
        covered = self._dashboard is not None and not self._closed
        html = overview.summary(self.controls, self._results, kept, covered=covered)
        return bundle(self.controls, html)

    def _perform(self, action: Action) -> None:
        with self._lock:
            if dashboard := self._dashboard:
                self._acting, self._used, run = True, True, self.controls.run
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
