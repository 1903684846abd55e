"""Runs the embedded model in a child process.

``mistralrs`` holds the GIL while it loads, logs to standard output, cannot be interrupted while it
reads a prompt, and never empties its prompt cache on a CPU. Ending a process solves all four, and
a model that runs out of memory does not take the user's kernel with it.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import math
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError
from nbagents._core.faults import PassingFault
from nbagents._core.process_group import APART
from nbagents._core.values import Json, dumps
from nbagents._models.local.weights import QUANTIZATIONS, Weights

CACHE_BYTES = 1_000_000_000  # of cached prompts, before the process starts afresh
_USUAL_TOKEN_BYTES = 200_000  # where a config leaves its sizes to defaults
_BLOCK = 512  # mistralrs sets cache aside for this many tokens at a time.

_engines: dict[tuple[int, str], Engine] = {}  # by process id: a fork must not share the pipes


def engine_for(weights: Weights) -> Engine:
    return _engines.setdefault((os.getpid(), dumps(weights.identity())), Engine(weights))


class Engine:
    """One set of weights, shared by every job of a process. Its methods block."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._turn = threading.Lock()
        self._child: _Child | None = None
        self._block_bytes = 0
        self._cached_bytes = 0

    def sees(self) -> bool:
        """Say if the model takes images."""
        self.prepare()
        return _sees(self._weights.quantized())

    def prepare(self) -> None:
        if self._child is None:  # Else another job may hold the turn for a long time.
            with self._turn:
                self._running()

    def ask(self, question: Json, abandoned: threading.Event) -> Json:
        with self._turn:
            if abandoned.is_set():
                return {}
            answer = self._running().exchange(question, abandoned)
            if "died" in answer:
                raise PassingFault(f"local model: {answer['died']}")
            blocks = math.ceil((answer.get("input", 0) + answer.get("output", 0)) / _BLOCK)
            self._cached_bytes += blocks * self._block_bytes
            return answer

    def _running(self) -> _Child:
        if self._child and self._child.alive and self._cached_bytes < CACHE_BYTES:
            return self._child
        if self._child:
            self._child.end()
        self._child = None
        folder = self._weights.quantized()
        if not folder.is_dir():
            self._quantize(folder)
        options = {"folder": str(folder), "sees": _sees(folder)}
        self._child = self._load(options, f"Delete {folder} and run again.")
        self._block_bytes, self._cached_bytes = _BLOCK * _token_bytes(folder), 0
        return self._child

    def _quantize(self, folder: Path) -> None:
        original = self._weights.original()
        print(f"Quantising {self._weights.name}, once, into {folder}", file=sys.stderr)
        options = {"folder": str(original), "quantization": QUANTIZATIONS[self._weights.bits]}
        advice = "Use a chat model of an architecture that mistralrs supports."
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
                copy = Path(scratch, "model")
                copy.mkdir()
                self._load({**options, "sees": _sees(original), "to": str(copy)}, advice).end()
                _read_images_whole(copy)
                retried(copy.rename, folder)
        except OSError as error:
            if not folder.is_dir():  # Else another process got there first.
                raise AgentsError(
                    f"Cannot write {folder}: {error}. Set HF_HOME to a writable folder with space."
                ) from None

    def _load(self, options: Json, advice: str) -> _Child:
        child = _Child()
        answer = child.exchange(options, threading.Event())
        if "context" in answer:
            return child
        child.end()
        cause = answer.get("died") or f"{answer['error'].strip().rstrip('.')}. {advice}"
        raise AgentsError(f"Cannot load {self._weights.source}: {cause}")


def _sees(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):  # Loading the model then names the damage.
        return "vision_config" in json.loads((folder / "config.json").read_bytes())
    return False


def _read_images_whole(folder: Path) -> None:
    """Keep SmolVLM from enlarging each image to 17 tiles, which take a minute on a CPU."""
    path = folder / "preprocessor_config.json"
    if path.exists() and "max_image_size" in (config := json.loads(path.read_bytes())):
        path.unlink()  # It may be a link to the published file, or read-only.
        path.write_text(dumps({**config, "size": config["max_image_size"]}), encoding="utf-8")


def _token_bytes(folder: Path) -> int:
    """Return the size of one token's keys and values, which are 16-bit numbers."""
    config = json.loads((folder / "config.json").read_bytes())
    config = config.get("text_config", config)
    if not config.keys() >= {"num_attention_heads", "hidden_size", "num_hidden_layers"}:
        return _USUAL_TOKEN_BYTES
    heads = config["num_attention_heads"]
    width = config.get("head_dim") or config["hidden_size"] // heads
    return int(
        4 * config["num_hidden_layers"] * (config.get("num_key_value_heads") or heads) * width
    )


class _Child:
    """The process that holds the weights."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("host.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "RUST_LOG": "off", "RUST_BACKTRACE": "0"},
            **APART,  # Ctrl-C is for the cell, not for a job in the background.
        )
        self._answers: queue.SimpleQueue[Json] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="nbagents-local", daemon=True).start()
        atexit.register(self.end)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, message: Json, abandoned: threading.Event) -> Json:
        """Return the answer, or what the child ``died`` of. To give up is to end the child."""
        assert self._process.stdin
        with contextlib.ExitStack() as giving_up:
            giving_up.callback(self.end)
            with contextlib.suppress(OSError):  # The listener reports a dead child.
                self._process.stdin.write(f"{dumps(message)}\n".encode())
                self._process.stdin.flush()
            while not abandoned.is_set():
                with contextlib.suppress(queue.Empty):
                    answer = self._answers.get(timeout=0.1)
                    giving_up.pop_all()
                    return answer
        return {}

    def end(self) -> None:
        assert self._process.stdin
        atexit.unregister(self.end)
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        last_words: deque[str] = deque(maxlen=3)
        with self._process.stdout as lines:
            for line in lines:
                _, marked, answer = line.partition(b"\x1e")
                if marked:
                    self._answers.put(json.loads(answer))
                else:
                    last_words.append(line.decode(errors="replace").strip())
        code = self._process.wait()
        cause = " ".join(last_words).strip() or "If memory ran out, use bits=4 or a smaller model."
        self._answers.put({"died": f"its process ended with code {code}. {cause}"})
