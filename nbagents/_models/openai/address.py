"""Where a model's requests go, from its arguments and the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from nbagents._core import secrets, servers
from nbagents._core.errors import AgentsError

OPENAI_URL = "https://api.openai.com/v1"
NO_KEY = "none"  # The openai package needs one, and would otherwise take the environment's.

_OPENAI_ORIGIN = re.compile(r"https://([a-z0-9-]+\.)*api\.openai\.com(:443)?", re.IGNORECASE)
_URL_VARIABLES = {
    "OPENAI_API_KEY": ("OPENAI_BASE_URL",),
    "AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_ENDPOINT", "OPENAI_BASE_URL"),
}
_AZURE_HOST = re.compile(r".*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_DATED = re.compile(r"\d{4}-\d\d-\d\d")
# The paths that take a dated version: a resource, a deployment, or a "target URI" from the portal.
_DATED_PATH = re.compile(
    r"|(?P<root>.*/openai)(?P<deployment>/deployments/[^/]+)?(/chat/completions|/responses)?"
)
# What stands for the v1 API where no version is dated: a resource, or again a "target URI".
_V1_PATH = re.compile(r"(/openai(/v1(/chat/completions|/responses)?)?)?/*")


@dataclass(frozen=True)
class Address:
    """A server's URL, and what follows from it."""

    url: str  # as a recipe gives it
    server: str  # without password or query, for identities and messages
    azure: bool
    hosted: bool  # by OpenAI or Azure
    key_variables: tuple[str, ...]  # where a server of this kind has its key
    version: str | None  # Azure's dated API version
    dated_url: str | None  # the root of that version's paths
    # The keys that were meant for this server in the process that sent it here, as to a cluster.
    inherited: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"inherited": tuple(filter(self.may_have, _URL_VARIABLES))}

    @property
    def private(self) -> bool:
        """Say if the URL has more than a server and a version, and so may hold a key."""
        parts = urlsplit(self.url)
        return "@" in parts.netloc or parts.query not in ("", f"api-version={self.version}")

    @property
    def lacks_responses(self) -> bool:
        return self.before("2025-03-01")

    @property
    def default_api(self) -> str:
        chat_only = self.lacks_responses or "/deployments/" in (self.dated_url or "")
        return "responses" if self.hosted and not chat_only else "chat"

    def before(self, date: str) -> bool:
        return self.version is not None and self.version < date

    def environment_key(self) -> str | None:
        variables = filter(self.may_have, self.key_variables)
        return next(filter(None, map(os.environ.get, variables)), None)

    def may_have(self, variable: str) -> bool:
        """Say if the key in this variable is meant for this server, as the environment is now."""
        parts, of_azure = urlsplit(self.server), variable != "OPENAI_API_KEY"
        if not of_azure and _OPENAI_ORIGIN.fullmatch(f"{parts.scheme}://{parts.netloc}"):
            return True
        host, endpoint = parts.hostname or "", os.environ.get("AZURE_OPENAI_ENDPOINT", "")
        if of_azure and _is_at_endpoint(self.url.partition("?")[0]):
            return True
        # One resource has its name under each of Azure's domains.
        same = not endpoint or endpoint.lower().startswith(f"https://{host.partition('.')[0]}.")
        if of_azure and same and parts.scheme == "https" and _AZURE_HOST.fullmatch(host):
            return True
        urls = list(filter(None, map(os.environ.get, _URL_VARIABLES[variable])))
        return any(map(self._is_at, urls)) if urls else variable in self.inherited

    def _is_at(self, url: str) -> bool:
        """The path counts too: one gateway may lead to several providers."""
        try:
            other = locate(url, None, None, {"api-version": self.version})
        except (AgentsError, ValueError):
            return False
        return _bare(other.url) == _bare(self.url)


def header_names(variable: str) -> list[str]:
    """Return the names in a variable such as ``OPENAI_CUSTOM_HEADERS``."""
    lines = os.environ.get(variable, "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def _bare(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return servers.spellings(f"{parts.scheme}://{host}{parts.path.rstrip('/')}")[0]


def _is_at_endpoint(url: str) -> bool:
    endpoint = os.environ.get("AZURE_OPENAI_ENDPOINT", "").rstrip("/")
    resource = re.sub(r"/openai(/.*)?$", "", endpoint)
    return bool(endpoint) and (url == endpoint or f"{url}/".startswith(f"{resource}/openai/"))


def azure_endpoint(api_key: object = None) -> str | None:
    """Return ``AZURE_OPENAI_ENDPOINT``, unless the key at hand is one of OpenAI's own."""
    if api_key is None:
        of_openai = bool(os.environ.get("OPENAI_API_KEY"))
    else:
        of_openai = isinstance(api_key, str) and api_key.startswith("sk-")
    return None if of_openai else os.environ.get("AZURE_OPENAI_ENDPOINT") or None


def locate(base_url: str | None, api_key: object, client: Any, query: Mapping[str, Any]) -> Address:
    given = str(client.base_url) if client else base_url or os.environ.get("OPENAI_BASE_URL")
    url = (given or azure_endpoint(api_key) or OPENAI_URL).rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        source = "base_url" if given else "AZURE_OPENAI_ENDPOINT"
        raise AgentsError(f"{source} must be a URL such as 'http://localhost:8000/v1'.")
    secrets.remember(parts.password)
    named = _is_at_endpoint(url)
    known = named or bool(_AZURE_HOST.fullmatch(parts.hostname)) or "Azure" in type(client).__name__
    layout = _DATED_PATH.fullmatch(parts.path.rstrip("/"))
    version = query.get("api-version") or dict(parse_qsl(parts.query)).get("api-version")
    if client:
        version = version or getattr(client, "default_query", {}).get("api-version")
    elif known and layout:
        version = version or os.environ.get("OPENAI_API_VERSION")
    version = version if isinstance(version, str) and _DATED.match(version) else None
    azure, origin = known or bool(version and layout), f"{parts.scheme}://{parts.netloc}"
    path, dated_url = parts.path, None
    undated = not (version or client) and _V1_PATH.fullmatch(path)
    if azure and (undated or not path.strip("/")):
        path = "/openai/v1"  # under any version, so that a change of version buys no row again
    if version and layout and not client:
        dated_url = f"{origin}{layout['root'] or '/openai'}{layout['deployment'] or ''}"
    if dated_url and path == "/openai/v1":
        url = f"{origin}?{parts.query or f'api-version={version}'}"
    elif dated_url:
        url = f"{dated_url}?{parts.query or f'api-version={version}'}"
    else:
        url = parts._replace(path=path).geturl()
    # A gateway that only shares Azure's paths may have its key under either name.
    variables = ("AZURE_OPENAI_API_KEY",) * azure + ("OPENAI_API_KEY",) * (not known)
    server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    hosted = azure or parts.hostname.endswith("api.openai.com")
    return Address(url, server, azure, hosted, variables, version, dated_url)
