"""What makes two calls the same, and what rebuilds one in another process."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence

from nbagents._config.roles import Role
from nbagents._core.records import Items
from nbagents._core.values import Json, dumps
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs import workers
from nbagents._jobs.call import Call
from nbagents._tools.web.toolset import Web, WebTools


def fingerprint(
    identity: str, call: Call, headers: list[str], layout: Json, items: Items, output: object
) -> str:
    """Digest a call and its rows, less its limits. An equal call goes on with the same job."""
    same = [identity, bool(call.reuse), headers, str(output)]
    same += [call.input_csv_path, call.escape_formulas]
    same += [call.rows_per_request] * (call.rows_per_request != 1)
    # The names of dtypes change with the version of pandas, and the call stays the same.
    same.append(layout | dict.fromkeys(("owners", "dtypes", "index_dtypes")))
    found = hashlib.blake2b(dumps(same).encode(), digest_size=16)
    for texts in (items.ids, items.rows, items.labels or ()):
        for start in range(0, len(texts), 100):
            found.update(("\0".join(texts[start : start + 100]) + "\0").encode())
    return found.hexdigest()


def recipe(call: Call, config: WorkerConfig) -> Json:
    """Return what rebuilds a call elsewhere. Its ``call`` is None if that needs code or keys."""
    role: object = call.role
    model, backend = config.profile.model, config.backend.recipe()
    storable = backend and not config.profile.python_tools and (model is None or model.recipe())
    storable = storable and all(
        t.recipe() for t in config.profile.toolsets if isinstance(t, WebTools)
    )
    if isinstance(role, Role):
        storable = storable and not role.mcp_servers  # Their settings may hold keys.
        own = {"model": None, "tools": _webs(role.tools)}
        role = {f.name: getattr(role, f.name) for f in dataclasses.fields(Role)} | own
    arguments = {
        "role": role,
        "model": model and model.recipe(),
        "backend": backend,
        "max_concurrency": call.max_concurrency,
        "max_runtime_seconds": config.max_runtime_seconds,
        "reuse": bool(call.reuse),
        "lead": call.lead,
        **({"tools": _webs(call.tools)} if call.tools else {}),
    }
    if call.max_age is not None:
        arguments |= {"max_age": f"{call.made_at - call.since:f} s", "made_at": call.made_at}
    return {
        "call": arguments if storable else None,
        "workers": workers.given(call),
        "escape_formulas": call.escape_formulas,
        "max_cost": call.max_cost,
        "reuse": bool(call.reuse),
        **({} if call.goes_on == bool(call.reuse) else {"goes_on": False}),
        **({"acts": True} if config.acts else {}),
        **({"system": call.system} if call.system else {}),
    }


def _webs(tools: Sequence[object]) -> list[Json | None]:
    return [WebTools.of(tool).recipe() for tool in tools if isinstance(tool, Web)]
