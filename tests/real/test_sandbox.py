"""Real bubblewrap, on files and listeners that the tests make."""

import os
import socket
import sys
import tempfile
import uuid

import psutil
import pytest
from support import require, rows, until
from support.acting import DONE, each_row, one_row, sh, use, workspace, write
from support.credentials import HIDDEN, ORDINARY, SECRET, pem, plant

import nbagents
from nbagents._tools import credentials
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")

MODES = ["read-only", "workspace-write", "danger-full-access"]


@pytest.fixture(autouse=True)
def _bubblewrap():
    require("bwrap")


def run(*commands, mode, **options):
    role = "explorer" if mode == "read-only" else "worker"
    return use(*map(sh, commands), role=role, sandbox=mode, approval="never", **options)


def passed(output):
    assert output.startswith("Exit code"), output
    return output.startswith("Exit code 0\n")


def sleeper():
    """Return a command that leaves processes behind, and a function that finds them."""
    seconds = f"600.{uuid.uuid4().int % 10**9}"

    def alive():
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == words]

    words = ["sleep", seconds]
    return f"sleep {seconds}", alive


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_reads_and_writes_only_what_it_may(folder, mode):
    write("inside.txt", "inside")
    private = write("~/private.txt", "private")
    (folder / "link").symlink_to(private)
    inside, home, link, *_ = run(
        "cat inside.txt",
        f"cat {private}",
        "cat link",
        "echo new > made.txt",
        f"echo changed > {private}",
        "echo new > ../beside.txt",
        mode=mode,
    )
    full = mode == "danger-full-access"
    assert inside == "Exit code 0\ninside"
    assert [passed(home), passed(link)] == [full, full]
    assert (folder / "made.txt").exists() == (mode != "read-only")
    assert (private.read_text() != "private") == full
    assert (folder.parent / "beside.txt").exists() == full


@pytest.mark.parametrize("mode", MODES)
def test_only_full_access_reaches_a_listener(mode):
    with (
        tempfile.TemporaryDirectory() as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{short}/s", family=socket.AF_UNIX) as unix,
    ):
        connect = 'python -c "import socket as s; print(1); s.socket(s.{}).connect({!r})"'
        commands = [connect.format(s.family.name, s.getsockname()) for s in (tcp, unix)]
        outputs = run(*commands, mode=mode)
    assert all("1" in output.splitlines() for output in outputs)  # Python itself runs.
    assert list(map(passed, outputs)) == [mode == "danger-full-access"] * 2


@pytest.mark.parametrize("mode", MODES)
def test_no_mode_passes_keys_on(monkeypatch, mode):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    monkeypatch.setenv("WAREHOUSE_DSN", "made-up")
    [output] = run("env", mode=mode)
    assert "PATH=" in output
    assert "OPENAI_API_KEY" not in output
    assert "WAREHOUSE_DSN" not in output


def test_settings_stay_read_only_and_missing_ones_cannot_be_made(folder):
    config = write(".git/config", "old")
    commands = ["echo new > .git/config", "mv .git moved", "mkdir -p .codex/agents"]
    outputs = run(*commands, "rmdir .agents", "cat .git/config", mode="workspace-write")
    assert list(map(passed, outputs)) == [False, False, False, False, True]
    assert config.read_text() == "old"
    assert sorted(os.listdir()) == [".git", ".nbagents"]


def test_a_command_that_ends_does_not_lift_the_guard_of_another(folder):
    commands = {
        "ROW-0": "touch started; until [ -e go ]; do sleep 0.02; done; mkdir -p .codex/agents",
        "ROW-1": "until [ -e started ]; do sleep 0.02; done",
    }
    model, where = each_row(lambda row: sh(commands[row])), workspace(sandbox="workspace-write")
    job = rows(2).agents.submit("{text}", role="worker", model=model, workspace=where)
    until(lambda: job.items()["status"][1] == "completed")
    write("go", "")
    assert "Read-only file system" in job.result()["got"][0]
    assert not (folder / ".codex").exists()


@pytest.mark.parametrize("mode", MODES[:2])
def test_the_store_is_hidden(folder, mode):
    note = write("out/jobs/note.txt", "stored")
    listed, moved, _ = run(
        "ls -A out/jobs", "mv out elsewhere", "rm -rf out", mode=mode, store="out/jobs"
    )
    assert listed == "Exit code 0\n"
    assert not passed(moved)
    assert note.read_text() == "stored"


def test_a_skills_script_runs_in_the_sandbox():
    write("~/.agents/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\n")
    script = write("~/.agents/skills/greet/hello.sh", "echo hello")
    assert run(f"sh {script}", mode="read-only") == ["Exit code 0\nhello\n"]


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_command_leaves_nothing_running(mode):
    sleep, alive = sleeper()
    hung, left, reader = use(
        sh(f"{sleep} & {sleep}", timeout_seconds=0.3),
        sh(f"{sleep} & echo left"),
        sh("cat"),
        role="worker",
        sandbox=mode,
    )
    assert "timed out after 0.3 s" in hung
    assert (left, reader) == ("Exit code 0\nleft\n", "Exit code 0\n")
    until(lambda: not alive())


@pytest.mark.parametrize("mode", MODES[1:])
def test_cancelling_ends_running_commands(mode):
    sleep, alive = sleeper()
    model = ScriptedModel([sh(f"{sleep} & {sleep}", timeout_seconds=600), DONE])
    job = rows(2).agents.submit(
        "{text}", role="worker", model=model, workspace=workspace(sandbox=mode)
    )
    until(lambda: len(alive()) == 4)
    job.cancel()
    until(lambda: not alive())
    assert os.listdir() == [".nbagents"]


