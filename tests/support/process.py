"""Other processes that run functions or code for a test, and that the test may kill."""

import atexit
import gc
import multiprocessing
import os
import sys
import threading
import traceback
import types
from concurrent.futures import ThreadPoolExecutor

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()

# Children are forked from a process that has imported these, and has no thread or open store.
_LOADED = ["aiohttp.web", "distributed", "openai", "PIL.PngImagePlugin", "pytest"]
_LOADED += [
    f"nbagents.{name}"
    for name in (
        "_api.workspace",
        "_cli",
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
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(_LOADED)
    return multiprocessing.get_context("forkserver")


def _enter(environment):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)


def _serve(pipe, environment):
    _enter(environment)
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


def _run(code, environment, out, errors):
    _enter(environment)
    os.dup2(out.fileno(), 1)
    os.dup2(errors.fileno(), 2)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # The old one may take its file for seekable.
    sys.argv[:] = ["-c"]
    sys.path.insert(0, "")
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        exec(code, vars(main))
    finally:  # What Python does as it ends, and multiprocessing leaves out.
        threading._shutdown()
        atexit._run_exitfuncs()


class Script:
    """Runs code as ``Popen`` runs ``python -c``, with pipes of text for its output and errors.

    It is forked, which saves the second or two that a new interpreter spends on imports.
    """

    def __init__(self, code):
        context = _context()
        ours, theirs = zip(context.Pipe(False), context.Pipe(False), strict=True)
        self._process = context.Process(target=_run, args=(code, dict(os.environ), *theirs))
        self._process.start()
        self.stdout, self.stderr = (os.fdopen(os.dup(end.fileno())) for end in ours)
        for end in (*ours, *theirs):
            end.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self.returncode

    def communicate(self):
        reader = ThreadPoolExecutor(1)  # Either pipe may fill while the other is read.
        errors = reader.submit(self.stderr.read)
        reader.shutdown(wait=False)
        printed = self.stdout.read(), errors.result()
        self.wait()
        return printed

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.kill()
        self.wait()
        self.stdout.close()
        self.stderr.close()
