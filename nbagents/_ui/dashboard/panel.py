"""The dashboard's parts, put together."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from nbagents._jobs.live_job import LiveJob
from nbagents._ui import markup, style
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview, places, switch
from nbagents._ui.dashboard.led_jobs import LedJobs
from nbagents._ui.dashboard.picker import Picker
from nbagents._ui.dashboard.requests import Requests
from nbagents._ui.dashboard.results import Results
from nbagents._ui.dashboard.review import Review
from nbagents._ui.dashboard.run_buttons import RunButtons
from nbagents._ui.widgets import Action, Widgets

_CLICKS_WAIT = "Another cell is running, so clicks here wait until it ends. "
_BETWEEN_STEPS = "The call is at work between two steps, so clicks here wait. "
_CANCEL_WORKS = "Only Cancel acts at once."
_INTERRUPT = "To stop this job now, press Cancel and then interrupt the kernel."
_NO_ROWS = "This process has not read the rows. To review them, run the call again."


class _Body:
    """The widgets about one job's rows and agents."""

    def __init__(
        self,
        maker: Widgets,
        controls: Controls,
        requests: Requests,
        open_agent: Callable[[str, LiveJob], None],
    ) -> None:
        self._maker, self.controls, self._open_agent = maker, controls, open_agent
        self.picker = Picker(maker, controls, requests.widget)
        self.results = maker.stack(classes="nba-results")

    @functools.cached_property
    def without_rows(self) -> Any:
        return self._maker.html()

    @functools.cached_property
    def led_jobs(self) -> LedJobs:
        return LedJobs(self._maker, self.controls)

    @functools.cached_property
    def review(self) -> Review:
        return Review(self._maker, self.controls, self._open_agent)

    def refresh_results(self, results: Results, *, at_once: bool) -> None:
        if self.controls.is_conversation:
            self.led_jobs.refresh()
            self.results.children = (self.led_jobs.widget,)
            return
        self.review.refresh(results, at_once=at_once)
        shown = self.review.widget
        if self.controls.streamed and not results.tally.size and self.controls.state.progress.total:
            shown = self.without_rows
            shown.value = results.html() + markup.note(_NO_ROWS, "idle")
        self.results.children = (shown,)


class Dashboard:
    """The widgets of one job, or of the steps of one call.

    ``perform`` runs what a click asks for, and ``dismiss`` closes it whatever is unsaved.
    """

    def __init__(
        self, controls: Controls, perform: Callable[[Action], None], dismiss: Action, hint: str
    ) -> None:
        self.maker = maker = Widgets(perform)
        self._bodies: dict[str, _Body] = {}  # by job
        self._title = maker.html(classes="nba-grow")
        self._buttons = RunButtons(maker, controls, dismiss, lambda: self.unsaved)
        self._switch = switch.Switch(maker)
        self._requests = Requests(maker, self._open_agent)
        self._progress = maker.html(classes="nba-progress")
        # Notes come and go in a line that is kept for them, and notices last, so nothing moves.
        self._notes, self._notices = maker.html(classes="nba-notes"), maker.html()
        self._problem, self._titled_at = "", 0.0
        sheets = style.BASE + style.WIDGETS + switch.SHEET + places.SHEET
        self._sheet = maker.html(sheets + (hint and markup.note(hint, "idle")))
        top = maker.line(
            self._title, self._buttons.widget, self._switch.widget, classes="nba-line nba-top"
        )
        self._head = (top, self._progress, self._sheet, self._notes)
        self.root = maker.stack(classes=" ".join(style.ROOT))
        self.move_to(controls)

    def move_to(self, controls: Controls) -> None:
        """Show a job. The widgets of the one before stay open, so a late click still acts on it."""
        if (job := controls.job.id) not in self._bodies:
            self._bodies[job] = _Body(self.maker, controls, self._requests, self._open_agent)
        self._controls, self._body = controls, self._bodies[job]
        self.picker = self._body.picker
        self.root.children = (*self._head, self.picker.widget, self._body.results, self._notices)

    @property
    def unsaved(self) -> bool:
        reviews = (vars(body).get("review") for body in self._bodies.values())
        return any(review.unsaved for review in reviews if review)

    def unfold(self, *, to_agents: bool = False) -> None:
        agents = to_agents or self._controls.is_conversation
        self._switch.turn_to(switch.AGENTS if agents else switch.RESULTS)

    def fold(self) -> None:
        self._switch.turn_to(switch.FOLD)

    def keepsake(self) -> str:
        return "".join(body.picker.keepsake() for body in self._bodies.values())

    def refresh(self, results: Results, *, at_once: bool, clicks_wait: bool) -> None:
        controls, state = self._controls, self._controls.state
        running = controls.running()
        if at_once or not running or time.monotonic() - self._titled_at > 1:  # to save messages
            self._titled_at = time.monotonic()
            self._title.value = overview.expiring(state, overview.title(controls, brief=True))
            self._switch.count(controls.live_agents())
        self._buttons.refresh(controls)
        self._progress.value = overview.expiring(state, overview.progress(controls))
        self._notices.value = overview.notices(state)
        self._draw_notes(clicks_wait=clicks_wait)
        # A follow-up may outlast its step, and ask.
        asking = (one for body in self._bodies.values() for one in body.controls.requests())
        self._requests.refresh([*dict.fromkeys(asking)])
        if not (running and self.maker.crowded()):
            self._body.refresh_results(results, at_once=at_once)
        if not (running and self.maker.crowded()):
            # While clicks wait, the switch may have been turned without the kernel's knowing.
            watched = clicks_wait or self._switch.side == switch.AGENTS
            self.picker.refresh(at_once=at_once, watched=watched)

    def _open_agent(self, agent_id: str, job: LiveJob | None = None) -> None:
        self.picker.open(agent_id, job)
        self._switch.turn_to(switch.AGENTS)

    def _draw_notes(self, *, clicks_wait: bool) -> None:
        controls, state = self._controls, self._controls.state
        notes = overview.silence(state) + (self._problem and markup.note(self._problem, "bad"))
        notes += overview.notes(controls) + self._advice(clicks_wait)
        self._notes.value = notes and overview.expiring(
            state, f'<div class="nba-these">{notes}</div>'
        )

    def _advice(self, clicks_wait: bool) -> str:
        if clicks_wait:
            at_once = self._buttons.cancels_at_once
            why = _BETWEEN_STEPS if self._controls.in_call() else _CLICKS_WAIT
            return markup.note(why + (_CANCEL_WORKS if at_once else _INTERRUPT), "idle")
        if self._buttons.restarted and not self._controls.running():
            if into := self._controls.into:
                text = f"A table that you read before does not change. The new one is in {into}"
                return "" if self._controls.can_resume() else markup.note(text, "ok")
            if self._controls.state.info.composed:
                return markup.note("A frame from before does not change. Run the call again.", "ok")
            code = self._controls.result_source()
            return markup.note(f"A frame from before does not change. The new one is {code}", "ok")
        return ""

    def complain(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            self._draw_notes(clicks_wait=False)

    def close(self, html: str) -> None:
        """A page that was reloaded misses the update of its output, so the root shows it too."""
        self._buttons.close()
        self._sheet.value = html
        with self.root.hold_sync():
            self.root.children = (self._sheet,)
            for name in style.ROOT:
                self.root.remove_class(name)
        self.maker.close(but=(self.root, self._sheet))
