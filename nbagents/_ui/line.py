"""The progress line, for terminals and logs."""

from __future__ import annotations

import concurrent.futures
import sys
import threading
from collections import Counter
from typing import Any, TextIO

from tqdm import tqdm

from nbagents._core.state import JobState
from nbagents._ui import markup

_REDRAW_SECONDS, _LOG_SECONDS = 0.2, 60
_SHORTEST_BAR = 10


class _Line(tqdm):  # type: ignore[type-arg]
    """A tqdm bar without its monitor thread."""

    monitor_interval = 0


def follow(state: JobState, ended: concurrent.futures.Future[Any]) -> threading.Thread:
    """Draw until the run has ended: in place on a terminal, and a line a minute in a log."""
    draw = _redraw if sys.stderr.isatty() else _log
    thread = threading.Thread(target=draw, args=(state, ended, sys.stderr), daemon=True)
    thread.start()
    return thread


def describe(state: JobState) -> str:
    """A narrow terminal cuts the end off, so what matters most comes first."""
    progress, usage = state.progress, state.usage
    parts = [
        f"{progress.completed:,}/{progress.total:,} done",
        f"{progress.failed:,} failed",
        f"{progress.reused:,} reused",
    ]
    parts += [f"{progress.skipped:,} skipped"] * bool(progress.skipped)
    parts += _batches(state)
    parts += [f"ETA {tqdm.format_interval(progress.eta)}"] if progress.eta else []
    parts += [markup.spending(usage)]
    parts += [f"{progress.rate:,.1f} rows/s"] if progress.rate else []
    parts += [state.status] * (state.status != "running")
    return ", ".join([*parts, markup.count(usage.input_tokens + usage.output_tokens, "token")])


def _batches(state: JobState) -> list[str]:
    if not (batches := state.batches.open):
        return []
    states = Counter(batch.status.replace("_", " ") for batch in batches)
    done, sent = sum(b.done for b in batches), sum(len(b.rows) for b in batches)
    listed = [f"{n} batch{'es' * (n > 1)} {status}" for status, n in states.items()]
    return [f"{', '.join(listed)} ({done:,}/{sent:,} answered)"]


def _redraw(state: JobState, ended: concurrent.futures.Future[Any], stream: TextIO) -> None:
    model = state.info.model.rpartition("/")[2]
    form: dict[str, Any] = {"bar_format": "{desc}", "dynamic_ncols": True}
    with _Line(desc=model, total=len(state.items), file=stream, **form) as line:
        while True:
            done = concurrent.futures.wait([ended], _REDRAW_SECONDS).done
            line.n = state.progress.completed + state.progress.failed
            text = f"{model}: {describe(state)}"
            roomy = (line.ncols or 0) - len(text) > _SHORTEST_BAR
            line.bar_format = "{desc} |{bar}|" if roomy else "{desc}"
            line.set_description_str(text)
            if done:
                return


def _log(state: JobState, ended: concurrent.futures.Future[Any], stream: TextIO) -> None:
    while True:
        done = concurrent.futures.wait([ended], _LOG_SECONDS).done
        print(f"{state.info.model}: {describe(state)}", file=stream, flush=True)
        if done:
            return
