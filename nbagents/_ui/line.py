"""The progress line, for terminals and logs."""

from __future__ import annotations

import concurrent.futures
import sys
import threading
import time
from collections import Counter
from typing import Any, TextIO

from tqdm import tqdm

from nbagents._core.batches import Batch
from nbagents._ui import markup
from nbagents._ui.controls import Controls

_REDRAW_SECONDS, _LOG_SECONDS = 0.2, 60
_SHORTEST_BAR = 10


class _Line(tqdm):  # type: ignore[type-arg]
    """A tqdm bar without its monitor thread."""

    monitor_interval = 0


def follow(controls: Controls) -> threading.Thread:
    """Draw until the run has ended: in place on a terminal, and a line a minute in a log.

    A step of a call that is under way leaves no last line, so the next step takes its place.
    """
    draw = _redraw if sys.stderr.isatty() else _log
    thread = threading.Thread(
        target=draw, args=(controls, controls.job.ended, sys.stderr), daemon=True
    )
    thread.start()
    return thread


def describe(controls: Controls) -> str:
    """A narrow terminal cuts the end off, so what matters most comes first."""
    state, step, batches = controls.state, controls.step(), controls.open_batches()
    progress, usage = state.progress, step[1].usage if step else state.usage
    parts = [f"step {step[0]}"] if step else []
    parts += [
        f"{progress.completed:,}/{progress.total:,} done",
        f"{progress.failed:,} failed",
        f"{progress.reused:,} reused",
    ]
    parts += [f"{progress.skipped:,} skipped"] * bool(progress.skipped)
    parts += _batches(batches)
    parts += [f"{tqdm.format_interval(controls.elapsed())} elapsed"] * (state.status == "running")
    parts += [f"ETA {tqdm.format_interval(progress.eta)}"] if progress.eta and not batches else []
    parts += [markup.spending(usage) + " in all" * bool(step)]
    parts += [f"{progress.rate:,.1f} rows/s"] if progress.rate else []
    parts += [state.status] * (state.status != "running")
    return ", ".join([*parts, markup.count(usage.input_tokens + usage.output_tokens, "token")])


def _batches(batches: list[Batch]) -> list[str]:
    if not batches:
        return []
    states = Counter(batch.status.replace("_", " ") for batch in batches)
    done, sent = sum(b.done for b in batches), sum(len(b.rows) for b in batches)
    listed = [f"{n} batch{'es' * (n > 1)} {status}" for status, n in states.items()]
    return [f"{', '.join(listed)} ({done:,}/{sent:,} answered)"]


def _redraw(controls: Controls, ended: concurrent.futures.Future[Any], stream: TextIO) -> None:
    state, leave = controls.state, not controls.in_call()
    model = state.info.model.rpartition("/")[2]
    form: dict[str, Any] = {"bar_format": "{desc}", "dynamic_ncols": True, "leave": leave}
    with _Line(desc=model, total=state.progress.total, file=stream, **form) as line:
        while True:
            done = concurrent.futures.wait([ended], _REDRAW_SECONDS).done
            line.n = state.progress.completed + state.progress.failed
            text = f"{model}: {describe(controls)}"
            roomy = (line.ncols or 0) - len(text) > _SHORTEST_BAR
            line.bar_format = "{desc} |{bar}|" if roomy else "{desc}"
            line.set_description_str(text)
            if done:
                return


def _log(controls: Controls, ended: concurrent.futures.Future[Any], stream: TextIO) -> None:
    state, began = controls.state, controls.steps.began if controls.steps else time.monotonic()
    while True:
        due = _LOG_SECONDS - (time.monotonic() - began) % _LOG_SECONDS
        done = concurrent.futures.wait([ended], due).done
        if not (done and controls.in_call()):
            text = f"{state.info.model}: {describe(controls)}"
            print(text, file=stream, flush=True)
        if done:
            return
