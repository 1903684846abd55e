"""Another process that runs functions for a test, and that the test may kill."""

import gc
import multiprocessing
import os
import traceback

# Children are forked from a process that has imported these, and has no thread or open store.
_LOADED = ["aiohttp.web", "distributed", "openai", "PIL.PngImagePlugin", "pytest"]
_LOADED += [
    f"nbagents.{name}"
    for name in (
        "_api.workspace",
        "_engine.batches.channel",
        "_models.openai.clients",
        "_models.openai.direct",
        "_store.store",
        "_store.writer",
        "_verbs.accessor",
        "_verbs.cascade.driver",
        "_verbs.cascade.run",
        "_verbs.streamed_rows",
    )
]


def _context():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(_LOADED)
    return multiprocessing.get_context("forkserver")


def _serve(pipe, environment):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Process:
    """It has the folder and the environment variables that the test had when it was made."""

    def __init__(self):
        context = _context()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, dict(os.environ)), daemon=True)
        self._process.start()
        theirs.close()

    def start(self, function, *arguments):
        self._pipe.send((function, arguments))

    def done(self):
        return self._pipe.poll()

    def result(self):
        value, error = self._pipe.recv()
        assert error is None, error
        return value

    def call(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
