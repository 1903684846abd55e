"""Roles, and the files that people keep for Codex."""

import asyncio
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rows
from support.acting import DONE, first_turn, one_row, use, workspace, write
from support.server import calls, reports

from nbagents import AgentsError, AgentsWarning, Role
from nbagents.testing import ScriptedModel, call

READING = {"list_files", "read_file", "search_files", "shell", "ask_user"}


def role_file(name="auditor", says="Audit.", more="", under=".codex"):
    head = f'name = "{name}"\ndescription = "A role."\ndeveloper_instructions = """\n{says}"""\n'
    return write(f"{under}/agents/{name}.toml", head + more)


def skill(name, under=".agents", says="Does things."):
    text = f"---\nname: {name}\ndescription: {says}\n---\nThe body of {name}.\n"
    return write(f"{under}/skills/{name}/SKILL.md", text)


def tools_of(role, **options):
    return set(first_turn(role, **options).tools) - {"report_agent_job_result"}


def test_each_role_has_the_tools_of_its_mode():
    role_file("inherits")
    role_file("reads", more='sandbox_mode = "read-only"')
    writing = {"sandbox": "workspace-write"}
    assert tools_of(None, **writing) == tools_of(Role("persona", "", "Be brief.")) == set()
    assert tools_of("explorer", **writing) == tools_of("reads", **writing) == READING
    assert tools_of("inherits") == READING
    assert tools_of("worker", **writing) == {*READING, "apply_patch"}
    assert tools_of("inherits", **writing) == {*READING, "apply_patch"}


def test_a_role_cannot_widen_its_workspace(folder):
    role_file(more='sandbox_mode = "danger-full-access"')
    with pytest.warns(AgentsWarning, match='sandbox="danger-full-access"') as notices:
        [output] = use(call("apply_patch", path="a", new="x"), role="auditor", approval="never")
    assert len(notices) == 1
    assert "Denied" in output
    assert not (folder / "a").exists()


def test_project_beats_home_and_home_beats_built_in():
    role_file("explorer", "From home.", under="~/.codex")
    assert "From home." in first_turn("explorer").instructions
    role_file("explorer", "From the project.")
    assert first_turn("explorer").instructions.endswith("\n\nFrom the project.")


def test_a_role_can_be_declared_in_the_config():
    write(".codex/config.toml", '[agents.critic]\ndescription = "x"\nconfig_file = "agents/c.toml"')
    write(".codex/agents/c.toml", 'developer_instructions = "Criticise."')
    assert "Criticise." in first_turn("critic").instructions


def test_a_roles_model_effort_and_nicknames_take_effect(server):
    more = 'model = "big"\nmodel_reasoning_effort = "high"\nnickname_candidates = ["Ada"]\nx = 1'
    role_file(more=more)
    server.script = lambda seen: reports(DONE)
    job = rows(2).agents.map("{text}", role="auditor").agents.job
    assert {(r.body["model"], r.body["reasoning_effort"]) for r in server.requests} == {
        ("big", "high")
    }
    assert sorted(job.agents()["nickname"]) == ["Ada", "Ada 2"]


def test_a_child_has_its_own_role_on_top_of_what_it_inherits(server):
    def lookup(): ...

    def script(seen):
        if seen.prompt == "help":
            return "helped"
        steps = [calls("spawn_agent", message="help", agent_type="auditor"), calls("wait_agent")]
        return [*steps, reports(DONE)][len(seen.tool_results)]

    role_file(more='model = "small"')
    write("AGENTS.md", "House rules.")
    server.script = script
    lead = Role("lead", "", "Lead.", model_reasoning_effort="low", delegate=True)
    one_row().agents.map("{n}", role=lead, tools=[lookup])
    [child] = [seen for seen in server.requests if seen.prompt == "help"]
    assert (child.body["model"], child.body["reasoning_effort"]) == ("small", "low")
    assert set(child.tools) == {*READING, "lookup"}
    assert child.messages[0]["content"].endswith("Audit.\n\nFrom AGENTS.md:\nHouse rules.")


