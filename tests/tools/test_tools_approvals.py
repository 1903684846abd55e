"""The approval policies, answered through ``job.approvals`` or a function."""

import pytest
from support import require, rows, until
from support.acting import each_row, one_row, sh, use, workspace, write

import nbagents
from nbagents.testing import call


@nbagents.tool(approval=True)
def send(to: str) -> str:
    return f"sent to {to}"


def sending(count, **options):
    model = each_row(lambda row: call("send", to=row))
    return rows(count).agents.submit("{text}", tools=[send], model=model, **options)


def waiting(job, count):
    until(lambda: len(job.approvals) == count)
    return sorted(job.approvals, key=lambda request: request.item_id)


def test_one_request_is_approved_another_denied_and_both_are_stored():
    job = sending(2)
    first, second = waiting(job, 2)
    assert (first.kind, first.title) == ("tool", "Call send")
    assert "ROW-0" in first.detail
    second.deny("Wrong address.")
    until(lambda: job.items()["status"].tolist() == ["running", "completed"])
    first.approve()
    assert job.result()["got"].tolist() == ["sent to ROW-0", "Error: Denied: Wrong address."]
    stored = [e for n in (1, 2) for e in job.transcript(f"row-{n}") if e["kind"] == "decision"]
    assert [(e["approved"], e["reason"]) for e in stored] == [(True, ""), (False, "Wrong address.")]


def test_approving_for_the_job_covers_waiting_and_later_rows():
    job = sending(5, max_concurrency=2)
    waiting(job, 2)[0].approve(for_job=True)
    assert job.result(60)["got"].tolist() == [f"sent to ROW-{n}" for n in range(5)]


def test_approving_a_command_outside_the_sandbox_for_the_job_covers_no_other():
    model = each_row(lambda row: sh("echo b" if row == "ROW-2" else "echo a", outside_sandbox="x"))
    where = workspace(sandbox="workspace-write")
    job = rows(3).agents.submit("{text}", role="worker", model=model, workspace=where)
    waiting(job, 3)[0].approve(for_job=True)
    [other] = waiting(job, 1)
    assert other.detail == "echo b"
    other.deny()
    assert job.result()["got"].str.contains("Denied").tolist() == [False, False, True]


def test_approving_an_edit_for_the_job_covers_no_deletion_and_no_new_file(folder):
    for name in "abc":
        (folder / name).write_text("old")
    edit = {"old": "old", "new": "new"}
    patches = [{"path": "a", **edit}, {"path": "b", **edit}, {"path": "c", "delete": True}]
    model = each_row(lambda _: [call("apply_patch", **one) for one in [*patches, {"path": "d"}]])
    where = workspace(sandbox="workspace-write", approval="untrusted")
    job = rows(1).agents.submit("{text}", role="worker", model=model, workspace=where)
    [first] = waiting(job, 1)
    assert first.covers == "every request to edit a file in the workspace"
    first.approve(for_job=True)
    for title in "Delete c", "Create d":
        [request] = waiting(job, 1)
        assert request.title == title
        request.deny()
    job.result()
    assert [path.read_text() for path in sorted(folder.glob("?"))] == ["new", "new", "old"]


def test_a_waiting_rows_clock_stops(job_time):
    job = sending(1, max_runtime_seconds=1.5)
    [request] = waiting(job, 1)
    job_time.advance(2)
    request.approve()
    assert job.result()["result_status"].tolist() == ["completed"]


def test_a_change_of_policy_reaches_a_running_job():
    where = workspace()
    job = sending(2, workspace=where, max_concurrency=1)
    [request] = waiting(job, 1)
    where.approval = "never"
    request.approve()
    first, second = job.result(60)["got"]
    assert first == "sent to ROW-0"
    assert "'never'" in second


def test_a_blocking_call_with_nobody_to_ask_denies_at_once():
    with pytest.warns(nbagents.AgentsWarning, match="nobody can be asked"):
        [output] = use(call("send", to="a"), tools=[send])
    assert "Denied: nobody can be asked" in output


