"""A job's progress as HTML, and the summary that a notebook saves."""

from __future__ import annotations

import dataclasses
import json
import time
from html import escape

from nbagents._core.state import JobState, Progress, Usage
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.results import Results
from nbagents._ui.line import describe

# JupyterLab and Notebook 7 run these for a button that names them, in saved output too.
_ADD_AND_RUN = ["notebook:insert-cell-below", "notebook:replace-selection", "notebook:run-cell"]
_BILLED = (
    "The batch goes on at the provider, and is billed. Resume collects it, and Cancel stops it."
)
_SAVED = (
    "This is a saved picture of the job, which may still be at work and spending. If the notebook "
    "is not trusted, trust it to see the dashboard. If the kernel has stopped, run the cell again: "
    "finished rows are stored."
)
_BEAT_SECONDS = 2
_CLOSED_BATCHES = 5
_STILL_SECONDS = 5  # A job that has ended no row for this long, and for five rows' time, is still.


def _active(state: JobState) -> bool:
    return state.status == "running" or bool(state.live)  # A follow-up counts too.


def expiring(state: JobState, html: str) -> str:
    """Make HTML differ every few seconds. Unless it is redrawn, the page hides ``nba-moving``."""
    beat = int(time.time() / _BEAT_SECONDS)
    return f'<div data-beat="{beat}">{html}</div>' if _active(state) else html


def silence(state: JobState) -> str:
    """Return a note that the page reveals by itself once the kernel has stopped redrawing it."""
    text = "The kernel is silent, so this page is out of date. If it has died, run the cell again."
    return f'<div class="nba-silent">{markup.note(text, "bad")}</div>' * _active(state)


def title(controls: Controls, *, covered: bool = False, brief: bool = False) -> str:
    """``brief`` adds the progress in a few words, for a dashboard that is folded."""
    state = controls.state
    pill = markup.pill("batch sent" if controls.abandoned_batches() else state.status)
    if _active(state):
        pill = f'<span class="nba-moving">{markup.pill("running")}</span>'
        pill = markup.pill("under way") if covered else pill
    return (
        f'<div class="nba-row">{pill} '
        f'<b class="nba-title nba-clip">{markup.short(state.name)}</b> '
        f'<span class="nba-muted nba-id" style="flex: none">job {markup.text(state.info.id[:8])}'
        f"</span> {_brief(controls) if brief else ''}</div>"
    )


def _brief(controls: Controls) -> str:
    now, step = controls.state.progress, controls.step()
    figures = [f"{now.completed:,}/{now.total:,}"] * bool(now.total)
    figures += [f"{now.failed:,} failed"] * bool(now.failed)
    figures += [f"step {step[0]}"] if step else []
    figures += [markup.spending(step[1].usage if step else controls.state.usage)]
    return f'<div class="nba-brief nba-clip">{_bar(now)} {" · ".join(figures)}</div>'


def _counts(now: Progress) -> dict[str, int]:
    return {
        "completed": now.completed - now.reused,
        "reused": now.reused,
        "failed": now.failed,
        "running": now.running,
        "pending": now.pending,
    }


def _bar(now: Progress) -> str:
    begun = [(markup.TONES[name], n) for name, n in _counts(now).items() if name != "pending"]
    return markup.bar((tone, n / now.total) for tone, n in begun) if now.total else ""


def progress(controls: Controls, *, covered: bool = False) -> str:
    state, now = controls.state, controls.state.progress
    if covered:
        now = dataclasses.replace(now, running=0, pending=now.pending + now.running)
    moving = state.status == "running" and not covered
    keys = " ".join(
        f"<span>{markup.dot(name)}<b>{n:,}</b> {name}</span>"
        for name, n in _counts(now).items()
        if now.total and (n or name in ("completed", "reused", "failed") or moving)
    )
    figures = [] if controls.open_batches() else _pace(state)  # A batch's rows end all at once.
    pace = "".join(f"{figure} · " for figure in [*_elapsed(controls), *figures])
    spent = _spending(state.usage, None if controls.step() else state.max_cost)
    if state.status == "running":
        pace = f'<span class="nba-moving">{pace}</span>' * moving
    # Figures that change keep to one line: a wrap would move the buttons below during a click.
    classes = "nba-muted" + " nba-clip" * moving
    return (
        f'<div class="nba-figures">{_bar(now)}<div class="nba-wrap">{keys}</div> '
        f'<div class="{classes}">{pace}{spent} · {markup.short(state.info.model, 60)}</div>'
        f"{_step(controls)}{_batches(state)}{_stream(controls)}</div>"
    )


def _step(controls: Controls) -> str:
    """Return a line on the whole call, which is what the cap is for."""
    if not (step := controls.step()):
        return ""
    number, steps = step
    whole = f"All {len(steps.jobs)} steps" if steps.ended else "All steps so far"
    spent = _spending(steps.usage, controls.state.max_cost, steps.earlier)
    return f'<div class="nba-step"><b>Step {number}</b> {whole}: {spent}</div>'


