"""What makes two tasks, or two calls, the same.

Stored jobs hold these digests, so a change here makes users pay for their rows again. The same goes
for ``_core/template.py``, ``Table.items`` and each ``identity()`` method. A new option may count
only when it is used. ``tests/store/test_released_stores.py`` checks that old answers are found.
"""

from __future__ import annotations

import dataclasses
import hashlib

from nbagents._config.profiles import Profiles
from nbagents._config.roles import Role
from nbagents._core.records import Items
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs.call import Call


def identity(config: WorkerConfig, schema: Schema | None, profiles: Profiles) -> str:
    """Digest all that shapes an answer besides the row's own prompt."""
    profile = config.profile
    parts: Json = {
        "schema": schema and [schema.json, schema.rules],
        "instructions": profile.instructions,
        "backend": config.backend.identity(),
        "model": profile.model and profile.model.identity(),
        "effort": profile.effort,
        "tools": [toolset.identity() for toolset in profile.toolsets],
        "sandbox": profile.sandbox if config.reads_files else None,
    }
    if profile.delegate:
        roles = sorted(profiles.roles().items())
        parts["roles"] = [[name, r.developer_instructions, str(r.model)] for name, r in roles]
    return digest(dumps(parts))


def fingerprint(
    identity: str, call: Call, headers: list[str], layout: Json, items: Items, output: object
) -> str:
    """Digest a call and its rows, less its limits. An equal call goes on with the same job."""
    same = [identity, bool(call.reuse), headers, str(output)]
    same += [call.input_csv_path, call.escape_formulas]
    # The names of dtypes change with the version of pandas, and the call stays the same.
    same.append(layout | dict.fromkeys(("owners", "dtypes", "index_dtypes")))
    found = hashlib.blake2b(dumps(same).encode(), digest_size=16)
    for texts in (items.ids, items.rows, items.labels or ()):
        for text in texts:
            found.update(f"{text}\0".encode())
    return found.hexdigest()


def recipe(call: Call, config: WorkerConfig) -> Json:
    """Return what rebuilds a call elsewhere. Its ``call`` is None if that needs code or keys."""
    role: object = call.role
    model, backend = config.profile.model, config.backend.recipe()
    storable = backend and not config.profile.python_tools and (model is None or model.recipe())
    if isinstance(role, Role):
        storable = storable and not role.mcp_servers  # Their settings may hold keys.
        role = {f.name: getattr(role, f.name) for f in dataclasses.fields(Role)} | {"model": None}
    arguments = {
        "role": role,
        "model": model and model.recipe(),
        "backend": backend,
        "max_concurrency": call.max_concurrency,
        "max_runtime_seconds": config.max_runtime_seconds,
        "reuse": bool(call.reuse),
        "lead": call.lead,
    }
    return {
        "call": arguments if storable else None,
        "escape_formulas": call.escape_formulas,
        "max_cost": call.max_cost,
        "reuse": bool(call.reuse),
    }
