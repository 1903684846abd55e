"""A call on a frame, checked and turned into items before anything is spent."""

from __future__ import annotations

import dataclasses
import functools
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core import confidence
from nbagents._core.errors import AgentsError
from nbagents._core.records import Answer, Items, JobInfo, default_name
from nbagents._core.template import Template
from nbagents._core.values import digest, encodable, plain
from nbagents._jobs import attachments, recipes, reuse, writers
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.plan import Plan
from nbagents._jobs.unreadable_files import refuse_named_files
from nbagents._tables import cells, examples, sourced_values, unsent
from nbagents._tables.layout import known_fields
from nbagents._tables.rows import Table
from nbagents._tables.unsent import Unsent


@dataclass(frozen=True)
class PreparedCall:
    """A plan with its rows: a checked call that has spent nothing yet."""

    plan: Plan
    table: Table
    items: Items
    unsent: Unsent

    @classmethod
    def of(cls, frame: pd.DataFrame, call: Call, environment: Environment) -> PreparedCall:
        return cls.on(Plan.of_table(call, environment), frame)

    @staticmethod
    def on(plan: Plan, frame: pd.DataFrame, start: int | None = None) -> PreparedCall:
        """With ``start``, the frame is one batch: so many rows come before it, and equal tasks keep
        one key."""
        call, environment = plan.call, plan.environment
        fields = known_fields(plan.schema, reports=plan.reports)
        loose = call.input_csv_path is not None
        # A call that shows whole rows must ask the same, whichever jobs this process has met.
        if (
            start is None
            and Template.parse(call.instruction, cells.headers(frame), loose=loose).slots
        ):
            frame = writers.remembering(frame)
        named = frame.set_axis(cells.headers(frame), axis=1)
        table = Table.of(
            frame,
            call.instruction,
            fields=[field.name for field in fields],
            rated=confidence.rated(fields, voted=call.samples != 1) if plan.rates else (),
            owners=sourced_values.owners(plan.schema.result_json if plan.schema else None),
            timed=call.max_age is not None,
            columns=call.columns,
            files=call.attachments,
            id_column=call.id_column,
            prefix=call.prefix,
            loose=loose,
            written=functools.partial(writers.is_unedited, named, environment),
        )
        template = table.layout.template
        if plan.driver and call.columns is None and {*plan.driver.unshown} & {*template.attached}:
            others = [name for name in template.attached if name not in plan.driver.unshown]
            return PreparedCall.of(frame, dataclasses.replace(call, columns=others), environment)
        for wrapper in plan.config.wrappers:
            wrapper.check(cells.headers(frame), template, loose=loose)
        if template.files:
            attachments.check_call(plan)
        if call.examples is not None:
            shown = examples.as_text_for_model(
                call.examples, template, plan.schema, table.layout.fields
            )
            system = "\n\n".join(filter(None, [call.system, shown]))
            plan = Plan.of_table(
                dataclasses.replace(call, system=system, examples=None), environment
            )
        failed = writers.failed_before(named, table, environment)
        left_out = unsent.of(named, template, failed, call.on_missing)
        beside = Path(call.input_csv_path).parent if call.input_csv_path else None
        distinct = plan.runs_equal_rows and start is None
        items = table.items(distinct=distinct, beside=beside, start=start or 0)
        unasked = left_out.rows
        if call.role is None and not plan.config.acts:
            refuse_named_files(table, items, environment.folder)
        plan = plan.for_tasks(key for row, key in enumerate(items.keys) if row not in unasked)
        return PreparedCall(plan, table, items, left_out)

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> Collection[str]:
        """The keys by which an account knows the rows."""
        return self.items.keys

    def check(self, attended: bool) -> None:
        """Refuse what only this kind of call can, before a job is made."""

    def before_spending(self, job: Any) -> None:
        """Give the job what only this kind of call has."""

    def subset(self, rows: Sequence[int], name: str | None) -> PreparedCall:
        """Return the call for some rows, which keep their ids and keys. It exports nothing."""
        items, left_out = self.items, self.unsent
        call = dataclasses.replace(self.plan.call, output_csv_path=None, name=name)
        place = {row: at for at, row in enumerate(rows)}
        blocked = {c: [place[r] for r in rs if r in place] for c, rs in left_out.blocked.items()}
        skipped = [place[row] for row in left_out.skipped if row in place]
        return PreparedCall(
            unsent=dataclasses.replace(left_out, skipped=skipped, blocked=blocked),
            plan=dataclasses.replace(self.plan, call=call),
            table=dataclasses.replace(self.table, frame=self.table.frame.iloc[list(rows)]),
            items=Items(
                [items.ids[row] for row in rows],
                [items.source_ids[row] for row in rows],
                [items.rows[row] for row in rows],
                [items.keys[row] for row in rows],
                [items.labels[row] if items.labels else str(row) for row in rows],
            ),
        )

    def answers(self, *, attended: bool = True) -> dict[int, Answer]:
        template = self.table.layout.template
        return reuse.stored_answers(self.plan, self.items, template, attended=attended)

    def notices(self) -> list[str]:
        """Return what the user should know before the first row starts."""
        blanks = self.unsent.blanks.notices(self.size)
        return [*self.table.notices, *self.plan.config.profile.notices, *blanks]

    def info(self) -> JobInfo:
        """Describe a new job for this call, or refuse an export that could not be written."""
        plan, call, job_id = self.plan, self.plan.call, str(uuid.uuid4())
        layout, headers = self.table.layout.stored(), cells.headers(self.table.frame)
        output = self._given_output()
        if call.name is not None and not (isinstance(call.name, str) and call.name.strip()):
            raise AgentsError(f'name must be text, such as "daily triage", not {call.name!r}.')
        if output is None and call.input_csv_path:
            source = Path(call.input_csv_path)
            output = source.with_name(f"{source.stem}.agent-job-{job_id[:8]}.csv")
        if output:
            from nbagents._files import export

            export.check_path(output, call.input_csv_path, len(self.items))
            export.check_input(output, self.items.rows)
        return JobInfo(
            id=job_id,
            name=encodable(call.name) if call.name else default_name(call.instruction),
            created_at=time.time(),
            instruction=call.instruction,
            schema=plan.schema.json if plan.schema else None,
            headers=headers,
            model=plan.config.backend.model_name(plan.config.profile),
            role=plan.config.profile.role,
            backend=plan.config.backend.name,
            identity=plan.identity,
            fingerprint=self.fingerprint(plan.identity),
            max_runtime_seconds=plan.config.max_runtime_seconds,
            input_csv_path=call.input_csv_path,
            output_csv_path=str(output) if output else None,
            layout=plain(layout),
            recipe=plan.recipe,
            result_schema=plan.schema.result_json if plan.schema else None,
            parts=plan.parts,
            skipped=self.unsent.skipped,
            blocked=self.unsent.blocked,
            group=job_id if plan.driver else None,
        )

    def fingerprint(self, task_identity: str) -> str:
        layout, headers = self.table.layout.stored(), cells.headers(self.table.frame)
        call, output = self.plan.call, self._given_output()
        del layout["filters"]  # which the instruction and the prefix say
        if self.unsent.rows:
            layout["unsent"] = [self.unsent.skipped, self.unsent.blocked]
        if self.plan.draws_answers and not self.plan.config.acts and self._has_equal_rows():
            layout["drawn"] = True  # A job in which they shared a key cannot be taken up.
        return recipes.fingerprint(task_identity, call, headers, layout, self.items, output)

    def _has_equal_rows(self) -> bool:
        return not set(self.items.keys).isdisjoint(digest(f"{key} 2") for key in self.items.keys)

    def _given_output(self) -> Path | None:
        given = self.plan.call.output_csv_path
        return None if given is None else Path(given).expanduser().absolute()
