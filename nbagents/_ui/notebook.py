"""The open screens of this kernel, and the pumps that bring them clicks while a cell waits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbagents._core.state import JobState
from nbagents._ui import kernel
from nbagents._ui.controls import Controls
from nbagents._ui.steps import Steps

if TYPE_CHECKING:
    from nbagents._ui.dashboard.screen import Screen

_IDLE_SCREENS, _IDLE_ROWS = 8, 200_000  # An open screen holds all its job's rows.
_NO_PUMP = (
    "This kernel takes no clicks while a cell runs. To cancel, interrupt it: finished rows are "
    "kept. With df.agents.submit(...) the cell ends at once, and the controls work."
)


class Notebook:
    """The screens and pumps of one kernel. Any pump at work serves every screen."""

    def __init__(self) -> None:
        self._screens: list[Screen] = []
        self._pumps: list[kernel.Pump] = []
        self._awaiting = 0
        self._interception = contextlib.ExitStack()  # one for all the jobs awaited together

    @property
    def takes_clicks(self) -> bool:
        """Whether a cell is waiting in a way that lets clicks through."""
        return bool(self._pumps)

    def screen_of(self, state: JobState) -> Screen | None:
        """Return the newest screen that has this job on view."""
        return next((s for s in self._screens[::-1] if s.controls.state is state), None)

    def screen_of_call(self, steps: Steps) -> Screen | None:
        return next((s for s in self._screens[:] if s.controls.steps is steps), None)

    def new_screen(self, controls: Controls, *, passing: bool = False) -> Screen:
        from nbagents._ui.dashboard.screen import Screen

        screen = Screen(
            controls,
            on_close=self._screens.remove,
            clickable=kernel.attended(),
            clicks_wait=lambda: kernel.runs_cell() and not self._pumps,
            hint="" if self._pumps or self._new_pump() else _NO_PUMP,
            passing=passing,
        )
        idle = [other for other in self._screens[:] if not other.busy()]
        self._screens.append(screen)
        while len(idle) >= _IDLE_SCREENS or _rows(idle) > _IDLE_ROWS:
            idle.pop(0).close()
        return screen

    @contextlib.contextmanager
    def pumping(self) -> Iterator[kernel.Pump | None]:
        """Yield a pump for a cell that blocks, if this kernel and thread can run one."""
        pump = self._new_pump()
        self._pumps.extend([pump] if pump else [])
        try:
            yield pump
        finally:
            if pump:
                self._pumps.remove(pump)

    @contextlib.contextmanager
    def awaiting(self) -> Iterator[None]:
        """Keep the screens answering while a cell awaits."""
        if not self._awaiting and (pump := self._interception.enter_context(self.pumping())):
            self._interception.enter_context(pump.intercepting())
        self._awaiting += 1
        try:
            yield
        finally:
            self._awaiting -= 1
            if not self._awaiting:
                self._interception.close()

    def _new_pump(self) -> kernel.Pump | None:
        if not (kernel.current() and kernel.attended()):
            return None
        return kernel.pump(lambda comm_id: any(s.owns(comm_id) for s in self._screens[:]))


def _rows(screens: list[Screen]) -> int:
    return sum(len(job.state.items) for screen in screens for job in screen.controls.jobs())


NOTEBOOK = Notebook()
