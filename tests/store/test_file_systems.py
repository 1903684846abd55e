"""A store on a disk that is full, has no locks or random writes, or can only be read."""

import errno
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from support import require, rows, run_python

import nbagents

pytestmark = pytest.mark.posix


def mounted(mount, code):
    """Run Python in a private mount of the folder "disk", and return what it prints."""
    script = f'{mount} && exec "$0" -c "$1"'
    start = (
        "import nbagents, pandas as pd\nplace = nbagents.Workspace(store='disk', progress=False)"
    )
    command = [require("unshare"), "-rm", "sh", "-c", script, sys.executable]
    ran = subprocess.run([*command, start + textwrap.dedent(code)], capture_output=True, text=True)
    if "unshare" in ran.stderr:
        require(f"user namespaces ({ran.stderr.strip()})")
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("way", ["place.prune()", "place.job(place.jobs().id[0]).delete()"])
def test_space_can_be_freed_on_a_full_disk(server, way):
    Path("disk").mkdir()
    code = f"""
        import contextlib
        frame = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range(50)]}})
        for number in range(3):
            frame.agents.map(f"{{number}} {{{{text}}}}", workspace=place)
        with contextlib.suppress(OSError), open("disk/filler", "wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        {way}
        print(len(place.jobs()))
        __import__("os").remove("disk/filler")
        print(frame.agents.map("0 {{text}}", workspace=place).agents.job.progress.reused)
    """
    left = 0 if "prune" in way else 2
    assert mounted("mount -t tmpfs -o size=4m none disk", code) == f"{left}\n50\n"


def test_a_releases_store_that_can_only_be_read_lists_and_opens_its_jobs():
    shutil.unpack_archive(Path(__file__).parents[1] / "stores" / "format-2.zip", "old")
    shutil.move("old/.nbagents", "disk")
    code = """
        done = place.jobs().query("status == 'completed'")
        print(sorted(len(place.job(id).to_frame()) for id in done.id))
    """
    printed = mounted("mount --bind disk disk && mount -o remount,bind,ro disk", code)
    assert printed == "[1, 5, 12]\n"


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(server, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, "No locks")

    monkeypatch.setattr("fcntl.lockf", refuse)
    with pytest.raises(nbagents.AgentsError, match=r"needs file locks.*Workspace\(store="):
        rows(1).agents.map("{text}")
    assert not server.requests


def test_a_new_store_runs_no_code_for_old_ones(server):
    printed = run_python(
        """
        import sys
        def look() -> str:
            return "seen"
        for _ in range(2):
            frame = pd.DataFrame({"text": ["a"]})
            out = frame.agents.map("{text}", tools=[look], output_schema={"ok": bool})
            out.agents.job.correct("row-1", ok=True)
            nbagents.prune()
        print([name for name in sys.modules if ".migrations" in name])
    """,
        fresh=True,
    )
    assert printed == "[]\n"


# As on a Databricks volume, a file in a folder named "volume" can only be written at its end.
SEQUENTIAL = """
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static int refused(int fd, off_t at) {
  char link[64], path[4096] = "";
  struct stat file;
  sprintf(link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/volume/")) return 0;
  if (fstat(fd, &file) || at == file.st_size) return 0;
  errno = EOPNOTSUPP;
  return 1;
}
ssize_t write(int fd, const void *data, size_t size) {
  return refused(fd, lseek(fd, 0, SEEK_CUR)) ? -1 : syscall(SYS_write, fd, data, size);
}
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
  return refused(fd, at) ? -1 : syscall(SYS_pwrite64, fd, data, size, at);
}
"""


def test_a_volume_without_random_writes_takes_exports_and_refuses_a_store(server, folder):
    build = [require("cc"), "-shared", "-fPIC", "-xc", "-", "-o", "sequential.so"]
    subprocess.run(build, input=SEQUENTIAL, text=True, check=True)
    Path("volume").mkdir()
    code = """
        frame = pd.DataFrame({"text": ["a"]})
        try:
            frame.agents.map("{text}", workspace=nbagents.Workspace("volume"))
        except nbagents.AgentsError as error:
            print(error)
        for kind in "xlsx", "csv", "parquet":
            frame.agents.export(f"volume/out.{kind}")
    """
    printed = run_python(code, env=os.environ | {"LD_PRELOAD": str(folder / "sequential.so")})
    assert re.search(r"needs random writes.*Workspace\(store=", printed)
    assert not server.requests
    for read, kind in (pd.read_excel, "xlsx"), (pd.read_csv, "csv"), (pd.read_parquet, "parquet"):
        assert read(f"volume/out.{kind}").text.tolist() == ["a"]