def _stream(controls: Controls) -> str:
    """Return the batches of a streamed job's parts, and where its output is."""
    lines = [
        _batches(part.state, f" from row {int(labels[0]) + 1:,}")
        for part in controls.parts()
        if part.state.batches.open and (labels := part.state.items.labels)
    ]
    output = controls.output()
    return "".join(lines) + (output and f'<div class="nba-muted">{markup.text(output)}</div>')


def _batches(state: JobState, of: str = "") -> str:
    """Return a line for each open batch, and for the latest of the others."""
    batches = [*state.batches.by_token.values()]
    lines = [
        f"Batch {b.number}{of}: {b.status.replace('_', ' ')}, "
        + f"{b.done:,} of {len(b.rows):,} answered"
        + f" · {b.id}" * bool(b.id)
        for b in batches
        if not b.closed or b.number > len(batches) - _CLOSED_BATCHES
    ]
    return "".join(f'<div class="nba-muted">{markup.text(line)}</div>' for line in lines)


def _elapsed(controls: Controls) -> list[str]:
    state = controls.state
    if state.status == "running":
        return [f"{markup.duration(controls.elapsed())} elapsed"]
    return [markup.duration(state.updated_at - state.started_at)] * bool(state.progress.rate)


def _pace(state: JobState) -> list[str]:
    now, figures = state.progress, []
    if state.status == "running":
        elapsed = time.time() - state.started_at
        still = min(elapsed, time.time() - state.last_ended_at)
        usual = (elapsed - still) / (now.rate * elapsed) if now.rate else 0  # between two rows
        if still > max(_STILL_SECONDS, 5 * usual):
            return [f"no row has ended {f'for {markup.duration(still)}' if now.rate else 'yet'}"]
    if now.rate:
        slow = now.rate < 0.1
        figures.append(f"{now.rate * 60:.1f} rows/min" if slow else f"{now.rate:,.1f} rows/s")
    return figures + ([f"ETA {markup.duration(now.eta)}"] if now.eta else [])


def _spending(usage: Usage, cap: float | None, earlier: float = 0.0) -> str:
    tokens = markup.count(usage.input_tokens + usage.output_tokens, "token")
    before = f" (and {markup.money(earlier)} in earlier calls)" if earlier else ""
    return f"{tokens} · {markup.spending(usage)}{before}" + (
        f" of {markup.money(cap)}" if cap is not None else ""
    )


def notes(controls: Controls, *, covered: bool = False) -> str:
    """Return why the job has stopped or waits, and how the jobs of a conversation get on."""
    state = controls.state
    found = markup.note(state.error, markup.TONES.get(state.status, "warn")) if state.error else ""
    if controls.abandoned_batches():
        found = markup.note(_BILLED, "warn") + found * (state.cause != "interrupt")
    if covered:
        return found
    passing = [(controls.job.hindrance(), "warn")] if state.status == "running" else []
    for led in filter(Controls.running, controls.led()):
        passing.append((f"Job {led.job.id[:8]}: {describe(led)}", "busy"))
    return found + "".join(
        f'<div class="nba-moving">{markup.note(text, tone)}</div>' for text, tone in passing if text
    )


def notices(state: JobState) -> str:
    return "".join(markup.note(notice, "warn") for notice in state.notices[:])


def summary(
    controls: Controls,
    results: Results | None = None,
    transcript: str = "",
    *,
    covered: bool = False,
) -> str:
    """Return HTML that needs no kernel, and still reads where its styles are stripped.

    One that is ``covered`` by a dashboard is read when that has lost its kernel, but also where
    widgets are not drawn, as in an untrusted notebook. It cannot tell which, so it claims neither.
    """
    state = controls.state
    top = title(controls, covered=covered) + progress(controls, covered=covered)
    top += notes(controls, covered=covered) + notices(state)
    if covered and _active(state):
        top += markup.note(_SAVED, "warn")
    return markup.card(top + (results or Results(controls)).html() + transcript + _way_in(controls))


def _way_in(controls: Controls) -> str:
    state = controls.state
    ended, now = state.status != "running", state.progress
    offers = ["review"] * bool(state.agents or state.progress.total)
    offers += ["resume"] * (ended and controls.can_resume())
    offers += ["retry failed"] * bool(ended and now.failed)
    if not offers:
        return ""
    code, seen = f"{controls.source()}.show()", time.time() if _active(state) else state.updated_at
    arguments = {"commands": _ADD_AND_RUN, "args": {"text": f"import nbagents\n{code}"}}
    # The stylesheet shows and labels the button, so nothing is left of it where it cannot work.
    return (
        '<div class="nba-foot"><button class="nba-button nba-open" style="display: none" '
        'title="Adds a cell that opens the dashboard" '
        'data-commandlinker-command="apputils:run-all-enabled" '
        f'data-commandlinker-args="{escape(json.dumps(arguments))}"></button> '
        f"As of {time.strftime('%Y-%m-%d %H:%M %Z', time.localtime(seen))}. "
        f"To {', '.join(offers[:-1])}{' or ' * (len(offers) > 1)}{offers[-1]}, run "
        f"<code>{markup.text(code)}</code></div>"
    )
