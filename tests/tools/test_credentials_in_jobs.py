"""Credentials stay out of instructions and other servers, and hiding them buys no row again."""

import pytest
from support import rows
from support.acting import DONE, first_turn, write
from support.credentials import SECRET

import nbagents
from nbagents._tools import credentials
from nbagents.testing import ScriptedModel, call


def test_an_answer_from_before_a_file_was_hidden_is_reused(monkeypatch):
    def reused():
        model = ScriptedModel([[call("list_files"), call("search_files", text="KEY")], DONE])
        return rows(1).agents.map("{text}", role="explorer", model=model).agents.job.progress.reused

    for name in (".env", "id_rsa", "notes.txt"):
        write(name, "KEY=1")
    with monkeypatch.context() as earlier:
        earlier.setattr(credentials, "held_in", lambda path, root: False)
        assert reused() == 0
    write("id_rsa", "KEY=rotated")
    assert reused() == 1
    write("notes.txt", "KEY=2")
    assert reused() == 0


def test_a_project_cannot_name_credentials_as_its_instructions():
    write(".env", SECRET)
    write(".codex/config.toml", 'project_doc_fallback_filenames = [".env"]')
    with pytest.warns(nbagents.AgentsWarning, match="holds credentials"):
        assert SECRET not in first_turn("explorer").instructions


def test_an_sdk_provider_with_its_own_server_needs_its_own_key(server, monkeypatch):
    agents = pytest.importorskip("agents")
    monkeypatch.setenv("OPENAI_API_KEY", f"sk-{SECRET}")
    monkeypatch.delenv("OPENAI_BASE_URL")
    provider = agents.OpenAIProvider(base_url=server.url)
    config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
    backend = nbagents.AgentsSDK(agents.Agent("a", model="m"), run_config=config)
    with pytest.raises(nbagents.AgentsError, match="api_key="):
        rows(1).agents.map("{text}", backend=backend)
    assert not server.requests
