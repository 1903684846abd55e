"""``Web`` as users write it, and the toolset that it becomes once its model is known."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import importlib.util
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from nbagents._core import limits, loop, secrets
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.faults import JobFault
from nbagents._core.model import Model
from nbagents._core.pages import FETCH, SEARCH
from nbagents._core.servers import spellings
from nbagents._core.values import Json
from nbagents._core.work import Tool
from nbagents._tools.functions import Marked
from nbagents._tools.signatures import code_of, core_of

if TYPE_CHECKING:
    from yarl import URL

_PROVIDER = "provider"
_PACKAGES = ("trafilatura", "protego", "lxml", "certifi", "pypdfium2", "PIL")


class Web:
    """Tools that let a worker read web pages and PDFs, and search for them.

    A worker opens only addresses that stand in its row or instructions, in a search result, on a
    page that it has read, or under ``allow``. It needs the ``web`` extra.

    Parameters
    ----------
    search : callable, str or False, optional
        A function from a query to a list of URLs or of dicts with ``url``, ``title`` and
        ``snippet``; the URL of a SearXNG server; ``"provider"`` for the model's hosted search; or
        False for no search. The default is the hosted search where the model has one.
    allow : str or list of str, optional
        Hosts or URL prefixes under which a worker may open any address. A host on a private
        network, or this machine, can be read only if it is named here.
    max_pages : int
        The most pages that one conversation may read, and the most searches that it may make.

    Examples
    --------
    >>> web = nbagents.Web(allow=["wikipedia.org"], max_pages=5)
    >>> df.agents.map("Where is the head office of {company}?", tools=[web])
    """

    def __init__(
        self,
        search: Callable[[str], Any] | str | Literal[False] | None = None,
        allow: str | Sequence[str] | None = None,
        max_pages: int = 10,
    ) -> None:
        from nbagents._tools.web.allowed import Allowed

        if not all(map(importlib.util.find_spec, _PACKAGES)):
            raise missing_extra("web", "Web")
        self._search, self._allowed = _checked(search), Allowed.of(allow)
        self._max_pages = limits.whole_number("max_pages", max_pages)

    def __repr__(self) -> str:
        shown = _without_credentials(url) if (url := _server(self._search)) else self._search
        return f"Web(search={shown!r}, allow={self._allowed.entries}, max_pages={self._max_pages})"


@dataclasses.dataclass(frozen=True)
class WebTools:
    """The toolset of a ``Web``. ``searcher`` is the model that does its hosted search."""

    search: Any = dataclasses.field(hash=False, repr=False)
    allow: tuple[str, ...]
    max_pages: int
    searcher: Model | None = None

    # Outputs under either name say what may be opened, so no other tool may take one.
    names = (FETCH, SEARCH)
    only_reads = True

    @classmethod
    def of(cls, web: Web) -> WebTools:
        return cls(web._search, tuple(web._allowed.entries), web._max_pages)  # noqa: SLF001

    def with_model(self, model: Model) -> WebTools:
        if self.search not in (None, _PROVIDER):
            return self
        if (searcher := model.for_search(asked=bool(self.search))) is None and self.search:
            raise AgentsError(
                f'search="provider" needs a hosted search, and the model {model.name!r} has none '
                "at its server. OpenAI, Anthropic and Gemini have one. Pass a search function or "
                "the URL of a SearXNG server, or search=False."
            )
        return dataclasses.replace(self, searcher=searcher)

    @property
    def function(self) -> Callable[[str], Any] | None:
        return self.search if callable(self.search) else None

    @property
    def marked(self) -> Marked[..., Any] | None:
        return core if isinstance(core := core_of(self.search), Marked) else None

    @property
    def has_credentials(self) -> bool:
        server = _server(self.search)
        return bool(server and (server.user or server.password or server.query))

    def identity(self) -> Json:
        """``_jobs/user_code`` digests the code of a search function."""
        search = _PROVIDER if self.searcher else "function" if self.function else None
        if server := _server(self.search):
            search = spellings(_without_credentials(server))[0]
        return {"web": {"search": search, "allow": [*self.allow], "max_pages": self.max_pages}}

    def recipe(self) -> Json | None:
        """Return what rebuilds its ``Web`` in another process, unless that needs code or a key."""
        if self.function or self.has_credentials:
            return None
        options = {"search": self.search, "allow": [*self.allow], "max_pages": self.max_pages}
        return {"kind": "web", "options": options}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        try:
            await loop.in_thread(importlib.import_module, "nbagents._tools.web.tools")
        except ImportError as error:  # on a cluster's worker
            raise JobFault(f"{error}. {missing_extra('web', 'Web')}") from None
        from nbagents._tools.web import tools
        from nbagents._tools.web.allowed import Allowed

        service = self.searcher or _server(self.search) or self.function
        async with tools.opened(service, Allowed.of(self.allow), self.max_pages) as found:
            yield found


def _checked(search: Any) -> Any:
    if search is None or search is False or (isinstance(search, str) and search == _PROVIDER):
        return search
    if callable(search) and not inspect.isasyncgenfunction(code_of(search)):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(search).bind("a query")
            return search
    if server := _server(search):
        secrets.remember(server.password)
        for name, value in server.query.items():
            secrets.remember(value if secrets.SECRET_NAME.search(name) else None)
        return search
    shown = "other text" if isinstance(search, str) and "@" in search else f"{search!r:.80}"
    raise AgentsError(
        "search must be a function that takes a query and returns a list, the URL of a SearXNG "
        f'server such as "http://localhost:8080", "provider" or False, not {shown}.'
    )


def _server(search: object) -> URL | None:
    from yarl import URL

    if isinstance(search, str):
        with contextlib.suppress(ValueError):
            if (url := URL(search.strip())).scheme in ("http", "https") and url.host:
                return url
    return None


def _without_credentials(server: URL) -> str:
    query = {k: v for k, v in server.query.items() if k in ("categories", "engines", "language")}
    path = server.path.rstrip("/").removesuffix("/search")
    return str(server.origin().with_path(path).with_query(query))
