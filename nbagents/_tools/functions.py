"""Python functions as tools."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from nbagents._core import limits, loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolBroken
from nbagents._core.values import Json, digest, dumps, plain
from nbagents._core.work import Context, Permission, Tool
from nbagents._tools import failures
from nbagents._tools.consent import require
from nbagents._tools.signatures import Signature, code_of, core_of, name_of

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Options:
    """The arguments of ``nbagents.tool``."""

    approval: bool = False
    rpm: float | None = None
    cache: bool = False
    timeout: float | None = None
    caller_loop: bool = False
    version: str | None = None


class Marked(Generic[P, R]):
    """What ``tool`` returns: the function, still callable, with its options."""

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.options = function, options

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Marked[..., R]:
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Marked(self.function.__get__(instance, owner), self.options)


@overload
def tool(
    fn: Callable[P, R],
    *,
    approval: bool = False,
    rpm: float | None = None,
    cache: bool = False,
    timeout: float | None = None,
    caller_loop: bool = False,
    version: str | int | float | None = None,
) -> Callable[P, R]: ...
@overload
def tool(
    *,
    approval: bool = False,
    rpm: float | None = None,
    cache: bool = False,
    timeout: float | None = None,
    caller_loop: bool = False,
    version: str | int | float | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    *,
    approval: bool = False,
    rpm: float | None = None,
    cache: bool = False,
    timeout: float | None = None,
    caller_loop: bool = False,
    version: str | int | float | None = None,
) -> Callable[..., Any]:
    """Give a tool options. A function that needs none goes into ``tools=`` as it is.

    Parameters
    ----------
    fn : callable
        Sync or async. The model reads its name, signature and docstring.
    approval : bool
        Ask before each call.
    rpm : float, optional
        The most calls a minute, evenly spaced. A row's clock stops while it waits.
    cache : bool
        It only reads: equal calls of a job are made once, and equal rows share one worker.
    timeout : float, optional
        Seconds after which a call counts as failed. It is made once more before the model is told.
    caller_loop : bool
        Run an async tool on the event loop that started the job, where its client lives.
    version : str or number, optional
        Stands for the tool's code and the values that it holds. Rows run again when it changes.

    Returns
    -------
    callable
        ``fn`` with its options, which apply when an agent calls it.

    Examples
    --------
    >>> @nbagents.tool(rpm=60, cache=True)
    ... def headcount(company: str) -> int:
    ...     "Return how many people a company employs."
    ...     return registry[company].employees
    >>> df.agents.map("How large is {company}?", tools=[headcount])
    """
    if isinstance(version, bool) or not isinstance(version, str | int | float | None):
        raise AgentsError(f'version must be text or a number, such as "2", not {version!r:.80}.')
    options = Options(
        limits.flag("approval", approval),
        None if rpm is None else limits.positive_number("rpm", rpm),
        limits.flag("cache", cache),
        None if timeout is None else limits.positive_number("timeout", timeout),
        limits.flag("caller_loop", caller_loop),
        None if version is None else str(version),
    )
    return functools.partial(_mark, options=options) if fn is None else _mark(fn, options)


def _mark(function: Any, options: Options) -> Marked[..., Any]:
    if not callable(function):
        raise AgentsError(
            f"A tool must be a function, not {function!r:.80}. Pass the function itself, "
            "as in tools=[lookup]."
        )
    function = function.function if isinstance(function, Marked) else function
    name = name_of(function)
    if inspect.isasyncgenfunction(code_of(function)):
        raise AgentsError(f"The tool {name} is an async generator. Have it return a list.")
    if options.caller_loop and not inspect.iscoroutinefunction(code_of(function)):
        raise AgentsError(f"caller_loop=True is for async tools. Remove it from {name}.")
    return Marked(function, options)


def _is_async(function: Any) -> bool:
    core = core_of(function)
    return inspect.iscoroutinefunction(core) or inspect.iscoroutinefunction(type(core).__call__)


class Function:
    """The toolset of one function of the user's."""

    def __init__(self, given: Any) -> None:
        core = core_of(given)
        options = core.options if isinstance(core, Marked) else Options()
        self.marked = given if isinstance(given, Marked) else _mark(given, options)
        self.given, self.signature = given, Signature(self.marked.function)
        self.names = (self.signature.spec.name,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.names)

    def _key(self) -> tuple[object, ...]:
        return self.marked.function, self.marked.options

    @property
    def only_reads(self) -> bool:
        return self.marked.options.cache and not self.marked.options.approval

    def identity(self) -> Json:
        """Return what the model reads. ``_jobs/user_code`` digests the code."""
        spec = self.signature.spec
        return {"function": [spec.name, spec.description, spec.parameters]}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        yield [Tool(self.signature.spec, _Calls(self.marked, self.signature).run)]


