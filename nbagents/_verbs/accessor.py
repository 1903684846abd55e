"""``df.agents``, whose verbs ``nbagents.table`` shares."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

import pandas as pd

from nbagents._api.options import call_of, takes_options
from nbagents._core.errors import AgentsError
from nbagents._verbs.held_rows import HeldRows

# Every import of nbagents loads this module, so each verb loads what it needs when it is called.
if TYPE_CHECKING:
    from nbagents._api.codebook import Codebook
    from nbagents._api.job import Job
    from nbagents._api.workspace import Workspace
    from nbagents._core.model import Model
    from nbagents._jobs.call import Call
    from nbagents._jobs.environment import Environment
    from nbagents._jobs.live_job import LiveJob
    from nbagents._verbs.audit.audit import Audit
    from nbagents._verbs.evaluate.evaluation import Evaluation
    from nbagents._verbs.pilot.pilot import Pilot
    from nbagents._verbs.reduce.summary import Summaries, Summary
    from nbagents._verbs.streamed_rows import StreamedRows

Frame = TypeVar("Frame")  # the kind of table that comes back
Into = str | os.PathLike[str] | tuple[Any, str] | None

# Why a verb leaves an option out.
_NO_COLUMNS = "it adds no column to the frame"
_TEXT_ONLY = "it reads only text. Use map to get the text of the files first"
_SEVERAL_PICKS = "only a single choice has a confidence or a vote, and a row may pick several"
_MANY_ROWS = "each of its requests has as many rows as fit in context_tokens"
_NOT_FOR_LINKS = {
    "output_schema": "its answer is a pick among candidates. For other fields, map its result",
    "examples": "each row has candidates of its own. Describe the examples in system=",
    "on_missing": "an empty row has nothing to search by, so it is always skipped",
    "split": "a row and its candidates are compared in one request. Shorten them with map first",
}


@pd.api.extensions.register_dataframe_accessor("agents")
class Agents(Generic[Frame]):
    """The verbs that run agents on the rows of a DataFrame, as ``df.agents``.

    Examples
    --------
    >>> out = df.agents.map("Is this urgent? {body}", output_schema={"urgent": bool})
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def _loaded(
        self, verb: str, environment: Environment, call: Call | None = None, writes: Any = None
    ) -> HeldRows:
        """Return all rows. ``call`` has placeholders to check, and ``writes`` is an output."""
        return HeldRows(self._frame)

    def _read(
        self, verb: str, environment: Environment, call: Call | None = None, into: Any = None
    ) -> HeldRows | StreamedRows:
        """Return the rows for a verb that can also take them in batches."""
        if into is None:
            return self._loaded(verb, environment, call)
        from nbagents._sources import kinds

        source = kinds.opened(self._frame)
        from nbagents._verbs.streamed_rows import StreamedRows

        return StreamedRows(source, source.attrs, into)

    def _asked(
        self, verb: str, instruction: str, options: dict[str, Any]
    ) -> tuple[HeldRows, Call, Environment]:
        call, environment = _call(instruction, options)
        rows = self._loaded(verb, environment, call)
        return rows, rows.asking(call), environment

    @takes_options()
    def map(self, instruction: str, *, into: Into = None, **options: Any) -> Frame:
        """Give each row to an agent, and return a new frame with the results as columns.

        Running the same call again reuses every finished row, which is also how a job resumes.

        Parameters
        ----------
        instruction
            The task, with ``{column}`` placeholders.
        into
            The path of a Parquet file, or ``(duckdb_connection, "name")``. The rows then stream
            there in little memory, and the call returns its ``Job``.

        Returns
        -------
        DataFrame
            The input, each field, ``result_json``, ``result_status`` and ``result_error``.
            Without an ``output_schema``, the text of the answer goes to ``result``.

        Examples
        --------
        >>> out = df.agents.map(
        ...     "Which team should handle this ticket? {subject}: {body}",
        ...     output_schema={"team": ["billing", "shipping", "other"], "urgent": bool},
        ... )
        """
        call, environment = _call(instruction, options)
        job = self._read("map", environment, call, into).start(call, environment, wait=True)
        return cast(Frame, job.result())

    @takes_options()
    def submit(self, instruction: str, *, into: Into = None, **options: Any) -> Job:
        """Start what ``map`` does in the background, and return its ``Job`` at once.

        Parameters
        ----------
        into
            As for ``map``. The source is read before this returns.

        Examples
        --------
        >>> job = df.agents.submit("Summarise {text}")
        >>> out = await job
        """
        call, environment = _call(instruction, options)
        return self._read("submit", environment, call, into).start(call, environment, wait=False)

    @takes_options()
    def pilot(
        self, instruction: str, *, n: int = 20, seed: int = 0, into: Into = None, **options: Any
    ) -> Pilot:
        """Try the arguments of ``map`` on ``n`` random rows, and project the full run.

        The full run reuses the answers. No output is written.

        Parameters
        ----------
        n, seed
            How many rows to draw. ``n=0`` sends nothing.
        into
            As for ``map``. It is only checked.

        Returns
        -------
        Pilot
            ``answers``, ``prompts``, ``flagged`` rows, and the ``cost`` and ``seconds`` to come.

        Examples
        --------
        >>> df.agents.pilot("Is this urgent? {body}", output_schema={"urgent": bool}).cost
        """
        call, environment = _call(instruction, options)
        return self._read("pilot", environment, call, into).pilot(call, environment, n, seed)

    @takes_options(
        output_schema="its answer is yes or no. For other fields, use map", prefix=_NO_COLUMNS
    )
    def filter(
        self,
        instruction: str,
        *,
        on_failure: Literal["raise", "drop"] = "raise",
        into: Into = None,
        **options: Any,
    ) -> Frame:
        """Return the rows for which the instruction holds.

        The result's ``agents.job`` has every row's verdict and status.

        Parameters
        ----------
        on_failure
            For rows that failed or are still pending: ``"raise"`` a ``JobError``, whose ``result``
            has the other rows that were kept, or ``"drop"`` them with a warning.
        into
            As for ``map``: where the rows that are kept go.

        Examples
        --------
        >>> refunds = df.agents.filter("The customer asks for a refund: {body}")
        """
        call, environment = _call(instruction, options)
        rows = self._read("filter", environment, call, into)
        return cast(Frame, rows.filter(call, environment, on_failure))

    @takes_options(
        prefix=_NO_COLUMNS,
        output_csv_path="it returns text. With by=, export the result's to_frame()",
        examples="no row has an answer of its own. Describe a good summary in system=",
        attachments=_TEXT_ONLY,
        split="it reads a long row in parts by itself, within context_tokens",
        rows_per_request=_MANY_ROWS,
    )
    def reduce(
        self,
        instruction: str,
        *,
        by: Hashable | Sequence[Hashable] | None = None,
        context_tokens: int = 8000,
        **options: Any,
    ) -> Summary | Summaries:
        """Summarise any number of rows, citing their item ids.

        Parameters
        ----------
        instruction
            What to write. A ``{column}`` placeholder names a column to read.
        by
            A column or a list of them, for a summary of each group.
        output_schema
            As for ``map``. Each summary then has these fields in its ``result``.
        context_tokens
            The size that each request and its answer stay within.
        max_cost
            Dollars for all the requests together.
        confidence, samples
            As for ``map``, for the fields of ``output_schema``. The confidences go in ``result``.

        Returns
        -------
        Summary, or with ``by`` a dict of them
            ``text``, ``citations``, ``coverage`` and the ``missing`` rows.

        Examples
        --------
        >>> print(df.agents.reduce("What do customers complain about in {body}?"))
        """
        from nbagents._verbs.reduce.reduce import reduce

        rows, call, environment = self._asked("reduce", instruction, options)
        return reduce(rows.frame, call, environment, by, context_tokens)

    @takes_options(
        output_schema="its answer is an order of rows. For a score on a scale, use map",
        id_column="each of its requests has several rows",
        examples="no row has an answer of its own. Describe what ranks high in system=",
        split="rows are compared in one request. Shorten them with map first",
        confidence="rank_low and rank_high say how sure each rank is",
        samples="it shows each row several times by itself",
    )
    def rank(
        self,
        instruction: str,
        *,
        k: int | None = None,
        by: Hashable | Sequence[Hashable] | None = None,
        seed: int = 0,
        rows_per_request: int = 8,
        **options: Any,
    ) -> Frame:
        """Rank the rows, from a model's orders of small groups of them.

        Parameters
        ----------
        instruction
            The question that the first row answers best, with ``{column}`` placeholders.
        k
            Find only the best ``k``, which costs less. The other rows get no rank.
        by
            A column or a list of them, to rank within each group.
        seed
            Another seed asks about other groups, for a second, independent ranking.
        rows_per_request
            How many rows the model orders at once, from 2 to 26.
        max_cost
            Dollars for all the requests together.

        Returns
        -------
        DataFrame
            The input in its order, with ``rank`` (1 is best), ``rank_score``, the 95% interval
            ``rank_low`` to ``rank_high``, ``result_status`` and ``result_error``. Its ``attrs``
            have the model's ``position_bias`` and ``contradictions``.

        Examples
        --------
        >>> ranked = df.agents.rank("Which complaint is the most serious? {body}")
        >>> ranked.sort_values("rank")
        """
        from nbagents._verbs.rank.rank import rank

        call, environment = _call(instruction, options)
        rows = self._loaded("rank", environment, call, call.output_csv_path)
        out = rank(rows, call, environment, k=k, by=by, seed=seed, size=rows_per_request)
        return cast(Frame, out)

    @takes_options(
        output_schema="it returns a Codebook, which map takes as a field's type",
        id_column="a codebook names no rows",
        prefix=_NO_COLUMNS,
        output_csv_path="it returns a Codebook. Export its to_frame()",
        examples="the classes are yet to be found. Pass those that you know as classes=",
        on_missing="an empty row has no topic, so it is always left out",
        attachments=_TEXT_ONLY,
        split="it reads as much of a row as fits in context_tokens. Raise that",
        confidence="a codebook holds no answer for a row. Pass it to map, with the codebook",
        rows_per_request=_MANY_ROWS,
    )
    def discover(
        self,
        instruction: str,
        *,
        classes: int | Iterable[str] | Mapping[str, str | None] | None = None,
        multiple: bool = False,
        n: int = 500,
        seed: int = 0,
        context_tokens: int = 4000,
        **options: Any,
    ) -> Codebook:
        """Propose a codebook from a sample of the rows.

        Parameters
        ----------
        instruction
            The question that the classes answer, with ``{column}`` placeholders.
        classes
            How many classes are wanted, or names or a ``Codebook`` to keep and add to. By default
            the model proposes up to 12.
        multiple
            Let a row have several classes.
        n, seed
            How many different rows to draw. A quarter are kept back to test the codebook.
        context_tokens
            The size that each request and its answer stay within.
        max_cost
            Dollars for all the requests together.
        samples
            Code each drawn row this many times and vote, for ``examples`` and ``uncovered``.

        Returns
        -------
        Codebook
            With real ``examples`` of each class, and the share of fresh rows left ``uncovered``.

        Examples
        --------
        >>> book = survey.agents.discover("What does the customer want? {text}")
        >>> book.to_frame()
        """
        from nbagents._verbs.discover.discover import discover

        rows, call, environment = self._asked("discover", instruction, options)
        return discover(
            rows.frame,
            call,
            environment,
            classes=classes,
            multiple=multiple,
            n=n,
            seed=seed,
            context_tokens=context_tokens,
        )

    @takes_options(
        prefix=_NO_COLUMNS,
        output_csv_path="it has several runs. Export one with map, which reuses its answers",
    )
    def evaluate(
        self,
        instructions: str | Sequence[Any] | Mapping[str, str | Mapping[str, Any]],
        *,
        truth: Hashable | Mapping[str, Hashable],
        output_schema: Any = None,
        models: str | Model | Sequence[str | Model] | None = None,
        metric: Callable[[Any, Any], float] | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score each variant of a task on each model, on rows whose answers are known.

        ``df.agents.map(**evaluation.best.options)`` then runs the best, and reuses its answers.

        Parameters
        ----------
        instructions
            One instruction, a list of variants, or a dict of name to variant. A variant is an
            instruction, or a dict of ``"instruction"`` and options that replace those given here.
        truth
            The column with the known answers, or a dict of field to column. No model sees it.
        output_schema
            As for ``map``. Choices, booleans, numbers, text, dates and lists can be scored.
        models
            A list of models to compare, in place of ``model``.
        metric
            Your own score: a function of a row's truth and answer. Higher is better.
        examples
            Solved rows to show the model. Rows that equal one of them are not scored.
        max_cost
            Dollars for all the runs together.

        Returns
        -------
        Evaluation
            ``table``, ``best``, ``verdict`` and ``errors(run)``.

        Examples
        --------
        >>> briefed = {"instruction": "Team? {body}", "system": "Refunds go to billing."}
        >>> evaluation = gold.agents.evaluate(
        ...     {"plain": "Team? {body}", "briefed": briefed},
        ...     truth="label",
        ...     output_schema={"team": ["billing", "shipping"]},
        ... )
        >>> out = df.agents.map(**evaluation.best.options)
        """
        from nbagents._api.workspace import environment_of
        from nbagents._verbs.evaluate.evaluate import evaluate

        rows = self._loaded("evaluate", environment_of(options.get("workspace")))

        def checked(arguments: dict[str, Any]) -> tuple[Call, Environment]:
            own = dict(arguments)
            if own.get("columns") is None:
                rows.check_all_shown("columns=")
            return _call(own.pop("instruction"), own)

        options["output_schema"] = output_schema
        return evaluate(
            rows.frame, checked, instructions, options, models=models, truth=truth, metric=metric
        )

    def audit(
        self,
        column: Hashable,
        *,
        n: int = 200,
        seed: int = 0,
        workspace: Workspace | None = None,
        labels: pd.Series[Any] | Mapping[Any, Any] | str | None = None,
        sampling: str = "random",
        coder: str | None = None,
    ) -> Audit:
        """Draw ``n`` random rows to label, to learn a column's accuracy and its true shares.

        In a notebook it opens a widget that hides the model's answer. Labels are kept in the
        workspace: by default that of the column's job.

        Parameters
        ----------
        column
            A column of choices, booleans or lists of choices, from any source. With
            ``"match_index"`` or ``"duplicate_group"``, it audits the linked pairs.
        n, seed
            With the same seed, a larger sample holds the smaller one and keeps its labels.
        labels
            Labels of a random sample that you already have, in place of a draw: a Series by the
            frame's index, or the name of a column that is blank in the other rows.
        sampling
            ``"balanced"`` draws more of the classes that the model seldom gave, and weights them.
        coder
            Whose labels these are. Each coder sees and changes only their own.

        Returns
        -------
        Audit
            ``sample``, ``record()``, ``accuracy()``, ``shares()``, ``agreement()``, ``report()``.

        Examples
        --------
        >>> audit = out.agents.audit("team", n=200)
        >>> audit.record(truth)  # or label the rows in the widget
        >>> audit.shares()
        """
        from nbagents._api.workspace import environment_of

        rows = self._read("audit", environment_of(workspace))
        return rows.audit(column, n, seed, workspace, labels, sampling, coder)

    @takes_options(**_NOT_FOR_LINKS)
    def match(
        self,
        right: Any,
        instruction: str,
        *,
        on: Hashable | Sequence[Hashable] | None = None,
        right_on: Hashable | Sequence[Hashable] | None = None,
        candidates: int = 10,
        many: bool = False,
        block: Hashable | Sequence[Hashable] | None = None,
        embedder: str | Model | None = None,
        suffix: str = "_match",
        **options: Any,
    ) -> Frame:
        """Link each row to the row of another table for which the instruction holds.

        A search finds a row's nearest candidates, and one request asks the model to pick among
        them.

        Parameters
        ----------
        right
            The table to look in, of any kind that ``nbagents.table`` takes.
        instruction
            The question about a row and a candidate, such as "Is it the same product?".
        on, right_on
            The columns to search by and to show. By default, all that hold text.
        candidates
            How many the model sees for each row, up to 100.
        many
            Let a row have several matches. The new columns then hold lists.
        block
            Columns that must be equal in both tables.
        embedder
            ``"local"``, a hosted model or a column of vectors, to search by meaning too.
        suffix
            Goes after the name of a right column that this table has too.
        columns
            More columns to show the model, from whichever table has them.
        attachments
            Columns of this table with images, PDFs or text files, to show beside the row.
        confidence, samples
            As for ``map``. They add ``match_confidence``, and do not work with ``many``.

        Returns
        -------
        DataFrame
            This table, the matched row's columns, ``match_index``, ``result_status`` and
            ``result_error``. ``attrs["missed_matches"]`` estimates what the candidates lacked.

        Examples
        --------
        >>> orders = pd.DataFrame({"name": ["Sony PS-LX350H"]})
        >>> products = pd.DataFrame({"name": ["Sony turntable PSLX350H"], "price": [199]})
        >>> linked = orders.agents.match(products, "Is it the same product?", on="name")
        """
        from nbagents._verbs.match.match import match

        call, environment = _call(instruction, options)
        rows = self._loaded("match", environment, writes=call.output_csv_path)
        other = _held(right, "match", environment)
        if on is None:
            rows.check_all_shown("on=")
        if on is None and right_on is None:
            other.check_all_shown("right_on=")
        out = match(
            rows.frame,
            other.frame,
            call,
            environment,
            on=on,
            right_on=right_on,
            candidates=candidates,
            many=many,
            block=block,
            embedder=embedder,
            suffix=suffix,
        )
        return cast(Frame, rows.linked(out, other))

    @takes_options(
        **_NOT_FOR_LINKS,
        attachments=_TEXT_ONLY,
        confidence=_SEVERAL_PICKS,
        samples=_SEVERAL_PICKS,
    )
    def dedupe(
        self,
        instruction: str,
        *,
        on: Hashable | Sequence[Hashable] | None = None,
        candidates: int = 10,
        block: Hashable | Sequence[Hashable] | None = None,
        embedder: str | Model | None = None,
        **options: Any,
    ) -> Frame:
        """Group the rows that stand for the same thing.

        Parameters
        ----------
        instruction
            The question about two rows, such as "Is it the same person?".
        on, candidates, block, embedder
            How each row's candidates are found, as for ``match``.
        columns
            More columns to show the model.

        Returns
        -------
        DataFrame
            Every row, with its ``duplicate_group``. ``is_duplicate`` is false for a group's first.
            What is unknown because a row got no answer is missing.

        Examples
        --------
        >>> customers = pd.DataFrame({"name": ["Ann Lee", "Ann Lee"]})
        >>> marked = customers.agents.dedupe("Is it the same person?", on="name")
        >>> marked.is_duplicate.tolist()
        [False, True]
        """
        from nbagents._verbs.match.dedupe import dedupe

        call, environment = _call(instruction, options)
        rows = self._loaded("dedupe", environment, writes=call.output_csv_path)
        if on is None:
            rows.check_all_shown("on=")
        out = dedupe(
            rows.frame,
            call,
            environment,
            on=on,
            candidates=candidates,
            block=block,
            embedder=embedder,
        )
        return cast(Frame, rows.linked(out))

    def explode(self, column: Hashable) -> Frame:
        """Return a row for each item of a column of lists, beside the columns of its row.

        A record's fields become columns, typed from the schema. A row with no items stays, with
        missing values.

        Examples
        --------
        >>> out = df.agents.map("List the goods: {body}", output_schema={"items": [{"what": str}]})
        >>> lines = out.agents.explode("items")
        """
        from nbagents._verbs.explode import explode

        rows = self._loaded("explode", _environment())
        return cast(Frame, rows.exploded(explode(rows.frame, column, _environment()), str(column)))

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write exactly this frame to a .csv, .tsv, .xlsx, .parquet or .jsonl file.

        Text stays text, numbers and Decimals stay numbers, and times keep their zone. The index
        comes first, unless it is one of whole numbers without a name. The frame needs no job.

        Examples
        --------
        >>> out.drop(columns="body").head(3).agents.export("sample.csv")
        """
        from nbagents._api import frame_export

        target = Path(path).expanduser().absolute()
        frame = self._loaded("export", _environment(), writes=target).frame
        frame_export.write(frame, target, _environment)
        return target

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        summaries: Summary | Summaries | Sequence[Summary | Summaries] | None = None,
    ) -> Path:
        """Write one web page about exactly this frame, for someone who has no notebook.

        It has the questions, charts, the first rows with their evidence, what failed and the cost.
        Of your own columns, it shows only those that a model read or that name the row.

        Parameters
        ----------
        path
            An .html file. Its name is the page's title.
        summaries
            What ``reduce`` returned, or a list of those. Each citation links to its row.

        Examples
        --------
        >>> summary = out.agents.reduce("What do customers complain about in {body}?")
        >>> out.agents.report("tickets.html", summaries=summary)
        """
        from nbagents._verbs.report.report import write

        return write(self._loaded("report", _environment()).frame, path, summaries, _environment())

    @property
    def job(self) -> Job:
        """The job that made this frame. It refuses to export what the frame has lost since.

        Examples
        --------
        >>> out.agents.job.usage.cost
        """
        from nbagents._api.job import handle_through

        return handle_through(self._frame, job_in(self._frame.attrs))


