"""Starting a program apart from the user's terminal, and ending it with all that it started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

# Options for Popen: the program gets no Ctrl-C from the user's terminal, and cannot type into it.
APART: dict[str, Any]

if sys.platform == "win32":
    import ctypes

    APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    _SET_QUOTA_AND_TERMINATE = 0x0101
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p

    class ProcessGroup:
        """A program that was just started ``APART``, and its descendants: a Windows job object."""

        def __init__(self, pid: int) -> None:
            self._job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
            self._first = ctypes.c_void_p(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
            _kernel.AssignProcessToJobObject(self._job, self._first)

        def interrupt(self) -> None:
            """Ctrl-C cannot reach another console, so this ends them at once."""
            _kernel.TerminateJobObject(self._job, 1)

        def kill(self) -> None:
            """End them all. Call it once."""
            _kernel.TerminateJobObject(self._job, 1)
            _kernel.TerminateProcess(self._first, 1)  # in case it could not join the job
            _kernel.CloseHandle(self._first)
            _kernel.CloseHandle(self._job)

else:
    APART = {"start_new_session": True}

    class ProcessGroup:
        """A program that was just started ``APART``, and its descendants."""

        def __init__(self, pid: int) -> None:
            self._pid = pid

        def interrupt(self) -> None:
            self._send(signal.SIGINT)

        def kill(self) -> None:
            """End them all. Call it once."""
            self._send(signal.SIGKILL)

        def _send(self, number: int) -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)