class _Calls:
    """One job's calls of one function."""

    def __init__(self, marked: Marked[..., Any], signature: Signature) -> None:
        self._marked, self._options, self._signature = marked, marked.options, signature
        self._name = signature.spec.name
        code = code_of(marked.function)
        self._limit = f"{getattr(code, '__module__', '')}.{code.__qualname__} as {self._name}"
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._results: dict[str, str] = {}

    async def run(self, arguments: Json, context: Context) -> str:
        args, kwargs = self._signature.bind(arguments)
        call = functools.partial(self._marked.function, *args, **kwargs)
        if self._options.approval:
            detail = json.dumps(arguments, ensure_ascii=False, indent=2)
            await require(context, Permission.to_call(self._name, detail))
        if not self._options.cache:
            return await self._call(call, arguments, context)
        key = digest(json.dumps(arguments, sort_keys=True))
        async with AsyncExitStack() as stack:
            with context.off_clock():  # The row ahead may be waiting out the rate limit.
                await stack.enter_async_context(self._asking[key])
            if key not in self._results:
                self._results[key] = await self._call(call, arguments, context)
            return self._results[key]

    async def _call(self, call: Callable[[], Any], arguments: Json, context: Context) -> str:
        if self._options.rpm:
            await context.pace(self._limit, 60 / self._options.rpm)
        try:
            async with asyncio.timeout(self._options.timeout):
                if self._options.caller_loop and context.caller_loop:
                    return await _on_loop(context.caller_loop, call)
                return await _outcome(call)
        except TimeoutError:
            text = f"{self._name} timed out after {self._options.timeout:g} s."
            raise ToolBroken(text, retries=not self._options.approval) from None
        except _Raised as raised:
            error = raised.args[0]
            failure = failures.of_exception(error, arguments)
            if isinstance(error, OSError) and isinstance(error.filename, str):
                context.unread(error.filename, f"{self._name} raised {failure}")
            if isinstance(failure, ToolBroken) and self._options.approval:
                failure.retries = 0  # It may have had its effect, and was allowed only once.
            raise failure from error


class _Raised(Exception):
    """What a tool has raised, kept apart from our own timeout."""


async def _on_loop(target: asyncio.AbstractEventLoop, call: Callable[[], Any]) -> str:
    if target.is_closed():
        raise ToolBroken("The event loop that this tool runs on has closed.")
    try:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_outcome(call), target))
    except KeyboardInterrupt:  # It was meant for the caller. Here it would end every job.
        raise ToolBroken("The user interrupted this call.") from None


def _text(result: Any) -> Any:
    """Return a result as text, unless it has yet to be awaited."""
    if isinstance(result, str) or inspect.isawaitable(result):
        return result
    return dumps(plain(list(result) if isinstance(result, Iterator) else result))


async def _outcome(call: Callable[[], Any]) -> str:
    """Return a call's result as text. Whatever it raises becomes a ``_Raised``."""
    try:
        result = call() if _is_async(call) else await loop.in_thread(lambda: _text(call()))
        while inspect.isawaitable(result):
            result = _text(await result)
        return str(result)
    except (Exception, SystemExit) as error:
        raise _Raised(error) from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ToolBroken("CancelledError: something that the tool awaited was cancelled.") from None