def test_files_saved_on_windows_read_the_same():
    paths = [role_file(says="Één.\nTwo."), skill("sql"), write("AGENTS.md", "Rule 1.\nRule 2.\n")]
    clean = first_turn("auditor").instructions
    for path in paths:
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    write(".codex/agents/.ipynb_checkpoints/auditor-checkpoint.toml", paths[0].read_bytes())
    assert first_turn("auditor").instructions == clean


@pytest.mark.parametrize(
    ("path", "content", "fault"),
    [
        (".codex/agents/a.toml", "name = ", "not valid TOML"),
        (".codex/agents/a.toml", 'name = "a"', "lacks description and developer_instructions"),
        (".codex/agents/a.toml", 'name = "é"'.encode("utf-16-le"), "is not text"),
        (".codex/agents/a.toml", 'name=3\ndescription=""\ndeveloper_instructions=""', "name must"),
        (".codex/config.toml", "[agents]\nmax_threads = 0", "max_threads must be"),
        (".codex/config.toml", "agents = 3", "agents must be a table"),
        (".codex/config.toml", 'project_doc_max_bytes = "big"', "must be a whole number"),
        (".codex/config.toml", "[[skills.config]]\nenabled = false", "needs a name or a path"),
        ("~/.codex/config.toml", "[mcp_servers.a]\nargs = []", "a command or a url"),
        (".agents/skills/a/SKILL.md", "No header.", "must start with a name"),
        (".agents/skills/a/SKILL.md", "---\ndescription: [a\n---\n", "broken header"),
    ],
)
def test_a_broken_file_gives_its_path_and_fault_but_stops_no_plain_job(path, content, fault):
    written = write(path, content)
    with pytest.raises(AgentsError, match=fault) as raised:
        first_turn("explorer")
    assert str(written.resolve()) in str(raised.value)
    assert first_turn(trust=True).tools == []


def test_two_files_cannot_define_one_role():
    write(".codex/agents/copy.toml", role_file().read_text())
    with pytest.raises(AgentsError, match=r"auditor\.toml and .*copy\.toml both define"):
        first_turn("auditor")


def test_an_unknown_role_lists_the_known_ones():
    role_file()
    with pytest.raises(AgentsError, match="'default', 'explorer', 'worker', 'auditor'"):
        first_turn("auditr")


@pytest.mark.parametrize(
    "field",
    [{"sandbox_mode": "readonly"}, {"nickname_candidates": "Ada"}, {"skills": ["a"]}, {"model": 4}],
)
def test_a_bad_field_is_refused_by_name(field):
    with pytest.raises(AgentsError, match=next(iter(field))):
        Role("a", "b", "c", **field)


def test_codex_files_change_a_plain_job_only_with_trust():
    plain = first_turn()
    role_file("default", "From home.", under="~/.codex")
    role_file("default", "From the project.")
    write(".codex/config.toml", "[agents]\njob_max_runtime_seconds = 1e-9")
    write("AGENTS.md", "House rules.")
    skill("sql")
    assert first_turn() == first_turn("default") == plain
    assert "From the project." in first_turn(trust=True, job_max_runtime_seconds=60).instructions


@pytest.mark.parametrize("key", ["job_max_runtime_seconds", "agent_job_max_runtime_seconds"])
def test_the_config_sets_the_timeout_of_rows_with_tools(key):
    async def never(turn):
        await asyncio.Event().wait()

    write("~/.codex/config.toml", f"[agents]\n{key} = 900")
    write(".codex/config.toml", f'theme = "dark"\n[agents]\nother = 1\n{key} = 0.05')
    with pytest.warns(AgentsWarning, match="timeout"):
        out = one_row().agents.map("{n}", role="explorer", model=ScriptedModel(never))
    assert "max runtime of 0.05s" in out["result_error"][0]


def test_max_threads_caps_workers_over_all_jobs():
    running, counts = set(), []

    async def script(turn):
        running.add(turn.prompt)
        counts.append(len(running))
        while len(counts) < 2:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        running.remove(turn.prompt)
        return DONE

    write(".codex/config.toml", "[agents]\nmax_threads = 2")
    model = ScriptedModel(script)
    jobs = [rows(6).agents.submit(f"{n} {{text}}", role="explorer", model=model) for n in "ab"]
    for job in jobs:
        job.result()
    assert (len(counts), max(counts)) == (12, 2)


