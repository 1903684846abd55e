"""The stylesheet of the results. Its heights are fixed, so that nothing moves as rows arrive."""

from __future__ import annotations

from nbagents._ui import style

PAGE = 10
_LINE, _BAR = 25, 21  # pixels

# In nba-more, a hint sticks to the lower edge. At the end of the content, a blank covers it.
_RULES = (
    f"""
.nba .nba-review {{ --row: {_LINE}px; --bar: {_BAR}px }}
"""
    + """
.nba .nba-sheet { display: none }
.nba .nba-review { container-type: inline-size; gap: 6px; margin-top: 8px }
.nba .nba-review .widget-html { display: block; width: auto }
.nba .nba-review .nba-sheet.widget-html, .nba .nba-review:has(.nba-row-reader) .nba-browse,
.nba .nba-one-chart:not(:has(.nba-class)), .nba .nba-side:not(:has(.nba-class)),
.nba .nba-side > .nba-more:empty { display: none }
.nba .nba-review .nba-note { margin: 0; padding-block: 4px }
.nba .nba-review .widget-dropdown select { appearance: auto; background-image: none;
  padding-right: 4px }
.nba-review * { scrollbar-width: thin; scrollbar-color: var(--muted) transparent }

.nba .nba-review .nba-more { overflow: hidden auto; min-height: 0; isolation: isolate }
.nba-more::before, .nba-more::after { flex: none; height: 20px; background: var(--paper) }
.nba-more::before { content: "Scroll for more ▾"; order: 1; position: sticky; bottom: 0; z-index: 2;
  color: var(--muted); font-size: 12px; text-align: center; pointer-events: none;
  box-shadow: inset 0 1px var(--line) }
.nba-more::after { content: ""; order: 2; margin-top: -20px; z-index: 3 }

.nba .nba-browse { gap: 6px 16px }
.nba .nba-main { flex: 1 1 0; gap: 6px }
.nba .nba-side { flex: 0 0 clamp(190px, 24%, 250px); max-height: calc(11 * var(--row) + 70px) }
.nba .nba-side > .nba-more { flex: 0 1 auto }
.nba .nba-side .nba-label { overflow: hidden; white-space: nowrap; margin: 4px 0 2px;
  text-overflow: ellipsis }
.nba .nba-side > .nba-one-chart { flex: 0 0.01 auto; max-height: 150px; overflow: hidden auto }

.nba .nba-review .nba-lines { display: grid; align-content: start;
  grid-template-columns: minmax(0, 1fr) }
.nba .nba-lines > * { grid-area: 1 / 1; width: auto; height: auto; display: block }
.nba .nba-review .nba-rows { grid-template-columns: minmax(min-content, 1fr);
  overflow: auto hidden }
.nba .nba-rows .nba-table { contain: inline-size }
.nba .nba-lines > .widget-toggle-buttons { z-index: 1; animation-duration: .25s }
.nba .nba-lines .widget-label { display: none !important }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button { display: block; width: 100%;
  height: var(--step); margin: 0; padding: 0; border-radius: 4px; background: none;
  box-shadow: none; color: transparent; font: inherit; font-size: 12px; outline: 0 }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button:hover { background: var(--wash) }
.nba .nba-lines .widget-toggle-buttons button.jupyter-button:focus-visible {
  outline: 2px solid #3b8eea; outline-offset: -2px }
.nba-bars { --step: var(--bar) }
.nba-class { display: flex; justify-content: space-between; gap: 8px; box-sizing: border-box;
  height: var(--bar); padding: 0 6px; border-block: 1px solid var(--paper); border-radius: 4px;
  font-size: 12px; line-height: 19px; background: linear-gradient(to right,
  color-mix(in srgb, var(--tone) 26%, transparent) var(--share), var(--wash) 0) }
.nba-class.nba-chosen { box-shadow: inset 0 0 0 1.5px var(--tone); font-weight: 600 }

.nba-rows { --step: var(--row) }
.nba .nba-rows > .widget-toggle-buttons { margin-top: var(--row) }
.nba .nba-rows > .nba-headers { height: var(--row); contain: inline-size }
.nba .nba-headers .widget-toggle-buttons > div { display: flex }
.nba .nba-headers button { flex: var(--flex, 1 1 0); min-width: 0 }
div.nba .nba-rows table.nba-table :is(th, td) { box-sizing: border-box; height: var(--row);
  padding: 0 6px }
div.nba .nba-rows table.nba-table th[aria-sort] { color: var(--ink) }
div.nba .nba-rows tr.nba-chosen td { background: color-mix(in srgb, #3b8eea 16%, transparent) }
.nba .nba-rows:has(.nba-empty) .widget-toggle-buttons { display: none }
.nba .nba-rows .nba-source a { position: relative; z-index: 2 }
.nba-empty { padding: 16px; color: var(--muted); text-align: center }
.nba-corrected { color: color-mix(in srgb, #d99114 65%, var(--ink)); font-weight: 600 }
.nba-cause { color: color-mix(in srgb, #e5534b 70%, var(--ink)) }
.nba .nba-pager { flex-wrap: wrap; justify-content: end; row-gap: 4px }
.nba .nba-pager > .nba-count { flex-basis: 110px }
.nba .nba-page-number { width: 104px; flex: none }
.nba .nba-page-number .widget-label { width: auto; color: var(--muted); font-size: 12px }

.nba .nba-review:has(.nba-row-reader) { min-height: 400px }
.nba .nba-review > .nba-row-reader { flex: 1 1 0; min-height: 0; border: 1px solid var(--line);
  border-radius: 6px; --page-height: 250px }
.nba .nba-row-reader > .nba-line { padding: 6px 8px 6px 12px; flex-wrap: wrap;
  border-bottom: 1px solid var(--line) }
.nba .nba-row-reader > .nba-line > .nba-grow { flex-basis: 180px }
.nba .nba-row-reader > .nba-opened { flex: 1 1 0; min-height: 0 }
.nba .nba-whole { flex: 1 1 0; margin-bottom: 4px; padding: 0 12px }
.nba .nba-opened .nba-label { margin: 8px 0 2px }
.nba .nba-editor { flex: 0 0 clamp(250px, 34%, 340px); padding: 8px 12px 4px;
  border-left: 1px solid var(--line) }
.nba .nba-editor:has(.nba-record) { flex-basis: 48% }
.nba .nba-whole:has(.nba-pages) + .nba-editor:has(.nba-record) { flex-basis: 40% }
.nba .nba-editor > .nba-inputs { flex: 1 1 0; margin-top: 2px }
.nba .nba-input { flex-direction: column; align-items: stretch; width: auto; height: auto }
.nba .nba-input :is(select, input, textarea) { flex: none; width: 100%; box-sizing: border-box;
  min-height: 28px }
.nba .nba-input textarea { height: 84px }
.nba .nba-input .widget-label { width: auto; height: auto; margin: 6px 0 2px; text-align: left;
  color: var(--muted); font-size: 12px; font-weight: 600; line-height: 1.5 }
.nba .nba-record { display: grid; gap: 0 6px; align-items: end;
  grid-template-columns: repeat(auto-fit, minmax(70px, 1fr)) }
.nba .nba-record > :not(.nba-input:not(.widget-textarea)) { grid-column: 1 / -1 }
.nba .nba-record .nba-input .widget-label { margin-top: 0; font-weight: 400 }
.nba .nba-entries { counter-reset: entry }
.nba .nba-one-entry { gap: 6px; align-items: end; margin-bottom: 6px; padding-bottom: 6px;
  border-bottom: 1px solid var(--line); counter-increment: entry }
.nba-one-entry::before { content: counter(entry); min-width: 2ch; color: var(--muted);
  font-size: 12px; line-height: 28px }
.nba .nba-one-entry > :first-child { flex: 1 1 0 }
.nba .nba-editor:has(.nba-links) { flex-basis: 56% }
.nba .nba-inputs:has(.nba-links) { margin-top: 6px }
div.nba .nba-inputs:has(.nba-links) pre.nba-text { overflow: hidden; white-space: nowrap;
  text-overflow: ellipsis }
.nba .nba-links > * { width: auto; height: auto }
.nba .nba-links label { position: relative; display: -webkit-box; -webkit-box-orient: vertical;
  -webkit-line-clamp: 2; flex: 1 1 auto; height: auto; width: auto; padding: 0 0 0 22px;
  border-block: 4px solid transparent; box-shadow: 0 1px var(--wash); overflow: hidden;
  line-height: 18px; white-space: normal; overflow-wrap: anywhere }
.nba .nba-links label:has(:checked) { display: block }
.nba .nba-links .widget-label { display: none }
.nba .nba-links label input { position: absolute; left: 0; top: 0; width: 14px; height: 18px;
  margin: 0 }

@container (max-width: 660px) {
  .nba .nba-browse { flex-direction: column }
  .nba .nba-browse > * { flex: none }
  .nba .nba-side { flex-direction: row; gap: 16px; max-height: 150px }
  .nba .nba-review .nba-side > * { flex: 1 1 0 }
  .nba .nba-row-reader > .nba-line > .nba-grow { flex-basis: 100% }
  .nba .nba-review > .nba-row-reader { min-height: 520px }
  .nba .nba-review > .nba-row-reader:has(.nba-pages) { min-height: 570px }
  .nba .nba-opened { flex-direction: column }
  .nba .nba-review .nba-row-reader .nba-opened > .nba-editor.widget-box { flex: 1 1 0;
    min-height: 0; border-left: 0; border-top: 1px solid var(--line) }
}
"""
)
# A page that is not full has buttons for the rows to come. These hide them until then.
_SPARE = ", ".join(
    f".nba .nba-rows:has(tbody tr:nth-child({rows}):last-child) > .widget-toggle-buttons "
    f"button:nth-child(n + {rows + 1})"
    for rows in range(1, PAGE)
)


def sheet(rows: int) -> str:
    """Return the rules, and the table's height for a job of this many rows."""
    lines = min(rows, PAGE) + 1
    # Each dashboard on the page has its own height, so the rule names the sheet that it is from.
    own = f"nba-size-{lines}"
    height = f".nba-review:has(.{own}) .nba-rows {{ min-height: {lines * _LINE + 2}px }}"
    spare = f"{_SPARE} {{ display: none !important }}"
    return f'<i class="{own}"></i>{style.sheet(_RULES + spare + height)}'
