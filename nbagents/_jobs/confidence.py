"""What ``confidence=`` and ``samples=`` change about a call: its worker and its identity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nbagents._backends.builtin import BuiltIn
from nbagents._backends.confidence import Voting, WithLogprobs
from nbagents._core import limits
from nbagents._core.confidence import SUFFIX, rated
from nbagents._core.errors import AgentsError
from nbagents._core.schema import Schema
from nbagents._core.values import digest
from nbagents._core.work import Backend
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs.call import Call

MOST_SAMPLES = 100
_LOGPROBS = "logprobs"


def fields(call: Call, schema: Schema | None) -> list[str]:
    """Return the fields that get a column of confidences."""
    if not isinstance(call.confidence, bool):
        raise AgentsError(f"confidence must be True or False, not {call.confidence!r:.80}.")
    if (samples := limits.whole_number("samples", call.samples)) > MOST_SAMPLES:
        raise AgentsError(f"samples can be at most {MOST_SAMPLES}, not {samples:,}.")
    if not call.confidence and samples == 1:
        return []
    declared = schema.fields if schema else ()
    if not (names := [field.name for field in rated(declared)]):
        raise AgentsError(
            "Only a choice or a boolean has a confidence, and output_schema has neither. Add one, "
            'such as {"urgent": bool}, or leave out confidence= and samples=.'
        )
    if clashes := {field.name for field in declared} & {name + SUFFIX for name in names}:
        raise AgentsError(
            f"The field {min(clashes)!r} has the name of a confidence column. Rename the field."
        )
    return names


def configured(config: WorkerConfig, call: Call, schema: Schema | None) -> WorkerConfig:
    """Return the config with a worker that measures confidence, if the call asks for that."""
    if not fields(call, schema):
        return config
    profile, built_in = config.profile, type(config.backend) is BuiltIn
    if call.samples > 1:
        _check_vote(config, built_in)
        return replace(config, backend=Voting(int(call.samples)))
    if built_in and not config.backend.reports(profile, str(call.instruction)):
        return replace(config, backend=WithLogprobs())
    why = (
        'a worker with tools gives no logprobs. Pass samples=5, or role="default" and no tools'
        if built_in
        else "there are no logprobs with backend= or split="
    )
    notices = (*profile.notices, f"The confidences will be missing: {why}.")
    return replace(config, profile=replace(profile, notices=notices))


def _check_vote(config: WorkerConfig, built_in: bool) -> None:
    if not built_in:
        raise AgentsError("samples= does not work with backend= or split=. Leave one out.")
    if config.acts and config.profile.sandbox != "read-only":
        raise AgentsError(
            'Each sample would change files again. Pass role="explorer", or leave out samples=.'
        )
    model = config.profile.model
    if model and (model.setting("temperature") == 0 or model.setting("seed") is not None):
        raise AgentsError(
            "At temperature 0 or with a seed, all samples agree whatever the model knows. Give "
            "the model temperature=1 and no seed, or pass confidence=True in place of samples=."
        )


def method(backend: Backend) -> str:
    """Name the way that a worker measures confidence, if it does."""
    if isinstance(backend, Voting):
        return f"{backend.samples} samples"
    return _LOGPROBS if isinstance(backend, WithLogprobs) else ""


def identities(plain: Sequence[str], way: str) -> tuple[str, ...]:
    """Return a task's identities when its confidence is measured in this way."""
    return tuple(digest(f"{one} {way}") if way else one for one in plain)


def lenders(plain: Sequence[str], way: str) -> tuple[str, ...]:
    """Return the other identities whose answers serve: as they are, or for a vote as samples."""
    if way == _LOGPROBS:
        return ()
    if not way:
        return identities(plain, _LOGPROBS)
    votes = (f"{count} samples" for count in range(2, MOST_SAMPLES + 1))
    return tuple(one for other in ("", _LOGPROBS, *votes) for one in identities(plain, other))
