"""The ``nbagents`` command."""

from __future__ import annotations

import errno
import io
import os
import re
import signal
import sys
import warnings

from nbagents._cli import commands
from nbagents._cli.arguments import parser
from nbagents._cli.following import INTERRUPTED, REFUSED, say
from nbagents._core.errors import AgentsError, AgentsWarning


def main() -> int:
    """Run the command line and return its exit code. It takes over signals and warnings."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A code page lacks most of what a job may hold.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":  # Ctrl-Break, which is also how another program asks it to stop
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
    warnings.simplefilter("always", AgentsWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {_as_options(message)}")
    try:
        code = commands.BY_NAME[options.command](options)
        sys.stdout.flush()
    except AgentsError as error:
        say(f"error: {_as_options(error)}")
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        closed_on_windows = error.errno == errno.EINVAL and error.filename is None
        if not (error.errno == errno.EPIPE or (sys.platform == "win32" and closed_on_windows)):
            raise
        # The reader, such as head, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    return code


def _as_options(message: object) -> str:
    """Spell the arguments that settle how a file is read as a shell takes them."""
    return re.sub(r"(?<= )(header|sheet|encoding)=", r"--\1=", str(message))