def test_output_is_capped_and_a_flood_is_stopped():
    long, flood, binary = run("seq 100000", "yes", r"printf '\377ok'", mode="read-only")
    assert long.startswith("Exit code 0\n1\n2\n")
    assert long.endswith("\n100000\n")
    assert "bytes cut" in long
    assert "writing too much" in flood
    assert max(len(long), len(flood)) < 31_000
    assert binary == "Exit code 0\n\ufffdok"


def test_an_approved_command_leaves_the_sandbox_and_a_denied_one_does_not_run(folder):
    def policy(request):
        return "allowed" in request.detail or "Not that one."

    calls = [sh(f"touch ../{name}", outside_sandbox="to test") for name in ("allowed", "denied")]
    _, denied = use(*calls, role="worker", sandbox="workspace-write", approval=policy)
    assert denied == "Error: Denied: Not that one."
    assert sorted(os.listdir(folder.parent)) == ["allowed", "home", "work"]


@pytest.mark.parametrize("broken", [False, True])
def test_without_a_sandbox_a_command_needs_approval_and_files_still_work(monkeypatch, broken):
    programs = write("~/bin/bwrap" if broken else "~/bin/other", "#!/bin/sh\nexit 1\n")
    programs.chmod(0o755)
    monkeypatch.setenv("PATH", str(programs.parent))
    write("a.txt", "words")
    calls = sh("echo ran"), call("read_file", path="a.txt")
    denied, text = use(*calls, role="explorer", approval="never")
    assert "Denied" in denied
    assert text == "1\twords"
    job = one_row().agents.submit("{n}", role="explorer", model=each_row(lambda _: calls[0]))
    [request] = until(lambda: job.approvals)
    assert "outside the sandbox" in request.title
    request.approve()
    assert job.result()["got"][0] == "Exit code 0\nran\n"


def test_the_child_of_a_read_only_role_cannot_write(folder):
    def script(turn):
        if turn.prompt == "write":
            attempts = [
                sh("touch a"),
                sh("touch b", outside_sandbox="please"),
                call("apply_patch", path="c", new="x"),
            ]
            return " | ".join(turn.tool_results) if turn.number else attempts
        steps = [call("spawn_agent", message="write", agent_type="worker"), call("wait_agent")]
        return {"got": turn.tool_results[-1]} if turn.number else steps

    lead = nbagents.Role("lead", "Leads.", "", sandbox_mode="read-only", delegate=True)
    where = workspace(sandbox="danger-full-access", approval=lambda request: True)
    out = one_row().agents.map("{n}", role=lead, model=ScriptedModel(script), workspace=where)
    for refusal in ("Read-only file system", "outside_sandbox: Extra", "no tool 'apply_patch'"):
        assert refusal in out["got"][0]
    assert os.listdir() == [".nbagents"]


@pytest.mark.parametrize("mode", MODES[:2])
def test_commands_read_ordinary_files_and_no_credentials(folder, mode):
    plant()
    (folder / "link").symlink_to(".env")
    (folder / "a/.env").symlink_to(write("config/production", SECRET).resolve())
    os.link(".netrc", "a/b/copy")
    write("~/.agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Deploys.\n---\n")
    skill = write("~/.agents/skills/deploy/.env", SECRET).parent
    unnamed = f"find . {skill} ! -type d -exec cat {{}} +"
    everything, named, ordinary = run(unnamed, "cat .env", f"cat {' '.join(ORDINARY)}", mode=mode)
    assert "Deploys." in everything
    assert SECRET not in everything
    assert "Permission denied" in named
    assert ordinary == "Exit code 0\n" + "".join(ORDINARY.values())


def test_credentials_cannot_be_changed_or_moved_into_view(folder):
    plant()
    moves = ["mv .env x", "ln .env x", "cp .env x", "mv .docker x", "rm .env", "echo > .env"]
    assert not any(map(passed, run(*moves, mode="workspace-write")))
    assert {name: (folder / name).read_text() for name in HIDDEN} == HIDDEN


def test_credentials_that_appear_between_commands_are_hidden_too(monkeypatch):
    monkeypatch.setattr(credentials, "_CLOCK_SECONDS", 0)  # Else a new folder is always read again.
    write("a/b/notes", "ordinary")
    write("c/draft", "ordinary")
    assert run("grep -rh . a c", mode="read-only") == ["Exit code 0\nordinary\nordinary\n"]
    write("a/b/.env", SECRET)
    write("c/draft", pem("PRIVATE KEY"))
    assert SECRET not in str(run("grep -r . a", "cat c/draft", mode="read-only"))


def test_more_credentials_than_can_be_hidden_stop_the_command():
    for number in range(credentials.MOST + 1):
        write(f"stages/{number}.env", SECRET)
    [output] = run("cat stages/*", mode="read-only")
    assert "can hide 1,000 files of credentials, and there are 1,001" in output


def test_the_workers_of_a_csv_get_no_env_file():
    write(".env", f"SHOP_SECRET={SECRET}\n")
    write("in.csv", "t\nhello\n")
    tries = [call("read_file", path=".env"), call("search_files", text="SHOP"), sh("cat .env")]
    model = ScriptedModel([tries, call("read_file", path="in.csv"), DONE])
    nbagents.spawn_agents_on_csv("in.csv", "Do {t}", model=model)
    assert len(model.turns) == 3
    assert SECRET not in str([turn.tool_results for turn in model.turns])