@pytest.mark.parametrize("policy", ["untrusted", "on-request", "never"])
def test_only_untrusted_asks_about_what_the_sandbox_allows(folder, policy):
    require("bwrap")
    model = each_row(lambda _: [call("list_files"), sh("touch a"), call("apply_patch", path="b")])
    where = workspace(sandbox="workspace-write", approval=policy)
    job = one_row().agents.submit("{n}", role="worker", model=model, workspace=where)
    for kind, name in [("command", "a"), ("patch", "b")] * (policy == "untrusted"):
        [request] = waiting(job, 1)
        assert (request.kind, (folder / name).exists()) == (kind, False)
        request.approve()
    job.result(60)
    assert (folder / "a").exists()
    assert (folder / "b").exists()


@pytest.mark.filterwarnings("ignore:The role 'worker' wants")
def test_a_patch_in_a_read_only_workspace_is_shown_as_a_diff_without_keys(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-made-up-0123456789")
    path = write("shop.ini", "key=sk-made-up-0123456789\ndebug=1\n")
    model = each_row(lambda _: call("apply_patch", path="shop.ini", old="debug=1", new="debug=0"))
    job = one_row().agents.submit("{n}", role="worker", model=model)
    [request] = waiting(job, 1)
    assert (request.kind, request.title) == ("patch", "Edit shop.ini")
    assert request.detail.splitlines()[-3:] == [" key=[redacted]", "-debug=1", "+debug=0"]
    path.write_text(path.read_text() + "added=meanwhile\n")
    request.approve()
    job.result()
    assert path.read_text() == "key=sk-made-up-0123456789\ndebug=0\nadded=meanwhile\n"


@pytest.mark.filterwarnings("ignore:The role 'worker' wants")
@pytest.mark.parametrize(
    ("text", "old", "new", "shown"),
    [
        ("a\n", "a\n", "a", "-a\n+a\n\\ No newline at end of file"),
        ("a\r\nb\nc\n", "a\r", "a", "-a␍\n+a\n b\n c\n\\ ␍ is a carriage return"),
        ("a\r\n", "a", "b", "-a\n+b"),
        ("\ta\n", "\t", " ", "-→a\n+·a\n\\ · is a space\n\\ → is a tab"),
        ("ab\n", "a", "a\u200b", "-ab\n+a\\u200bb"),
        (None, "", "", "+++ b/a.txt\n\\ The file is empty"),
    ],
)
def test_a_diff_shows_changes_that_have_no_shape(folder, text, old, new, shown):
    if text is not None:
        (folder / "a.txt").write_bytes(text.encode())
    model = each_row(lambda _: call("apply_patch", path="a.txt", old=old, new=new))
    job = one_row().agents.submit("{n}", role="worker", model=model)
    [request] = waiting(job, 1)
    request.deny()
    job.result()
    assert request.detail.endswith(shown)


def test_an_agents_question_gets_the_users_answer():
    model = each_row(lambda _: call("ask_user", question="Which year?"))
    job = one_row().agents.submit("{n}", role="explorer", model=model)
    [request] = waiting(job, 1)
    assert (request.kind, request.title) == ("question", "Which year?")
    request.approve("2024")
    assert job.result()["got"].tolist() == ["2024"]


def test_a_function_decides_and_its_own_error_denies():
    def policy(request):
        return {'"a"': True, '"b"': False}[request.detail.split()[2]]

    a, b, c = use(*(call("send", to=to) for to in "abc"), tools=[send], approval=policy)
    assert a == "sent to a"
    assert "Denied" in b
    assert "raised KeyError" in c


def test_cancelling_withdraws_open_requests():
    job = sending(2)
    waiting(job, 2)
    assert job.cancel().approvals == []
    assert set(job.items()["status"]) == {"pending"}
