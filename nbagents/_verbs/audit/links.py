"""The audit of links: of the pairs that the model has linked, how many are right."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from nbagents._api.workspace import Workspace, environment_of
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._jobs import registry
from nbagents._jobs.links import prompt
from nbagents._tables import matching
from nbagents._tables.layout import ATTRS_KEY
from nbagents._ui import reviews
from nbagents._ui.reports import audit_page, views
from nbagents._ui.subset import show_subset
from nbagents._verbs.audit.audit import Audit, checked
from nbagents._verbs.audit.column import Column
from nbagents._verbs.audit.copies import labels_of
from nbagents._verbs.audit.sample import Sample
from nbagents._verbs.audit.scores import Accuracy, Evidence
from nbagents._verbs.match.pairs import about, side_by_side

_UNSEEN = "The sample has only linked pairs, so it says nothing of the links that were missed."


@dataclass(frozen=True, repr=False, eq=False)
class Precision(Accuracy):
    """The share of the model's own links that are right. It has no recall."""

    def __repr__(self) -> str:
        return super().__repr__().replace("Accuracy", "Precision")

    def _repr_html_(self) -> str:
        return views.card(_html(self))


class LinkAudit(Audit):
    """A random sample of the model's links, each to be labelled true or false."""

    def __init__(
        self,
        frame: pd.DataFrame,
        links: Json,
        n: int,
        seed: int,
        workspace: Workspace | None,
        labels: Any,
        sampling: str,
        coder: str | None,
    ) -> None:
        n, seed = checked(n, seed, labels, sampling, coder)
        self._job_id, self._left = links.get("job", frame.attrs[ATTRS_KEY]["job"]), links["left"]
        self._home, found = registry.environment_of(self._job_id, environment_of(workspace)), []
        # Labels that are given, or that a release stored, are for duplicates in the table's order.
        for in_order in [True] if "right" in links or labels is not None else [False, True]:
            pairs = side_by_side(frame, links, in_order=in_order)
            claims = Column(pairs, links["question"], workspace, self._home)
            found.append((pairs, claims, labels_of(claims)))
        pairs, claims, stored = max(found, key=lambda one: len(one[2].read()))
        self._begin(Sample(claims, stored, pairs, n, seed, labels, sampling, coder))

    def accuracy(self) -> Precision:
        """Return the share of the model's links that are right, with its 95% interval.

        Examples
        --------
        >>> audit.accuracy().low
        """
        return _precision(self._enough())

    def review(self) -> None:
        """Step through the rows whose link was labelled false, in the job's dashboard.

        Examples
        --------
        >>> audit.review()
        """
        other = 'audit.report("audit.html") lists the wrong links.'
        try:
            job = registry.open_job(self._home, self._job_id)
        except AgentsError:
            raise AgentsError(
                f"review() needs the match's job: run its call again. {other}"
            ) from None
        theirs, ours = matching.of_job(job.state), matching.of_frame(self._column.frame, self._left)
        wrong = self._drawn.differing()
        ours = {name: [column[row] for row in wrong] for name, column in ours.items()}
        rows = matching.pairs(ours, theirs, self._left).values()
        subset = {row: {"Label": (prompt.FIELD, "wrong link")} for row in rows}
        show_subset(
            job, lambda: job.environment.current(), reviews.Subset("wrong links", subset), other
        )

    def _page(self, report: audit_page.Report) -> str:
        return audit_page.page_of_links(report)

    def _shares_html(self, evidence: Evidence) -> str:
        return ""

    def _accuracy_html(self, evidence: Evidence) -> str:
        return _html(_precision(evidence))


def of_links_or_column(frame: pd.DataFrame, column: Hashable, *options: Any) -> Audit:
    links = about(frame, column)
    return LinkAudit(frame, links, *options) if links else Audit(frame, column, *options)


def _precision(evidence: Evidence) -> Precision:
    found = evidence.accuracy()
    classes = found.classes.filter(like="precision").dropna()
    return Precision(**vars(replace(found, classes=classes)))


def _html(found: Precision) -> str:
    values = {
        "Precision": f"{found.estimate:.1%}",
        "95% interval": f"{found.low:.1%} to {found.high:.1%}",
        "Labels": f"{found.labels:,}",
    }
    return views.figures(values) + views.note(_UNSEEN)
