"""The real Codex binary, offline, with the scripted server as its model."""

import importlib.util
import inspect
import json
import uuid
from pathlib import Path

from aiohttp import web

from support import require, standin
from support.server import Say

RECORDINGS = Path(__file__).parents[1] / "data" / "codex"
TOKENS = (100, 10)  # what each scripted reply counts


def binary():
    if importlib.util.find_spec("codex_cli_bin") is None:
        return require("codex")
    from codex_cli_bin import bundled_codex_path

    return str(bundled_codex_path())


def offline_home(folder, server, monkeypatch):
    """Make a CODEX_HOME in which Codex reaches nothing but the server, and return it."""
    home = folder.parent / "codex-home"
    home.mkdir()
    config = (RECORDINGS / "offline-config.toml").read_text()
    (home / "config.toml").write_text(config.replace("PORT", str(server.port)))
    monkeypatch.setenv("CODEX_HOME", str(home))
    return home


def texts(seen, role):
    """Return what one role has said in a request, in order."""
    contents = [message["content"] for message in seen.messages if message.get("role") == role]
    return [c if isinstance(c, str) else "".join(p["text"] for p in c) for c in contents if c]


def asked(seen):
    return texts(seen, "user")[-1]


def scripted(script):
    """Return a script for the server that also answers a request for a stream, as Codex's are.

    ``script`` may return one item of the Responses API as ``Item(...)``.
    """

    async def answer(seen):
        said = script(seen)
        said = await said if inspect.isawaitable(said) else said
        if isinstance(said, web.StreamResponse):
            return said
        said = said if isinstance(said, Say) else Say(said)
        said.tokens = said.tokens or TOKENS
        return _stream(said) if seen.body.get("stream") else said

    return answer


class Item(dict):
    pass


def _stream(said):
    text = said.text if isinstance(said.text, str) else json.dumps(said.text)
    reply = standin.responses_reply(uuid.uuid4().hex, "", said.tool, text, 0)
    item = reply["output"][0]
    if isinstance(said.text, Item):
        item = said.text
    read, written = said.tokens
    reply["usage"].update(input_tokens=read, output_tokens=written, total_tokens=read + written)
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": reply},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=body, content_type="text/event-stream")
