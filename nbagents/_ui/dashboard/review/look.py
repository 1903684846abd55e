"""The stylesheet of the results. Its heights are fixed, so that nothing moves as rows arrive."""

from __future__ import annotations

from nbagents._ui import style

PAGE = 10
_LINE, _BAR = 27, 22  # pixels

_RULES = (
    f"""
.nba .nba-review {{ --row: {_LINE}px; --bar: {_BAR}px }}
"""
    + """
.nba .nba-sheet { display: none }
.nba .nba-review-charts { display: grid; gap: 0 20px; margin-bottom: 4px;
  grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)) }
.nba .nba-review-charts .nba-label { overflow: hidden; white-space: nowrap; margin-top: 10px;
  text-overflow: ellipsis }
.nba .nba-review .nba-lines { display: grid; align-content: start; overflow: auto;
  scrollbar-width: thin; scrollbar-color: var(--line) transparent }
.nba .nba-lines > * { grid-area: 1 / 1; width: auto; height: auto; display: block }
.nba .nba-bars { grid-template-columns: minmax(0, 1fr) }
.nba .nba-review .nba-rows { grid-template-columns: minmax(min-content, 1fr); overflow-y: hidden }
.nba .nba-rows .nba-table { contain: inline-size }
.nba .nba-lines > .widget-toggle-buttons { z-index: 1; animation-duration: .25s }
.nba .nba-lines .widget-label { display: none !important }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button { display: block; width: 100%;
  height: var(--step); margin: 0; padding: 0; border-radius: 4px; background: none;
  box-shadow: none; color: transparent; font-size: 0; outline: 0 }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button:hover { background: var(--wash) }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button:focus-visible {
  outline: 2px solid #3b8eea; outline-offset: -2px }
.nba-bars { --step: var(--bar) }
.nba-class { display: flex; justify-content: space-between; gap: 8px; box-sizing: border-box;
  height: var(--bar); padding: 0 6px; border-block: 1px solid var(--paper); border-radius: 4px;
  font-size: 12px; line-height: 20px; background: linear-gradient(to right,
  color-mix(in srgb, var(--tone) 26%, transparent) var(--share), var(--wash) 0) }
.nba-class.nba-chosen { box-shadow: inset 0 0 0 1.5px var(--tone); font-weight: 600 }
.nba-rows { --step: var(--row) }
.nba .nba-rows > .widget-toggle-buttons { margin-top: var(--row) }
div.nba .nba-rows table.nba-table :is(th, td) { box-sizing: border-box; height: var(--row);
  padding: 0 6px }
div.nba .nba-rows table.nba-table tr:has(.nba-chosen) td {
  background: color-mix(in srgb, #3b8eea 16%, transparent) }
.nba .nba-rows:has(.nba-empty) > .widget-toggle-buttons { display: none }
.nba .nba-rows .nba-source a { position: relative; z-index: 2 }
.nba-empty { padding: 16px; color: var(--muted); text-align: center }
.nba-corrected { color: color-mix(in srgb, #d99114 65%, var(--ink)); font-weight: 600 }
.nba .nba-row-reader > .nba-line > .nba-grow { flex-basis: 240px }
.nba .nba-review .widget-dropdown select { appearance: auto; background-image: none;
  padding-right: 4px }
.nba .nba-review .nba-bars.nba-bad { flex: 1 0 auto; height: calc(2.5 * var(--bar)) }
.nba .nba-order { width: 190px; flex: none }
.nba .nba-row-reader { border: 1px solid var(--line); border-radius: 6px; height: 370px }
.nba .nba-row-reader > .nba-line { padding: 8px 8px 8px 12px; flex-wrap: wrap;
  border-bottom: 1px solid var(--line) }
.nba .nba-row-reader > .nba-opened { flex: 1 1 0; min-height: 0 }
.nba .nba-whole { flex: 1 1 0; display: block; padding: 0 12px 8px; overflow: hidden auto;
  scrollbar-width: thin; scrollbar-color: var(--line) transparent }
.nba .nba-editor { flex: 0 0 clamp(262px, 36%, 340px); padding: 0 12px 10px; gap: 8px;
  border-left: 1px solid var(--line) }
.nba .nba-editor > .nba-inputs { flex: 1 1 0; min-height: 0; overflow: hidden auto;
  scrollbar-width: thin; scrollbar-color: var(--line) transparent }
.nba .nba-inputs > * { flex-direction: column; align-items: stretch; width: auto; height: auto }
.nba .nba-inputs :is(select, input, textarea) { flex: none; width: 100%; box-sizing: border-box }
.nba .nba-inputs select { min-height: 28px }
.nba .nba-inputs .widget-label { width: auto; height: auto; margin: 8px 0 2px; text-align: left;
  color: var(--muted); font-size: 12px; font-weight: 600; line-height: 1.5 }
.nba .nba-opened .nba-label { margin: 8px 0 2px }
.nba .nba-review > * > * > .nba-note { margin: 0 }
"""
)
# A page that is not full has buttons for the rows to come. These hide them until then.
_SPARE = ", ".join(
    f".nba .nba-rows:has(tbody tr:nth-child({rows}):last-child) button:nth-child(n + {rows + 1})"
    for rows in range(1, PAGE)
)


def sheet(bars: int, rows: int) -> str:
    """Return the rules, and the heights for a job of this many classes and rows."""
    lines, tall = min(rows, PAGE) + 1, min(max(bars, 2), 7.5) * _BAR
    # Each dashboard on the page has its own heights, so the rule names the sheet that it is from.
    own = f"nba-size-{bars}-{lines}"
    heights = (
        f".nba-review:has(.{own}) .nba-bars.nba-busy {{ height: {tall}px }}"
        f".nba-review:has(.{own}) .nba-rows {{ min-height: {lines * _LINE + 2}px }}"
    )
    spare = f"{_SPARE} {{ display: none !important }}"
    return f'<i class="{own}"></i>{style.sheet(_RULES + spare + heights)}'
