"""Giving a verb the options of ``Call``: in its signature, in its help, and as a ``Call``."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypeVar, cast

from nbagents._core.errors import AgentsError, suggest
from nbagents._jobs.call import OPTIONS, Call

if TYPE_CHECKING:
    from nbagents._jobs.environment import Environment

Verb = TypeVar("Verb", bound=Callable[..., Any])

_SHARED = {name: (f.type, f.default, f.metadata["help"]) for name, f in OPTIONS.items()} | {
    "workspace": ("Workspace | None", None, "By default, the one of ``nbagents.configure``.")
}
_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(r"\n\n(?=\w+\n-+\n)")
_ENTRY = re.compile(r"^(\w.*)\n((?: .*\n?)+)", re.MULTILINE)


class NoSuchOption(AgentsError, TypeError):
    """The error for a keyword that a verb does not take."""


def takes_options(**left_out: str) -> Callable[[Verb], Verb]:
    """Let a verb's ``**options`` stand for every option but those left out, each with its reason.

    For another default, the verb names the option in its own signature. For other words, it lists
    the option in its own docstring.
    """

    left_out.setdefault("into", "only map and filter stream their rows")

    def decorate(verb: Verb) -> Verb:
        signature = inspect.signature(verb)
        taken = {n: p for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        for name, (kind, default, _) in _SHARED.items():
            if name not in taken and name not in left_out:
                taken[name] = Parameter(
                    name, Parameter.KEYWORD_ONLY, default=default, annotation=kind
                )

        @functools.wraps(verb)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in (name for name in keywords if name not in taken):
                if name in left_out:
                    raise NoSuchOption(f"{verb.__name__}() takes no {name}=: {left_out[name]}.")
                raise NoSuchOption(
                    f"{verb.__name__}() got an unexpected keyword argument {name!r}. "
                    + suggest(name, [known for known in taken if known != "self"])
                )
            return verb(*arguments, **keywords)

        shared = {name: f"    {_SHARED[name][2]}" for name in taken if name in _SHARED}
        signature = signature.replace(parameters=[*taken.values()])
        return _described(cast(Verb, checked), signature, shared)

    return decorate


def takes_options_of(other: Callable[..., Any]) -> Callable[[Verb], Verb]:
    """Show the arguments of the verb to which this one hands its ``**options``."""

    def decorate(verb: Verb) -> Verb:
        theirs = inspect.signature(other).parameters.values()
        signature = inspect.signature(verb).replace(parameters=[*theirs])
        return _described(verb, signature, _parts(other)[1])

    return decorate


def call_of(instruction: str, options: dict[str, Any], **own: Any) -> tuple[Call, Environment]:
    """Return what a verb's ``**options`` ask for, and the environment to run that in."""
    from nbagents._api.workspace import environment_of

    given = options | own
    workspace = given.pop("workspace", None)
    return Call(instruction, **given), environment_of(workspace)


def _described(verb: Verb, signature: inspect.Signature, shared: dict[str, str]) -> Verb:
    summary, own, sections = _parts(verb)
    covered = {name for names in own for name in names.split(", ")}
    entries = own | {name: text for name, text in shared.items() if name not in covered}
    listed = _HEADING + "\n".join(f"{name}\n{text}" for name, text in entries.items())
    verb.__doc__ = "\n\n".join([summary, listed, *sections])
    verb.__signature__ = signature  # type: ignore[attr-defined]
    return verb


def _parts(verb: Callable[..., Any]) -> tuple[str, dict[str, str], list[str]]:
    """Return a docstring's summary, the text of each parameter, and its other sections."""
    summary, *sections = _SECTION.split(inspect.getdoc(verb) or "")
    listed = sections.pop(0) if sections and sections[0].startswith(_HEADING) else ""
    return summary, {name: text.rstrip() for name, text in _ENTRY.findall(listed)}, sections
