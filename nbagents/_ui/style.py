"""The look of every view. Put ``ROOT`` on a view's outer element, and ``BASE`` beside it.

Colours follow the notebook's theme through its ``--jp-`` variables. A tone class (``nba-ok``,
``nba-bad``, ``nba-warn``, ``nba-busy``, ``nba-reused``, ``nba-idle``) sets ``--tone`` for the dot,
pill, bar or note that carries it.
"""

from __future__ import annotations

# The last two keep MathJax from reading the text between two prices as a formula.
ROOT = ("nba", "tex2jax_ignore", "mathjax_ignore")


def sheet(css: str) -> str:
    return f"<style>{' '.join(css.split())}</style>"


BASE = sheet("""
.nba { --ink: var(--jp-ui-font-color1, var(--vscode-foreground, #212121));
  --paper: var(--jp-layout-color0, var(--vscode-editor-background, #fff));
  --muted: color-mix(in srgb, var(--ink) 68%, transparent);
  --line: color-mix(in srgb, var(--ink) 16%, transparent);
  --wash: color-mix(in srgb, var(--ink) 5%, transparent);
  --mono: var(--jp-code-font-family, monospace);
  box-sizing: border-box; max-width: 1080px; margin: 4px 0; padding: 14px 16px;
  border: 1px solid var(--line); border-radius: 8px; background: var(--paper); color: var(--ink);
  font: 13px/1.5 var(--jp-ui-font-family, system-ui, sans-serif);
  font-variant-numeric: tabular-nums; }
.nba-ok { --tone: #2da160 } .nba-bad { --tone: #e5534b } .nba-warn { --tone: #d99114 }
.nba-busy { --tone: #3b8eea } .nba-reused { --tone: #8fcfae } .nba-idle { --tone: #9198a1 }
.nba-muted { color: var(--muted) }
.nba-clip { min-width: 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.nba-row { display: flex; align-items: baseline; gap: 10px }
.nba-wrap { display: flex; flex-wrap: wrap; gap: 2px 16px }
.nba-spread { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 2px 24px }
.nba-title { font-size: 14px; font-weight: 600 }
.nba-label { margin: 14px 0 4px; color: var(--muted); font-size: 12px; font-weight: 600 }
.nba-pill { flex: none; padding: 0 9px; border-radius: 10px; font-size: 12px; font-weight: 600;
  color: color-mix(in srgb, var(--tone) 62%, var(--ink));
  background: color-mix(in srgb, var(--tone) 16%, transparent) }
.nba-dot { display: inline-block; width: 8px; height: 8px; margin-right: 6px; border-radius: 50%;
  background: var(--tone) }
.nba-bar { display: flex; height: 8px; margin: 10px 0 8px; border-radius: 4px; overflow: hidden;
  background: color-mix(in srgb, var(--ink) 10%, transparent) }
.nba-bar span { background: var(--tone) }
.nba-note { margin-top: 10px; padding: 6px 10px; border-radius: 6px; overflow-wrap: anywhere;
  background: color-mix(in srgb, var(--tone) 12%, transparent) }
.nba-charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr));
  gap: 0 28px }
div.nba table.nba-table { display: table; width: 100%; margin: 0; border: 0; table-layout: fixed;
  border-collapse: collapse; color: inherit; font-size: 12px }
div.nba table.nba-table tr { background: none !important; border: 0 }
div.nba table.nba-table :is(th, td) { padding: 3px 12px 3px 0; border: 0; max-width: none;
  border-bottom: 1px solid var(--wash); overflow: hidden; text-align: left; line-height: 1.5;
  text-overflow: ellipsis; white-space: nowrap; vertical-align: middle }
div.nba table.nba-table th { color: var(--muted); font-weight: 600; border-color: var(--line) }
div.nba table.nba-table.nba-chart td { padding: 1px 8px 1px 0; border: 0 }
div.nba table.nba-table.nba-chart td:last-child { padding: 0 }
.nba-chart .nba-bar { margin: 0; background: var(--wash) }
div.nba code { padding: 1px 5px; border-radius: 4px; background: var(--wash); color: inherit;
  font: 12px var(--mono) }
div.nba pre.nba-text { margin: 2px 0; padding: 0; background: none; color: inherit; font: inherit;
  white-space: pre-wrap; overflow-wrap: anywhere; word-break: normal }
div.nba pre.nba-code { padding: 5px 8px; border-radius: 5px; background: var(--wash);
  max-height: 280px; overflow: auto; font: 12px/1.5 var(--mono) }
.nba summary { color: var(--muted); cursor: pointer }
.nba-code span { background: color-mix(in srgb, var(--tone) 22%, transparent) }
.nba-event { margin-bottom: 8px; padding-left: 10px; border-left: 2px solid var(--tone) }
.nba-event b { color: color-mix(in srgb, var(--tone) 55%, var(--ink)); font-weight: 600 }
.nba-event small { margin-left: 6px; color: var(--muted); font-size: 12px }
.nba-event.nba-quiet b { color: var(--muted); font-size: 12px; font-weight: 400 }
.nba-thumbnails { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 8px; margin: 6px 0 }
div.nba .nba-thumbnails img { max-width: 100%; margin: 0; border: 1px solid var(--line);
  border-radius: 4px }
.nba-source { margin-left: 4px }
.nba-quoted { margin: 2px 0 6px; padding-left: 10px; border-left: 2px solid var(--line);
  color: var(--muted); overflow-wrap: anywhere }
div.nba :is(.nba-source, .nba-quoted) a { color: color-mix(in srgb, #3b8eea 75%, var(--ink));
  text-decoration: underline }
.nba-section { margin-top: 12px }
.nba-kept { max-height: 320px; margin-top: 6px; overflow: auto; scrollbar-width: thin }
.nba-foot { margin-top: 14px; color: var(--muted) }
.nba .nba-button { width: auto; height: 28px; flex: none; padding: 0 12px; border-radius: 6px;
  border: 1px solid var(--line); background: var(--wash); color: var(--ink); cursor: pointer;
  font: inherit; font-weight: 500 }
.nba .nba-primary { border-color: transparent; background: #1f6fd0; color: #fff }
.jp-NotebookPanel .nba .nba-open { display: inline-block !important; margin-right: 8px }
.nba-open::after { content: "Open dashboard" }
""")

