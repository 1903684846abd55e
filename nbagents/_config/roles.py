"""Roles: who does the work."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.model import Model
from nbagents._core.work import SANDBOXES, Sandbox
from nbagents._tools.web.toolset import Web


@dataclass(frozen=True)
class Role:
    """Who does the work: instructions, a model, tools and permissions.

    Parameters
    ----------
    name, description : str
        How the role is shown, to you and to an agent that delegates.
    developer_instructions : str
        What every agent in this role is told.
    nickname_candidates : sequence of str
        Nicknames to use in place of tree names.
    model : str or model, optional
        Used unless the call names one.
    model_reasoning_effort : str, optional
        Such as ``"low"`` or ``"high"``.
    sandbox_mode : {"read-only", "workspace-write", "danger-full-access"}, optional
        Gives the role the file tools and a shell, within the workspace's own mode.
    mcp_servers : mapping
        Each server's name and its settings, as in Codex's ``[mcp_servers]``.
    skills : mapping of str to bool
        Skills to switch on or off, by name or path.
    tools : sequence of callable
        Python functions or a ``Web``, on top of the call's ``tools=``.
    delegate : bool
        Let agents in this role spawn others.

    Examples
    --------
    >>> auditor = nbagents.Role(
    ...     "auditor", "Audits one file.", "Cite line numbers.", sandbox_mode="read-only"
    ... )
    >>> files.agents.map("Audit {path}", role=auditor)
    """

    name: str
    description: str
    developer_instructions: str
    _: KW_ONLY
    nickname_candidates: Sequence[str] = ()
    model: str | Model | None = None
    model_reasoning_effort: str | None = None
    sandbox_mode: Sandbox | None = None
    # Not in the repr: a server's settings may hold a key.
    mcp_servers: Mapping[str, Mapping[str, Any]] = field(
        default_factory=dict, hash=False, repr=False
    )
    skills: Mapping[str, bool] = field(default_factory=dict, hash=False)
    tools: Sequence[Callable[..., Any] | Web] = field(default=(), hash=False)
    delegate: bool = False

    def __post_init__(self) -> None:
        for name, (fits, wanted) in _RULES.items():
            if not fits(value := getattr(self, name)):
                shown = "" if name == "mcp_servers" else f", not {value!r:.80}"
                raise AgentsError(f"A role's {name} must be {wanted}{shown}.")
        if self.sandbox_mode not in (None, *SANDBOXES):
            hint = suggest(str(self.sandbox_mode), SANDBOXES)
            raise AgentsError(f"There is no sandbox_mode {self.sandbox_mode!r}. {hint}")
        nicknames = dict.fromkeys(nickname.strip() for nickname in self.nickname_candidates)
        object.__setattr__(self, "nickname_candidates", tuple(nicknames))
        object.__setattr__(self, "tools", tuple(self.tools))


def _named(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _table_of(kind: type) -> Callable[[Any], bool]:
    return lambda table: (
        isinstance(table, Mapping) and all(isinstance(value, kind) for value in table.values())
    )


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (_named, "a word or two"),
    "description": (lambda value: isinstance(value, str), "text"),
    "developer_instructions": (lambda value: isinstance(value, str), "text"),
    "nickname_candidates": (
        lambda value: isinstance(value, list | tuple) and all(map(_named, value)),
        "a list of names",
    ),
    "model": (lambda value: isinstance(value, Model | None) or _named(value), "a name or a model"),
    "model_reasoning_effort": (lambda value: value is None or _named(value), 'a word like "low"'),
    "mcp_servers": (_table_of(Mapping), 'a table such as {"docs": {"command": "docs-server"}}'),
    "skills": (_table_of(bool), 'a table such as {"sql-style": False}'),
    "tools": (lambda value: isinstance(value, list | tuple), "a list of functions"),
    "delegate": (lambda value: isinstance(value, bool), "true or false"),
}


@dataclass(frozen=True, kw_only=True)
class KnownRole(Role):
    """A role that is found by name: a built-in one, or that of the file at ``path``."""

    path: Path | None = None
    trusted: bool = True
    on_files: bool = True  # It works on files even without a sandbox_mode of its own.

    @property
    def origin(self) -> str:
        return str(self.path or "built-in")


DEFAULT = KnownRole("default", "Answers from the task alone, with no tools.", "", on_files=False)
EXPLORER = KnownRole(
    "explorer",
    "Lists, reads and searches files, and runs read-only commands.",
    "Look at the workspace's files with your tools before you answer. Never guess their contents.",
    sandbox_mode="read-only",
)
WORKER = KnownRole(
    "worker",
    "Reads and edits files, and runs commands.",
    "Do the task in the workspace with your tools. Other agents work in it too: "
    "change only what your task needs, and never undo their edits.",
)
BUILT_IN = {role.name: role for role in (DEFAULT, EXPLORER, WORKER)}
