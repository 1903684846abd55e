"""The default models that a store first used, so that its answers are still found later."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from pathlib import Path

from nbagents._core.errors import tell
from nbagents._store import lookups
from nbagents._store.store import Store

_LOCAL = "local"
_OF_CALLS = "default-model"  # "local", or the name of an OpenAI model
_OF_LOCAL = "default-local-model"  # a hub id


def local(store: Store, offered: str) -> str:
    """Return the hub id that "local" means in this store. The first to be offered stays."""
    if not (kept := store.setting(_OF_LOCAL)):
        store.keep_setting(_OF_LOCAL, kept := _local_of_release(store) or offered)
    return kept


def of_calls(store: Store, offered: str | None) -> str | None:
    """Return the model for a call that names none, given what the environment offers now.

    A key that comes or goes changes it only while the model has answered nothing here.
    """
    kept = store.setting(_OF_CALLS)
    if (not kept or offered == _LOCAL != kept) and _local_of_release(store):
        kept = _LOCAL  # Releases took it whenever there was no key, and did not write that down.
    elif offered and not (kept and _stays(store, kept, offered)):
        store.keep_setting(_OF_CALLS, kept := offered)
    if kept and offered and (kept == _LOCAL) != (offered == _LOCAL):
        _tell_once(store.folder, kept)
    return kept


def behind(store: Store, models: Collection[str]) -> dict[str, str]:
    """Return the store's defaults that stand for any of these models."""
    local, of_calls = store.setting(_OF_LOCAL) or "", store.setting(_OF_CALLS) or ""
    found = {_OF_LOCAL: local} if local.rpartition("/")[2] in models else {}
    if of_calls in models or (found and of_calls == _LOCAL):
        found[_OF_CALLS] = of_calls
    return found


def adopt(store: Store, defaults: Mapping[str, str], allowed: Collection[str]) -> None:
    """Take another store's defaults, where this one has none. A file may name no other model."""
    for name in (_OF_CALLS, _OF_LOCAL):
        if defaults.get(name) in allowed and not store.setting(name):
            store.keep_setting(name, defaults[name])


def _stays(store: Store, kept: str, offered: str) -> bool:
    if (kept == _LOCAL) == (offered == _LOCAL):
        return True
    name = (store.setting(_OF_LOCAL) or "").rpartition("/")[2] if kept == _LOCAL else kept
    store.update()
    return store.ask(lookups.has_answered, name)


def _local_of_release(store: Store) -> str | None:
    if not store.migrated:
        return None
    from nbagents._store.migrations import local_default

    return store.ask(local_default.used)


@functools.cache
def _tell_once(folder: Path, kept: str) -> None:
    tell(
        f"The store {folder} keeps its first default, model={kept!r}. For another, pass model= "
        "or set NBAGENTS_MODEL."
    )
