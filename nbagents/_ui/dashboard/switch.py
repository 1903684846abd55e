"""The switch between a dashboard's results, its agents and one line."""

from __future__ import annotations

import ipywidgets as widgets

from nbagents._ui import style
from nbagents._ui.widgets import Widgets

RESULTS, AGENTS, FOLD = "Results", "Agents", "Fold"

# The requests are among the agents' widgets, next to Send. They show wherever the switch stands.
SHEET = style.sheet(
    """
.nba .nba-switch { position: relative; flex: none }
.nba .nba-switch > .widget-toggle-buttons { width: auto }
.nba .nba-switch > .widget-toggle-buttons > div { display: flex; padding: 2px; border-radius: 7px;
  background: color-mix(in srgb, var(--ink) 8%, transparent) }
.nba .nba-switch button.jupyter-button { width: 64px; height: 24px; margin: 0; padding: 0;
  border-radius: 5px; background: none; box-shadow: none; color: var(--muted); font: inherit }
.nba .nba-switch button.jupyter-button:nth-child(2) { width: 116px; padding-right: 52px }
.nba .nba-switch button.jupyter-button:nth-child(3) { width: 46px }
.nba .nba-switch button.jupyter-button.mod-active { background: var(--paper); color: var(--ink);
  outline: 1px solid var(--line) }
.nba .nba-switch button.jupyter-button:focus-visible { outline: 2px solid #3b8eea }
.nba .nba-switch > .widget-html { position: absolute; left: 124px; top: 5px; width: 56px;
  text-align: center; white-space: nowrap; pointer-events: none }
.nba-switch .nba-pill { padding: 1px 6px; font-size: 11px }
.nba:not(@results) .nba-results, .nba:not(@fold) .nba-brief, .nba@fold .nba-progress,
.nba@fold .nba-id, .nba:not(@agents) :is(.nba-picker, .nba-reader > :not(.nba-requests)) {
  display: none !important }
.nba@fold { padding-block: 6px }
.nba@fold .nba-notes { height: auto }
.nba@agents .nba-agents { height: 400px; border: 1px solid var(--line); border-radius: 6px;
  animation: nba-deaf .4s step-end }
.nba@agents .nba-reader { padding: 8px 8px 8px 12px }
.nba@agents .nba-reader > :is(.nba-reading, .nba-line) { margin-top: 6px }
.nba@agents .nba-requests { flex-direction: column-reverse; max-height: 270px;
  overflow: hidden auto; scrollbar-width: thin }
.nba@agents .nba-request pre.nba-code { max-height: 110px }
.nba@results .nba-requests:has(.nba-request) { margin: -8px 0 8px }
""".replace("@results", ":has(.nba-switch .mod-active:nth-child(1))")
    .replace("@agents", ":has(.nba-switch .mod-active:nth-child(2))")
    .replace("@fold", ":has(.nba-switch .mod-active:nth-child(3))")
)


class Switch:
    """The stylesheet follows the button that is down, so it works while the kernel is busy."""

    def __init__(self, maker: Widgets) -> None:
        self._maker = maker
        self._buttons = maker.make(widgets.ToggleButtons, options=(RESULTS, AGENTS, FOLD))
        maker.watch(self._buttons, "index", lambda: None)  # Every action ends with a redraw.
        self._live = maker.html()
        self.widget = maker.line(self._buttons, self._live, classes="nba-switch")

    @property
    def side(self) -> str:
        return str(self._buttons.value)

    def turn_to(self, side: str) -> None:
        with self._maker.quietly():
            self._buttons.value = side

    def count(self, live: int) -> None:
        tone = "ok" if live else "idle"
        self._live.value = f'<span class="nba-pill nba-{tone}">{live:,} live</span>'