def test_agents_md_goes_from_home_down_to_the_folder(folder, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(write("~/codex/AGENTS.md", "Home.").parent))
    write("../AGENTS.md", "Above the repository.")
    write(".git/HEAD", "")
    write(".codex/config.toml", 'project_doc_fallback_filenames = ["TEAM.md"]')
    write("AGENTS.md", "Root.")
    write("a/AGENTS.md", "Replaced.")
    write("a/AGENTS.override.md", "Override.")
    write("a/b/TEAM.md", "Fallback.")
    write("a/b/c/AGENTS.md", "Below.")
    role_file()
    instructions = first_turn("auditor", path=folder / "a/b").instructions
    assert instructions.endswith(
        "Audit.\n\nFrom AGENTS.md:\nHome.\n\nRoot.\n\nOverride.\n\nFallback."
    )


def test_agents_md_is_refused_past_its_limit():
    write("AGENTS.md", "x" + "é" * 20_000)
    with pytest.raises(AgentsError, match="project_doc_max_bytes"):
        first_turn("explorer")
    write(".codex/config.toml", "project_doc_max_bytes = 40001")
    assert first_turn("explorer").instructions.count("é") == 20_000
    write(".codex/config.toml", "project_doc_max_bytes = 0")
    assert "é" not in first_turn("explorer").instructions


def test_an_agents_md_that_links_out_of_the_project_needs_trust():
    os.symlink(write("~/diary.txt", "Private words."), "AGENTS.md")
    with pytest.warns(AgentsWarning, match="trust=True"):
        assert "Private" not in first_turn("explorer").instructions
    assert "Private" in first_turn("explorer", trust=True).instructions


def test_a_skill_costs_one_line_until_it_is_loaded():
    skill("sql", says=">\n  Our SQL\n  style.")
    write(skill("charts", under="~/.codex").with_name("colours.txt"), "teal")
    write("~/private.txt", "private")
    instructions = first_turn("explorer").instructions
    assert instructions.endswith("\n- charts: Does things.\n- sql: Our SQL style.")
    body, beside, outside, unknown = use(
        call("load_skill", name="sql"),
        call("load_skill", name="charts", file="colours.txt"),
        call("load_skill", name="charts", file="../../../private.txt"),
        call("load_skill", name="chart"),
        role="explorer",
    )
    assert "The body of sql." in body
    assert beside.endswith("\nteal")
    assert "outside the skill's folder" in outside
    assert "Did you mean 'charts'?" in unknown


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["when:", "yes", "1.0", "it's", "é,", "[x]", "---"]), max_size=5))
def test_a_skills_description_arrives_as_it_was_typed(words):
    skill("sql", says=(typed := " ".join(["Use", *words, "it."])))
    assert first_turn("explorer").instructions.endswith(f"- sql: {typed}")


def test_a_role_switches_skills_on_and_off():
    def offered(role):
        return [line[2] for line in first_turn(role).instructions.splitlines() if line[:2] == "- "]

    def switch(key, value, enabled):
        return f"[[skills.config]]\n{key} = '{value}'\nenabled = {enabled}\n"

    a, _, _ = skill("a"), skill("b"), skill("c")
    write(".agents/skills/broken/SKILL.md", "")
    write(".codex/config.toml", switch("name", "b", "false") + switch("name", "broken", "false"))
    role_file(more=switch("path", a.resolve(), "false") + switch("name", "b", "true"))
    assert offered("explorer") == ["a", "c"]
    assert offered("auditor") == ["b", "c"]
    assert offered(Role("persona", "", "", skills={"c": True})) == ["c"]
    with pytest.raises(AgentsError, match="skill 'd', which is missing"):
        offered(Role("persona", "", "", skills={"d": True}))


def test_rows_run_again_when_instructions_change():
    def ran():
        model = ScriptedModel(DONE)
        one_row().agents.map("{n}", role="auditor", model=model, workspace=workspace())
        return bool(model.turns)

    paths = [skill("sql"), write("AGENTS.md", "The body of rules."), role_file(says="The body.")]
    assert [ran(), ran()] == [True, False]
    for path in paths:
        path.write_text(path.read_text().replace("The body", "New text"))
        assert ran()
