"""What an evaluation compares: instructions, or dicts of the options of ``map``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from nbagents._core import secrets
from nbagents._core.errors import AgentsError, suggest
from nbagents._core.packing import AUTO
from nbagents._jobs.call import OPTIONS

_FOR_ALL = "It is the same for every run, so pass it to evaluate itself."
_REFUSED = dict.fromkeys(("truth", "metric", "max_cost", "reuse", "workspace", "name"), _FOR_ALL)
_REFUSED |= dict.fromkeys(
    ("on_missing", "id_column"), "Every run is scored on the same rows. Pass it to evaluate itself."
)
_REFUSED |= dict.fromkeys(
    ("prefix", "output_csv_path", "into"), "It changes no answer. Pass it to map afterwards."
)
_REFUSED["models"] = 'Give it one "model", or pass models= to evaluate itself.'
_KEYS = ["instruction", *(name for name in OPTIONS if name not in _REFUSED)]
_OF_THE_TRIAL = ("max_cost", "reuse", "name")


class Options(str):
    """The arguments that make ``map`` repeat a run, for use with ``**``.

    To pandas, pickle and every export it is a line of text. A dict would hand them its models,
    roles and tools, with any keys that those hold.
    """

    _given: dict[str, Any]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        kept = {name: value for name, value in given.items() if name not in _OF_THE_TRIAL}
        listed = (
            f"{name}={secrets.redact(repr(value)) if type(value) in (str, int, bool) else '...'}"
            for name, value in kept.items()
            if name not in ("instruction", "model")
        )
        made = cls(", ".join(listed))
        made._given = kept
        return made

    def keys(self) -> Iterable[str]:
        return self._given.keys()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._given.items()

    def get(self, name: str, default: Any = None) -> Any:
        return self._given.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._given

    def __or__(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._given, **changes}

    def __getitem__(self, key: Any) -> Any:
        return self._given[key] if isinstance(key, str) else super().__getitem__(key)

    def __deepcopy__(self, _: object) -> Options:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def named_variants(given: Any) -> dict[str, dict[str, Any]]:
    """Return each variant's own options, with its ``instruction``, by its name."""
    if not isinstance(given, Mapping):
        listed = given if pd.api.types.is_list_like(given) else [given]
        given = {f"instruction {number}": one for number, one in enumerate(listed, 1)}
    if not given:
        raise AgentsError("Give one instruction, a list of them, or a dict of name to variant.")
    if len(given) > 1 and "instruction" in given and set(given) <= {*_KEYS, *_REFUSED}:
        raise AgentsError(
            "The dict maps names to variants, but its keys are the options of one variant. Write "
            '{"a name": {"instruction": ...}}.'
        )
    return {str(name): _checked(str(name), variant) for name, variant in given.items()}


def _checked(name: str, variant: Any) -> dict[str, Any]:
    if not isinstance(variant, Mapping | Options):
        return {"instruction": variant}
    options = {**variant}
    for key in options:
        if key not in _KEYS:
            cause = _REFUSED.get(key) or f"It is no option of map. {suggest(str(key), _KEYS)}"
            raise AgentsError(f"The variant {name!r} cannot have {key!r:.80}. {cause}")
    if "instruction" not in options:
        raise AgentsError(f'The variant {name!r} needs an "instruction".')
    if options.get("rows_per_request") == AUTO:
        raise AgentsError(
            f'The variant {name!r} cannot have rows_per_request="auto", which takes the answers '
            "of rows that were asked alone. Give it a number."
        )
    return options