def job_in(attrs: Mapping[Any, Any]) -> LiveJob:
    from nbagents._jobs import registry
    from nbagents._tables.layout import ATTRS_KEY

    if not (job_id := attrs.get(ATTRS_KEY, {}).get("job")):
        raise AgentsError(
            "This frame is not the result of a job, or has lost its attrs. "
            "Find the job in nbagents.jobs(), and open it with nbagents.job(id)."
        )
    return registry.find(job_id, _environment())


def _call(instruction: str, options: dict[str, Any], **own: Any) -> tuple[Call, Environment]:
    call, environment = call_of(instruction, options, **own)
    if call.examples is not None:
        call = dataclasses.replace(
            call, examples=_held(call.examples, "examples=", environment).frame
        )
    return call, environment


def _held(given: Any, verb: str, environment: Environment) -> HeldRows:
    """Load an argument that is a table. Anything else is left for the verb to refuse."""
    if not isinstance(given, pd.DataFrame):
        from nbagents._sources import kinds

        if kinds.is_table(given):
            source = kinds.opened(given, on_disk=environment.on_disk)
            from nbagents._verbs.native_results import held

            return held(source, given, verb)
    return HeldRows(given)


def _environment() -> Environment:
    from nbagents._api.workspace import environment_of

    return environment_of()
