"""The Codex CLI as a worker: its options, and the command line that they make."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._backends import external
from nbagents._backends.codex import config, permissions, subprocesses
from nbagents._backends.codex.options import ThreadOptions
from nbagents._backends.codex.thread import Thread
from nbagents._core import limits, loop, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.model import Endpoint
from nbagents._core.values import Json, plain
from nbagents._core.work import Backend, Context, Profile, Task
from nbagents._models import prices
from nbagents._tools.mcp_tools import Server
from nbagents._tools.web.toolset import WebTools

_SANDBOX = "Set the workspace's sandbox= instead."
_RESERVED = {
    **dict.fromkeys(("--sandbox", "--full-auto", "--approve-for-me", "--yolo"), _SANDBOX),
    "--dangerously-bypass-approvals-and-sandbox": _SANDBOX,
    "--ask-for-approval": "`codex exec` cannot ask for approval.",
    "--cd": "Pass cwd= instead.",
    "--output-schema": "Pass the call's output_schema= instead.",
    **dict.fromkeys(("--json", "--skip-git-repo-check"), "It is always passed."),
}
_KEYLESS_VARIABLES = {"CODEX_HOME", "HOME", "PATH"}


class Codex(Backend):
    """A backend that runs each row with the Codex CLI, under your own login and configuration.

    Parameters
    ----------
    name
        What to call this backend in a job's record.
    binary
        The program. By default that of the ``codex`` extra, or else ``codex`` on PATH.
    root_args, exec_args
        Arguments that go before and after ``exec``.
    env
        Environment variables on top of this process's. Codex's commands do not see them.
    cwd
        The working folder, from the workspace's.
    on_raw
        Called with each event that Codex prints, as a dict. If it raises, the row fails.
    store_raw
        Keep those events in the transcript too.
    build_prompt
        Returns the prompt that starts a thread. It gets the conversation as a list of dicts, as
        in a transcript, and the last one is the message to answer.
    resume
        Continue the thread for a repair or a follow-up. If false, each starts a new one.
    price
        Dollars for a million tokens: ``(input, output)`` or ``(input, output, cached)``.

    Examples
    --------
    >>> files.agents.map("Does {path} have tests?", backend=nbagents.Codex())
    """

    reads_files = stores_transcripts = True

    def __init__(
        self,
        *,
        name: str = "codex",
        binary: str | os.PathLike[str] | None = None,
        root_args: Sequence[str] = (),
        exec_args: Sequence[str] = (),
        env: Mapping[str, str | os.PathLike[str]] | None = None,
        cwd: str | os.PathLike[str] = ".",
        on_raw: Callable[[Json], object] | None = None,
        store_raw: bool = False,
        build_prompt: Callable[[list[Json]], str] | None = None,
        resume: bool = True,
        price: Sequence[float] | Mapping[str, float] | None = None,
    ) -> None:
        self.name = _text("name", name)
        self._binary = None if binary is None else _text("binary", binary)
        self._root_args = _arguments("root_args", root_args)
        self._exec_args = _arguments("exec_args", exec_args)
        if not isinstance(env, Mapping | None):
            raise AgentsError('Codex\'s env must be a dict, such as {"CODEX_HOME": "/path"}.')
        self._env = {key: _text(f"env[{key!r}]", value) for key, value in (env or {}).items()}
        self._cwd = _text("cwd", cwd)
        for option, function in (("on_raw", on_raw), ("build_prompt", build_prompt)):
            if function is not None and not callable(function):
                raise AgentsError(f"Codex's {option} must be a function, not {function!r:.80}.")
        self._on_raw, self._build_prompt = on_raw, build_prompt
        self._store_raw = limits.flag("store_raw", store_raw)
        self._resume = limits.flag("resume", resume)
        self._price = None if price is None else prices.stated(price)
        self._stated_price = plain(price)

    def __repr__(self) -> str:
        return f"Codex(name={self.name!r})"

    def __getstate__(self) -> Json:
        """Keys stay on this machine. A cluster's workers use their own."""
        env = {key: value for key, value in self._env.items() if not external.KEY_NAME.search(key)}
        return vars(self) | {"_env": env}

    def accept(self, profile: Profile, policy: object) -> None:
        if policy not in ("on-request", "never"):
            raise AgentsError(
                "`codex exec` cannot ask for approval, so it cannot honour approval='untrusted' or "
                "an approval function. Use 'on-request' or 'never': Codex stays in its sandbox."
            )
        if any(isinstance(toolset, WebTools) for toolset in profile.toolsets):
            raise AgentsError(
                "Codex cannot use the Web tools of nbagents. Leave out backend=, or leave out Web "
                "and turn on Codex's own web search in its config.toml."
            )
        if profile.python_tools:
            raise AgentsError(
                "Codex cannot call Python tools. Leave out tools=, or offer them from an MCP "
                "server in Codex's config.toml."
            )
        advice = 'Set those in its config.toml, and the model with exec_args=["-m", name].'
        external.refuse_our_features(profile, "Codex", advice)
        if profile.model and "--model" in dict(config.options(self._given)):
            raise AgentsError("Both Codex's arguments and the call or role name a model. Keep one.")
        if not (folder := self._folder(profile)).is_dir():
            raise AgentsError(f"Codex's working folder {folder} does not exist. Mend cwd=.")
        configuration = self._configuration(folder)
        for server in profile.toolsets:
            if isinstance(server, Server) and not configuration.has_mcp_server(server.name):
                raise AgentsError(
                    f"Codex starts its own MCP servers, and {server.name!r} of the role "
                    f"{profile.role!r} is not among them. Add it to Codex's config.toml."
                )
        self._command(profile)

    def concurrency(self, profile: Profile) -> int:
        return 6

    def endpoint(self, profile: Profile) -> Endpoint:
        configuration = self._configuration(self._folder(profile))
        named = profile.model.endpoint if profile.model else None
        model = named.model if named else str(configuration.settings.get("model", self.name))
        price = self._price or (named and named.price) or prices.listed(model, configuration.server)
        # A key of its own: a whole turn would look like one slow request to a model's pacer.
        return Endpoint(f"codex {configuration.server} {model}", model, price)

    def identity(self) -> Json:
        return {
            "backend": "codex",
            **self._configuration().identity(),
            "binary": self._binary,
            "cwd": self._cwd,
            "build_prompt": None,
        }

    def functions(self) -> dict[str, Any]:
        return {"build_prompt": self._build_prompt} if self._build_prompt else {}

    def recipe(self) -> Json | None:
        self._configuration()
        names = config.overrides(self._given)
        keyed = any(external.KEY_NAME.search(n) or ".env." in n or "headers" in n for n in names)
        keyed |= any(secrets.redact(text) != text or "://" in text for text in self._given)
        if keyed or self._env.keys() - _KEYLESS_VARIABLES or self._on_raw or self._build_prompt:
            return None
        kept = ("binary", "root_args", "exec_args", "env", "cwd", "store_raw", "resume")
        options = {option: getattr(self, f"_{option}") for option in kept}
        return {
            "kind": "codex",
            "options": options | {"name": self.name, "price": self._stated_price},
        }

    async def run(self, task: Task, context: Context) -> Json:
        profile = context.profile
        folder = self._folder(profile)
        where = profile.sandbox, profile.folder, folder, self._configuration(folder)
        options = ThreadOptions(
            command=[*self._command(profile), *await loop.in_thread(permissions.arguments, *where)],
            environment=self._environment(),
            folder=folder,
            endpoint=self.endpoint(profile),
            resume=self._resume,
            store_raw=self._store_raw,
            on_raw=self._on_raw,
            build_prompt=self._build_prompt,
        )
        return await Thread(options, task, context).answer(task.prompt)

    @property
    def _given(self) -> list[str]:
        return [*self._root_args, *self._exec_args]

    def _folder(self, profile: Profile) -> Path:
        return Path(os.path.normpath(profile.folder / os.path.expanduser(self._cwd)))

    def _environment(self) -> dict[str, str]:
        env = {**os.environ, **self._env}
        if env.get("CODEX_HOME"):  # Codex starts in another folder.
            env["CODEX_HOME"] = os.path.abspath(os.path.expanduser(env["CODEX_HOME"]))
        return env

    def _configuration(self, folder: Path | None = None) -> config.Configuration:
        configuration = config.Configuration(self._given, self._environment(), folder)
        configuration.remember_keys()
        return configuration

    def _command(self, profile: Profile) -> list[str]:
        """Return the command up to its sandbox. A ``resume`` remembers none of it."""
        settings = {
            "approval_policy": "never",
            "shell_environment_policy.inherit": "core",  # or its commands would see every key
            "developer_instructions": profile.role_instructions,
            "model_reasoning_effort": profile.effort,
        }
        ours = ["--json", "--skip-git-repo-check"]
        ours += [f"--model={profile.model.name}"] if profile.model else []
        for key, value in settings.items():
            ours += ["-c", f"{key}={config.toml_string(value)}"] if value else []
        program = subprocesses.find(self._binary, self._environment().get("PATH"))
        # Ours go last, so that an option which takes many values cannot swallow what follows.
        return [program, *self._root_args, "exec", *self._exec_args, *ours]


def _text(option: str, value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise AgentsError(f"Codex's {option} must be text, not {type(value).__name__}.")
    return text


def _arguments(option: str, given: Any) -> list[str]:
    if not isinstance(given, list | tuple):
        raise AgentsError(f'Codex\'s {option} must be a list, such as ["-p", "batch"].')
    arguments = [_text(option, argument) for argument in given]
    for name, _ in config.options(arguments):
        if name in _RESERVED:
            raise AgentsError(f"Leave {name} out of Codex's {option}. {_RESERVED[name]}")
    return arguments
