"""Cancel, Resume, Retry failed and the cap."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._ui import kernel, markup
from nbagents._ui.controls import Controls
from nbagents._ui.widgets import Action, Widgets


class RunButtons:
    """The controls of a job's run. Each stage has new ones, so a late click meets none."""

    def __init__(
        self, maker: Widgets, controls: Controls, dismiss: Action, unsaved: Callable[[], bool]
    ) -> None:
        self._maker, self._controls, self._dismiss = maker, controls, dismiss
        self._unsaved, self._warned = unsaved, False
        self._stage: object = None
        self._cap: Any = None
        self._urgent = kernel.urgent_clicks()
        self.widget = maker.line(classes="nba-line nba-buttons")
        self.restarted = False

    @property
    def cancels_at_once(self) -> bool:
        return self._urgent is not None

    def refresh(self, controls: Controls) -> None:
        """A call is one stage, so its Cancel stays under the pointer from step to step."""
        self._controls, state, in_call = controls, controls.state, controls.in_call()
        active = in_call or controls.running() or controls.live_agents() > 0
        self._warned &= self._unsaved()
        stage = in_call or (controls.run, active or (state.progress, state.max_cost, self._warned))
        if stage != self._stage:
            self._stage = stage
            self._replace([self._cancel()] if active else self._after_run())

    def close(self) -> None:
        self._replace([])

    def _replace(self, children: list[Any]) -> None:
        old, self.widget.children = self.widget.children, children
        for child in old:
            (self._urgent or {}).pop(child.model_id, None)
            self._maker.discard(child)

    def _cancel(self) -> Any:
        if self._urgent is None:
            return self._maker.button("Cancel", self._controls.cancel, "nba-new")
        button = self._maker.button("Cancel", lambda: None, "nba-new")
        self._urgent[button.model_id] = self._controls.cancel
        return button

    def _after_run(self) -> list[Any]:
        maker, controls, state = self._maker, self._controls, self._controls.state
        found, self._cap = [], None
        if controls.can_resume():
            resume = self._starter(controls.resume)
            found.append(maker.submit("Resume", resume, "nba-primary nba-new"))
        if state.progress.failed:
            found.append(maker.submit("Retry failed", self._starter(controls.retry), "nba-new"))
        asks = state.progress.pending or state.progress.failed  # Writing the output costs nothing.
        if asks and (state.max_cost is not None or state.usage.cost):
            self._cap = maker.field("none", widgets.Text).add_class("nba-cap")
            self._cap.description, self._cap.value = "Cap, $", self._suggested()
            found.insert(0, self._cap)
        if controls.abandoned_batches():
            found.append(maker.button("Cancel", controls.cancel, "nba-new"))
        if self._warned:
            return [*found, maker.button("Discard and close", self._dismiss, "nba-new")]
        return [*found, maker.button("Close", self._close, "nba-new")]

    def _close(self) -> None:
        if self._unsaved():
            self._warned = True
            raise AgentsError("An edit under Results is not saved. Save it, or discard it.")
        self._dismiss()

    def _used(self) -> float:
        return self._controls.job.counted()

    def _too_low(self, cap: float) -> bool:
        """Say if a run under this cap would stop before its first request."""
        state = self._controls.state
        if state.cause == "cap" and cap <= (state.max_cost or 0):
            return True
        return cap < self._used() + state.spent / max(1, state.usage.requests)

    def _suggested(self) -> str:
        if (cap := self._controls.state.max_cost) is None:
            return ""
        if not self._too_low(cap):
            return f"{cap:.12g}"
        return f"{doubled:.3g}" if (doubled := 2 * max(cap, self._used())) else ""

    def _starter(self, start: Callable[[float | None], None]) -> Action:
        def act() -> None:
            start(self._typed_cap())
            self.restarted = True

        return act

    def _typed_cap(self) -> float | None:
        if self._cap is None:
            return None
        text = self._cap.value.strip().removeprefix("$")
        if not text and self._controls.state.max_cost is None:
            return None
        try:
            cap = float(text)
        except ValueError:
            cap = math.nan
        if not 0 < cap < math.inf:
            raise AgentsError(f"The cap is a number of dollars, such as 2.50, and not {text!r}.")
        if self._too_low(cap):
            raise AgentsError(
                f"Nothing was started: {markup.money(self._used())} is spent, so a cap of "
                f"{markup.money(cap)} leaves no room for a request. Type a higher one."
            )
        return cap
