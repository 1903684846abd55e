"""A job's progress as HTML, and the summary that a notebook saves."""

from __future__ import annotations

import json
import time
from html import escape

from nbagents._core.state import JobState
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.results import Results

# JupyterLab and Notebook 7 run these for a button that names them, in saved output too.
_ADD_AND_RUN = ["notebook:insert-cell-below", "notebook:replace-selection", "notebook:run-cell"]


def title(state: JobState) -> str:
    status = "running" if state.live else state.status  # A follow-up counts too.
    return (
        f'<div class="nba-row">{markup.pill(status)} '
        f'<b class="nba-title nba-clip">{markup.short(state.name)}</b> '
        f'<span class="nba-muted" style="flex: none">job {markup.text(state.info.id[:8])}</span>'
        "</div>"
    )


def progress(controls: Controls) -> str:
    now = controls.state.progress
    counts = {
        "completed": now.completed - now.reused,
        "reused": now.reused,
        "failed": now.failed,
        "running": now.running,
        "pending": now.pending,
    }
    bar = legend = ""
    if now.total:
        bar = markup.bar(
            (markup.TONES[name], n / now.total) for name, n in counts.items() if name != "pending"
        )
        keys = " ".join(
            f"<span>{markup.dot(name)}<b>{n:,}</b> {name}</span>"
            for name, n in counts.items()
            if n or name in ("completed", "reused", "failed") or controls.state.status == "running"
        )
        legend = f'<div class="nba-wrap">{keys}</div>'
    return (
        f'{bar}<div class="nba-spread">{legend} '
        f'<div class="nba-muted">{" · ".join(_figures(controls))}</div></div>'
    )


def _figures(controls: Controls) -> list[str]:
    state, cap = controls.state, controls.state.max_cost
    now, usage = state.progress, state.usage
    figures = []
    if now.rate:
        slow = now.rate < 0.1
        figures.append(f"{now.rate * 60:.1f} rows/min" if slow else f"{now.rate:,.1f} rows/s")
    if now.eta:
        figures.append(f"ETA {markup.duration(now.eta)}")
    elif now.rate:
        end = time.time() if state.status == "running" else state.updated_at
        figures.append(markup.duration(end - state.started_at))
    return [
        *figures,
        markup.count(usage.input_tokens + usage.output_tokens, "token"),
        markup.spending(usage) + (f" of {markup.money(cap)}" if cap else ""),
        markup.short(state.info.model, 60),
    ]


def notes(state: JobState) -> str:
    found = [markup.note(notice, "warn") for notice in state.notices[:]]
    if error := state.error:
        found.insert(0, markup.note(error, markup.TONES.get(state.status, "warn")))
    return "".join(found)


def summary(controls: Controls, results: Results | None = None, transcript: str = "") -> str:
    """Return HTML that needs no kernel, and still reads where its styles are stripped."""
    state = controls.state
    top = title(state) + progress(controls) + notes(state)
    return markup.card(top + (results or Results(controls)).html() + transcript + _way_in(controls))


def _way_in(controls: Controls) -> str:
    state = controls.state
    ended, now = state.status != "running", state.progress
    offers = ["browse agents"] * bool(state.agents or not ended)
    offers += ["resume"] * bool(ended and now.pending) + ["retry failed"] * bool(
        ended and now.failed
    )
    if not offers:
        return ""
    code = f"{controls.source()}.show()"
    arguments = {"commands": _ADD_AND_RUN, "args": {"text": f"import nbagents\n{code}"}}
    # The stylesheet shows and labels the button, so nothing is left of it where it cannot work.
    return (
        '<div class="nba-foot"><button class="nba-button nba-open" style="display: none" '
        'title="Adds a cell that opens the dashboard" '
        'data-commandlinker-command="apputils:run-all-enabled" '
        f'data-commandlinker-args="{escape(json.dumps(arguments))}"></button> '
        f"To {', '.join(offers[:-1])}{' or ' * (len(offers) > 1)}{offers[-1]}, run "
        f"<code>{markup.text(code)}</code></div>"
    )
