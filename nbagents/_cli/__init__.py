"""The ``nbagents`` command."""

from __future__ import annotations

import os
import signal
import sys
import warnings

from nbagents._cli import commands
from nbagents._cli.arguments import parser
from nbagents._cli.following import INTERRUPTED, REFUSED, say
from nbagents._core.errors import AgentsError, AgentsWarning


def main() -> int:
    """Run the command line and return its exit code. It takes over signals and warnings."""
    options = parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.simplefilter("always", AgentsWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        code = commands.BY_NAME[options.command](options)
        sys.stdout.flush()
    except AgentsError as error:
        say(f"error: {error}")
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as head, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    return code
