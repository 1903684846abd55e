"""Putting a call's worker together: its backend, and a wrapper for each option that has one."""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Sequence

from nbagents._core.errors import AgentsError
from nbagents._core.schema import Schema
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest
from nbagents._core.work import Need
from nbagents._core.wrapper import Setting, Wrapper
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs.call import OF_WORKERS, Call

_SERVING_PLAIN = ("logprobs",)  # methods that change no answer, so a plain call can take theirs


def given(call: Call) -> Json:
    """Return the values of the options that have a wrapper, less those that were left alone."""
    values = {name: getattr(call, name) for name in OF_WORKERS}
    return {name: value for name, value in values.items() if value is not OF_WORKERS[name].default}


def as_in(state: JobState, call: Call) -> Call:
    """Return a call with a job's instruction and wrappers. Its tools and model may be the same."""
    usual: Json = {name: field.default for name, field in OF_WORKERS.items()}
    theirs = usual | state.recipe["workers"]
    return dataclasses.replace(call, instruction=state.info.instruction, **theirs)


def wrapped(config: WorkerConfig, call: Call, schema: Schema | None) -> tuple[WorkerConfig, bool]:
    """Return the config with its wrappers, and whether the call has columns of confidences."""
    profile, wrappers, rates = config.profile, list[Wrapper](), False
    lacking = config.backend.lacks(profile, str(call.instruction))
    for name, value in reversed(given(call).items()):
        kind = pkgutil.resolve_name(f"nbagents._backends.{OF_WORKERS[name].metadata['worker']}")
        if (wrapper := kind.of(value, Setting(schema, profile.model, [*wrappers]))) is None:
            continue
        rates |= wrapper.rates
        if wrapper.without and (unmet := [lacking[n] for n in wrapper.needs if n in lacking]):
            notices = (*profile.notices, f"{wrapper.without}: {unmet[0]}.")
            profile = dataclasses.replace(profile, notices=notices)
        else:
            require(config, call, f"{name}=", *wrapper.needs)
            wrappers.append(wrapper)
    if profile.model and profile.model.batch:
        require(config, call, "batch=True", "batch")
    return dataclasses.replace(config, profile=profile, wrappers=tuple(wrappers)), rates


def require(config: WorkerConfig, call: Call, option: str, *needs: Need) -> None:
    """Refuse an option that needs what the backend does not offer."""
    lacking = config.backend.lacks(config.profile, str(call.instruction))
    for reason in (lacking[need] for need in needs if need in lacking):
        raise AgentsError(f"{option} does not work here: {reason}. Leave out one of the two.")


def method(config: WorkerConfig) -> str:
    return " ".join(wrapper.method for wrapper in config.wrappers if wrapper.method)


def identities(plain: Sequence[str], *methods: str) -> tuple[str, ...]:
    """Return a task's identities under each of these methods."""
    return tuple(digest(f"{one} {way}") if way else one for way in methods for one in plain)


def lenders(config: WorkerConfig) -> Sequence[str]:
    """Return the other methods whose answers serve: as they are, or as a wrapper's steps."""
    if not method(config):
        return _SERVING_PLAIN
    return [other for wrapper in config.wrappers for other in wrapper.lenders()]
