"""Where jobs run, and with what permission."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from nbagents._api import forgetting, listings, pruning
from nbagents._api.job import DamagedJob, Job, handle
from nbagents._config.profiles import Profiles
from nbagents._core import limits, no_disk
from nbagents._core.errors import AgentsError, Damaged, suggest
from nbagents._core.model import Model
from nbagents._core.work import POLICIES, SANDBOXES, Sandbox
from nbagents._engine.approvals import Policy
from nbagents._jobs import redacted_rows, registry
from nbagents._jobs.environment import ApprovalSetting, Environment
from nbagents._jobs.lead_tool import CsvJobs
from nbagents._ui import waiting


class Workspace:
    """A folder that agents work in, its store of jobs, and what the agents may do.

    Parameters
    ----------
    path, store
        The folder, and where its jobs are kept (relative to it). With ``store=None`` they are
        kept in memory, until the process ends.
    sandbox
        ``"read-only"``, ``"workspace-write"`` or ``"danger-full-access"``.
    approval
        ``"untrusted"``, ``"on-request"``, ``"never"``, or a function that is given each request and
        returns True, False, or None to ask a person. The attribute can be set while jobs run.
    trust
        Let the project's own files start MCP servers and replace the ``default`` role.
    progress
        False shows no dashboard and no progress line.
    executor
        A ``dask.distributed`` client, to run rows on its cluster.
    model
        The model for calls and roles that name none.
    max_attempts, max_turns
        Tries of one request that meets passing faults, and model turns for one task.
    max_threads, max_depth, max_children, allow_fork, job_max_runtime_seconds
        Override the ``[agents]`` settings of Codex's ``config.toml``.
    budget, budget_period
        Dollars that all the store's jobs may spend together, in any process, in each calendar
        ``"month"`` or ``"day"``, or with None in all.

    Examples
    --------
    >>> repo = nbagents.Workspace("~/code/shop", sandbox="workspace-write")
    >>> files.agents.map("Fix the typos in {path}", role="worker", workspace=repo)
    """

    __slots__ = ("__environment__", "__weakref__", "_path")

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        *,
        store: str | os.PathLike[str] | None = ".nbagents",
        sandbox: Sandbox = "read-only",
        approval: Policy = "on-request",
        trust: bool = False,
        progress: bool = True,
        executor: Any = None,
        model: str | Model | None = None,
        max_attempts: int = 10,
        max_turns: int = 50,
        max_threads: int | None = None,
        max_depth: int | None = None,
        max_children: int | None = None,
        allow_fork: bool | None = None,
        job_max_runtime_seconds: float | None = None,
        budget: float | None = None,
        budget_period: Literal["day", "month"] | None = "month",
    ) -> None:
        self._path = Path(path).expanduser().resolve()
        if not self._path.is_dir():
            raise AgentsError(f"The workspace {self._path} is not a folder. Create it first.")
        if sandbox not in SANDBOXES:
            raise AgentsError(
                f"There is no sandbox {sandbox!r}. {suggest(str(sandbox), SANDBOXES)}"
            )
        if not isinstance(trust, bool):
            raise AgentsError(f"trust must be True or False, not {trust!r}.")
        if budget_period not in ("day", "month", None):
            raise AgentsError(
                f'budget_period must be "day", "month" or None, not {budget_period!r}.'
            )
        overrides = {
            "max_threads": max_threads,
            "max_depth": max_depth,
            "max_children": max_children,
            "allow_fork": allow_fork,
            "job_max_runtime_seconds": job_max_runtime_seconds,
        }
        folder = (
            self._path / Path(no_disk.new_folder() if store is None else store).expanduser()
        ).resolve()
        # A dunder, so that the other handles may read it and users do not see it.
        self.__environment__ = Environment(
            profiles=Profiles(self._path, folder, sandbox, trust, overrides),
            approval=ApprovalSetting(_checked(approval)),
            progress=limits.flag("progress", progress),
            executor=executor,
            model=model,
            max_attempts=limits.whole_number("max_attempts", max_attempts),
            max_turns=limits.whole_number("max_turns", max_turns),
            budget=None if budget is None else limits.positive_number("budget", budget),
            budget_period=budget_period,
            lead_tools=(CsvJobs(waiting.started_by_lead),),
        )
        self.__environment__.profiles.settings(plain=True)

    @property
    def path(self) -> Path:
        """The folder, as an absolute path."""
        return self._path

    @property
    def approval(self) -> Policy:
        """The approval policy. Setting it also changes it for running jobs."""
        return self.__environment__.approval()

    @approval.setter
    def approval(self, policy: Policy) -> None:
        self.__environment__.approval.policy = _checked(policy)

    def jobs(self) -> pd.DataFrame:
        """List the stored jobs, newest first, with those that other processes are running.

        Examples
        --------
        >>> workspace.jobs().query("status == 'paused'")
        """
        return listings.jobs(self.__environment__.store.groups())

    def job(self, id: str) -> Job:
        """Open a job by its id, or by the start of it. It resumes under this workspace's settings.

        Examples
        --------
        >>> workspace.job(job_id).to_frame()
        """
        environment = self.__environment__
        try:
            job = registry.open_job(environment, id)
        except Damaged as error:
            return DamagedJob(registry.whole_id(environment, id), environment, str(error))
        if not job.running:
            redacted_rows.sendable(job)
        return handle(job, environment)

    def prune(self, older_than: pruning.Age = None, *, keep_answers: bool = True) -> pd.DataFrame:
        """Remove old jobs to free their space, and list them. See ``nbagents.prune``.

        Examples
        --------
        >>> workspace.prune("30 days")
        """
        return pruning.prune(self.__environment__, older_than, keep_answers)

    def load_answers(self, path: str | os.PathLike[str]) -> int:
        """Add the answers of a file to the store, and count them. See ``nbagents.load_answers``.

        Examples
        --------
        >>> workspace.load_answers(job.save_answers("answers.jsonl"))
        """
        from nbagents._jobs import saved_answers

        return saved_answers.load(self.__environment__.store, Path(path).expanduser().absolute())

    def forget(self, rows: Any) -> forgetting.Forgotten:
        """Erase some rows from all that the store holds. See ``nbagents.forget``.

        Examples
        --------
        >>> workspace.forget(df.head(1))
        """
        return forgetting.forget(self.__environment__, rows)

    def sql(self, query: str, parameters: Any = None) -> pd.DataFrame:
        """Query the views ``agent_jobs``, ``agent_job_items``, ``agents`` and ``events``.

        Examples
        --------
        >>> workspace.sql("SELECT * FROM agent_job_items WHERE status = ?", ["failed"])
        """
        frame: pd.DataFrame = self.__environment__.store.sql(query, parameters)
        return frame

    def __repr__(self) -> str:
        return f"Workspace({str(self._path)!r}, sandbox={self.__environment__.profiles.sandbox!r})"


def _checked(policy: Policy) -> Policy:
    if not callable(policy) and policy not in POLICIES:
        raise AgentsError(f"There is no approval {policy!r}. {suggest(str(policy), POLICIES)}")
    return policy


_defaults: dict[str, Any] = {}
_default_approval = ApprovalSetting("on-request")  # Running jobs follow ``configure``.


def _default() -> Workspace:
    """Return the default workspace, for the current folder."""
    workspace = Workspace(**_defaults)
    own = workspace.__environment__
    workspace.__environment__ = dataclasses.replace(
        own, approval=_default_approval, successor=environment_of
    )
    return workspace


def environment_of(workspace: Workspace | None = None) -> Environment:
    """Return the environment of the workspace that a call named, or of the default one."""
    if not isinstance(workspace, Workspace | None):
        raise AgentsError(f"workspace must be a nbagents.Workspace(path), not {workspace!r}.")
    return (workspace or _default()).__environment__


def configure(**arguments: Any) -> Workspace:
    """Set arguments of the default ``Workspace``, and return it.

    Those that a call leaves out stay as they were. A call with none resets them all.

    Examples
    --------
    >>> nbagents.configure(model="gpt-5.4-mini", progress=False)
    """
    wanted = {**_defaults, "approval": _default_approval(), **arguments} if arguments else {}
    if wanted.get("store", "") is None:  # Running a cell again must not lose its answers.
        before = _defaults.get("store", "")
        wanted["store"] = before if no_disk.applies(Path(before)) else no_disk.new_folder()
    try:
        _default_approval.policy = Workspace(**wanted).approval
    except TypeError as error:
        raise AgentsError(f"configure takes the arguments of Workspace: {error}.") from None
    _defaults.clear()
    _defaults.update(wanted)
    return _default()


def jobs() -> pd.DataFrame:
    """List the default workspace's jobs, newest first.

    Examples
    --------
    >>> nbagents.jobs()[["id", "status", "completed", "cost"]]
    """
    return _default().jobs()


def job(id: str) -> Job:
    """Open a job of the default workspace by its id, or by the start of it.

    Examples
    --------
    >>> nbagents.job(job_id).resume().result()
    """
    return _default().job(id)


def sql(query: str, parameters: Any = None) -> pd.DataFrame:
    """Query the default workspace's ``agent_jobs``, ``agent_job_items``, ``agents``, ``events``.

    A condition on ``job_id`` opens only those jobs. In ``events``, a prompt of over 50,000
    characters has only its start and ``"shortened": true``, and ``job.transcript`` has all of it.

    Examples
    --------
    >>> nbagents.sql("SELECT last_error, count(*) FROM agent_job_items GROUP BY ALL")
    """
    return _default().sql(query, parameters)


def load_answers(path: str | os.PathLike[str]) -> int:
    """Add the answers of ``job.save_answers`` to the default workspace, and return their count.

    A damaged file is refused whole. A call checks each answer against its schema before using it.

    Examples
    --------
    >>> nbagents.load_answers(job.save_answers("answers.jsonl"))
    """
    return _default().load_answers(path)


def forget(rows: Any) -> forgetting.Forgotten:
    """Erase some rows from every job, transcript, answer, vector, label and correction.

    The answers of other rows stay. It cannot be undone.

    Parameters
    ----------
    rows
        The rows, as a frame or any other source of ``nbagents.table``.

    Returns
    -------
    Forgotten
        The counts of what was ``erased``, and the places that are ``unreached``.

    Examples
    --------
    >>> nbagents.forget(df.head(1))
    """
    return _default().forget(rows)


def prune(older_than: pruning.Age = None, *, keep_answers: bool = True) -> pd.DataFrame:
    """Remove the default workspace's old jobs, with their rows and transcripts.

    Labels, corrections and the record of spending stay. So does a running or paused job.

    Parameters
    ----------
    older_than
        The time since a job last ran: a number of days, a ``timedelta`` or text such as
        ``"30 days"``. Or a date. By default, every job is old enough.
    keep_answers
        False also drops their answers, so rows that no other job holds are paid for again.

    Returns
    -------
    DataFrame
        Each removed job's ``id``, ``name``, ``status``, ``bytes`` and count of ``answers``.

    Examples
    --------
    >>> nbagents.prune("30 days")
    """
    return _default().prune(older_than, keep_answers=keep_answers)