# For views made of widgets. Boxes take nba-line (a row of controls) or nba-stack. What has nba-new
# takes no click just after it is drawn, so the second half of a double click cannot reach it.
WIDGETS = sheet("""
.nba.jupyter-widgets { padding-block: 10px; overflow: visible }
.nba .jupyter-widgets { margin: 0; min-width: 0; color: inherit }
.nba .jupyter-widgets.nba-primary { color: #fff }
.nba .widget-html > .widget-html-content { min-width: 0; line-height: 1.5; font-size: 13px }
.nba .widget-box { overflow: visible }
.nba .widget-vbox > * { flex-shrink: 0 }
.nba .jupyter-button:is(:hover, :focus):enabled { box-shadow: none; filter: brightness(.94) }
.nba .jupyter-button:disabled { opacity: .45 }
.nba .nba-line { gap: 8px; align-items: center }
.nba .nba-stack { gap: 8px }
.nba .nba-new { animation: nba-new .6s step-end }
@keyframes nba-new { from { pointer-events: none; opacity: .6 } }
.nba .nba-grow { flex: 1 1 0; width: auto }
.nba :is(input[type=text], input[type=number], textarea, select) { border-radius: 6px;
  border-color: var(--line); background-color: var(--paper); color: var(--ink); font: inherit }
.nba .nba-top { flex-wrap: wrap; justify-content: flex-end }
.nba .nba-top > .nba-grow { flex-basis: 170px }
.nba .nba-buttons { flex: 0 1 auto; flex-wrap: wrap; justify-content: flex-end }
.nba-top .nba-title { flex-shrink: 1000 }
.nba-brief { margin-left: auto; color: var(--muted) }
.nba-brief .nba-bar { display: inline-flex; width: 48px; margin: 0 4px 0 0 }
.nba .nba-progress .nba-bar { margin: 8px 0 6px }
@media (max-width: 999px) {
  .nba-brief .nba-bar, .nba-top .nba-id { display: none }
  .nba .nba-buttons:has(> :nth-child(2)) { order: 1; flex-basis: 100% } }
@media (min-width: 1200px) {
  .nba-progress .nba-figures { display: grid; grid-template-columns: auto minmax(0, 1fr) }
  .nba-progress .nba-figures > :not(.nba-wrap) { grid-column: 1 / 3 }
  .nba-progress .nba-figures > .nba-step { grid-area: 2 / 2; padding-left: 16px; overflow: hidden;
    text-align: right; text-overflow: ellipsis; white-space: nowrap } }
.nba .nba-notes { position: relative; z-index: 3; height: 26px }
.nba .nba-notes > .widget-html-content { height: fit-content; align-self: flex-start }
.nba-notes .nba-these { display: flex; gap: 0 4px; background: var(--paper) }
.nba-notes .nba-these > * { min-width: 0 }
.nba .nba-notes .nba-note { margin: 2px 0; padding: 1px 8px }
.nba-notes:hover .nba-these { flex-direction: column }
.nba-notes:not(:hover) details { display: none }
div.nba .nba-notes:not(:hover) pre.nba-text { overflow: hidden; text-overflow: ellipsis;
  white-space: nowrap }
@keyframes nba-deaf { from { pointer-events: none } }
.nba .nba-moving { animation: nba-hide 0s 10s forwards }
.nba .nba-silent { width: 0; height: 0; visibility: hidden; animation: nba-show 0s 10s forwards }
@keyframes nba-hide { to { position: absolute; visibility: hidden } }
@keyframes nba-show { to { flex: none; width: auto; max-width: 100%; height: auto;
  visibility: visible } }
.nba .nba-cap { width: 140px; flex: none }
.nba .nba-cap label { width: auto; color: var(--muted) }
.nba .nba-request { margin-top: 10px; padding: 10px 12px; border-radius: 6px;
  border: 1px solid color-mix(in srgb, var(--tone) 50%, transparent);
  background: color-mix(in srgb, var(--tone) 8%, transparent) }
.nba .nba-field { width: 30% }
.nba .nba-picker { flex: 0 0 min(310px, 40%); padding: 8px; gap: 6px;
  border-right: 1px solid var(--line) }
.nba .nba-led { display: block; max-height: 400px; overflow: hidden auto }
.nba :is(.nba-picker, .nba-reader) > * { width: auto }
.nba .nba-tally .widget-html-content { color: var(--muted); font-size: 12px }
.nba .widget-vbox > .nba-reading { flex: 1 1 0; min-height: 0 }
.nba .widget-vbox > .nba-scroll { flex: 1 1 0; min-height: 0; overflow: hidden auto;
  scrollbar-width: thin; scrollbar-color: var(--line) transparent }
.nba .nba-picker .nba-scroll { overflow-anchor: none }
.nba .widget-vbox.nba-tail { flex-direction: column-reverse }
.nba .nba-tail > .widget-vbox { margin-bottom: auto }
.nba .nba-reader textarea { height: 28px; resize: none }
.nba .nba-list .nba-entry { position: relative; height: 35px; padding: 1px 6px 1px 20px; border: 0;
  background: none; color: var(--muted); font-size: 12px; font-weight: 400; line-height: 16px;
  text-align: left; text-indent: -12px; white-space: pre }
.nba .nba-list .nba-entry::first-line { color: var(--ink); font-size: 13px }
.nba .nba-list .nba-entry::before { content: ""; position: absolute; left: 6px; top: 5px;
  width: 9px; height: 9px; border-radius: 50%; background: #9198a1 }
.nba .nba-list .nba-working::before { background: #2da160 }
.nba .nba-list .nba-child { margin-left: 16px }
.nba .nba-list .nba-grandchild { margin-left: 32px }
.nba .nba-list .nba-entry:hover { background: var(--wash) }
.nba .nba-list .nba-entry:focus-visible { outline: 2px solid #3b8eea; outline-offset: -2px }
.nba .nba-list .nba-entry.nba-chosen { background: color-mix(in srgb, #3b8eea 16%, transparent) }
""")
