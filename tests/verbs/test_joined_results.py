"""Results that were merged, joined or concatenated, which makes pandas drop their attrs."""

import warnings
from decimal import Decimal

import pandas as pd
import pytest

import nbagents
from nbagents import AgentsError
from nbagents.testing import ScriptedModel

SCHEMA = {"team": ["billing", "sales", "other"], "due": Decimal, "items": [{"price": Decimal}]}
TICKETS = pd.DataFrame({"id": range(24), "body": [f"joined ticket {n}" for n in range(24)]})
REGIONS = pd.DataFrame({"id": range(24), "region": ["north", "south"] * 12})
READ = {
    "csv": pd.read_csv,
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
}


@pytest.fixture
def space():
    return nbagents.Workspace(store="elsewhere", progress=False)


def routed(frame, space, instruction="Route {body}", team="billing"):
    model = ScriptedModel({"team": team, "due": "1.50", "items": [{"price": "2.25"}]})
    return frame.agents.map(instruction, output_schema=SCHEMA, model=model, workspace=space)


def urgent(frame, space, instruction="Urgent? {body}", **options):
    model = ScriptedModel({"urgent": True})
    schema = {"urgent": bool}
    return frame.agents.map(
        instruction, output_schema=schema, model=model, workspace=space, **options
    )


def chunks(space):
    return [routed(TICKETS[:10], space), routed(TICKETS[10:].reset_index(drop=True), space)]


def other(space):
    with warnings.catch_warnings(action="ignore"):  # It keeps a correction of the first.
        return routed(TICKETS, space, "Who takes {body}", "other")


GOLD = TICKETS[["id"]].assign(team="sales")
JOINS = {
    "merge": (lambda out, _: out.merge(REGIONS), ""),
    "merged into": (lambda out, _: REGIONS[::-1].merge(out), ""),
    "join": (lambda out, _: out.join(REGIONS.region), ""),
    "beside": (lambda out, _: pd.concat([REGIONS.region, out], axis=1), ""),
    "two results": (lambda out, s: out.merge(other(s), on="id"), "_x"),
    "suffixes": (lambda out, s: other(s).merge(out, on="id", suffixes=("", "_new")), "_new"),
    "with itself": (lambda out, _: out.merge(out, on="id"), "_y"),
    "repeats": (lambda out, _: out.merge(pd.concat([REGIONS, REGIONS.assign(region="x")])), ""),
    "chained": (lambda out, s: urgent(out, s).merge(REGIONS), ""),
    "then a map": (lambda out, s: urgent(out.merge(REGIONS), s), ""),
    "rows not asked": (lambda out, _: pd.DataFrame({"id": range(30)}).merge(out, how="left"), ""),
    "other fields": (lambda out, s: pd.concat([out, urgent(TICKETS, s)], ignore_index=True), ""),
}


@pytest.mark.parametrize("how", JOINS)
def test_a_joined_result_keeps_its_job_labels_and_types(how, space):
    job = routed(TICKETS, space).agents.job
    job.correct("row-1", team="sales")
    out, (join, suffix) = job.to_frame(), JOINS[how]
    first = out.agents.audit("team")
    first.record({row: "sales" if row < 6 else "billing" for row in first.sample.index})

    joined = join(out, space)
    audit = joined.agents.audit("team" + suffix)
    assert len(audit.sample) == (48 if how == "repeats" else 24)
    assert all(name.startswith(("id", "body", "region")) for name in audit.sample)
    assert audit.labels.tolist() == ["sales" if n < 6 else "billing" for n in audit.sample.id]
    assert audit.accuracy().estimate == 0.75  # The corrected row is still the model's mistake.
    assert audit.shares().raw.to_dict() == {"billing": 1, "sales": 0, "other": 0}
    assert "Route {body}" in audit.report("audit.html").read_text(encoding="utf-8")

    assert pd.read_parquet(joined.agents.export("out.parquet"))["due" + suffix][0] == Decimal("1.5")
    assert joined.agents.explode("items" + suffix).price.iloc[0] == Decimal("2.25")


@pytest.mark.parametrize("ignore_index", [True, False])
def test_chunks_are_audited_and_exported_as_one_result(ignore_index, space):
    parts = chunks(space)
    parts[1].agents.job.correct("row-1", team="sales")
    parts[1] = parts[1].agents.job.to_frame()
    for part in parts:
        part.agents.audit("team").record(dict.fromkeys(part.index, "billing"))
    whole = pd.concat(parts, ignore_index=ignore_index)
    for frame in whole, urgent(whole, space):
        audit = frame.agents.audit("team")
        assert (audit.accuracy().estimate, audit.accuracy().labels) == (1, 24)
    page = audit.report("audit.html").read_text(encoding="utf-8")
    assert "and 1 more on <b>scripted</b>: 24 of 24 rows completed" in page
    assert "subset" not in page
    for suffix, read in READ.items():
        assert read(whole.agents.export(f"out.{suffix}")).due.tolist() == [1.5] * 24


def test_a_chunk_that_failed_whole_counts_as_unanswered(space):
    with pytest.warns(nbagents.AgentsWarning, match="failed"):
        failed = routed(TICKETS[22:], space, team="no such team")
    whole = pd.concat([routed(TICKETS[:22], space), failed])
    audit = whole.agents.audit("team", labels=pd.Series("billing", whole.index))
    assert audit.accuracy().estimate == 22 / 24


@pytest.mark.parametrize("column", ["team", "team_x"])
def test_labels_that_were_given_without_the_job_stay(column):
    def joined(out):
        twice = pd.concat([TICKETS.assign(region="north"), TICKETS.assign(region="south")])
        return out.merge(twice.assign(team=1) if column == "team_x" else twice, on="id")

    labels = pd.Series(["sales", "other"] * 24)
    joined(TICKETS.assign(team="")).assign(**{column: labels}).agents.audit(column).record(labels)
    audit = joined(routed(TICKETS, None)).agents.audit(column)
    assert audit.labels.sort_index().tolist() == labels.tolist()


def test_a_column_of_the_users_stays_theirs_beside_the_answers(space):
    joined = routed(TICKETS, space).merge(GOLD, on="id", suffixes=("_model", ""))
    audit = joined.agents.audit("team_model", labels="team")
    assert audit.accuracy().estimate == 0
    assert audit.shares().index.tolist() == SCHEMA["team"]
    with pytest.warns(nbagents.AgentsWarning, match="Your column 'team' is kept"):
        assert routed(joined, space, "Again {body}").team.eq("sales").all()


@pytest.mark.parametrize("rows", [slice(None), slice(12, None)])
@pytest.mark.parametrize("columns", [slice(None), ["body", "team"]])
def test_answers_to_different_questions_are_not_audited_as_one(rows, columns, space):
    second = routed(TICKETS[rows], space, "Who takes {body}", "sales")
    whole = pd.concat([routed(TICKETS[:12], space), second]).loc[:, columns]
    with pytest.raises(AgentsError, match=r"different questions.*Who takes"):
        whole.agents.audit("team")
    assert len(pd.read_csv(whole.agents.export("out.csv"))) == len(whole)


def test_a_second_map_replaces_the_answers_of_a_joined_chain(space):
    whole = urgent(pd.concat(chunks(space), ignore_index=True), space).merge(REGIONS)
    again = routed(whole, space, "Who takes {body}", "sales")
    assert again.team.eq("sales").all()
    assert "result_team" not in again
