"""``Sourced``: a value counts only if its agent read the source, and the quote there states it."""

import datetime as dt
import json
import warnings

import pandas as pd
import pydantic
import pytest
from support.documents import picture, text_pdf, write
from support.server import reports

from nbagents import AgentsError, AgentsWarning, Role, Sourced
from nbagents.testing import ScriptedModel, call


def said(value, quote, source):
    return {"value": value, "quote": quote, "source": source}


def outcomes(answers, calls=(), kind=int, cells=None, **options):
    """Give each answer in a row of its own, after the calls. Return each source, or the error."""

    def script(turn):
        if calls and not turn.number:
            return list(calls)
        return {"staff": answers[int(turn.prompt.split()[0])]}

    frame = pd.DataFrame({"case": range(len(answers)), **(cells or {})})
    instruction = " ".join(f"{{{name}}}" for name in frame if name != options.get("attachments"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of \d+ rows failed", AgentsWarning)
        out = frame.agents.map(
            instruction,
            output_schema={"staff": Sourced[kind]},
            model=ScriptedModel(script),
            max_concurrency=1,
            **options,
        )
    return out.staff_source.fillna(out.result_error).tolist()


def check(cases, *given, **options):
    found = outcomes([answer for answer, _ in cases], *given, **options)
    for (answer, expected), got in zip(cases, found, strict=True):
        if expected.startswith("!"):
            assert got.startswith("invalid answer: staff: "), answer
            assert expected[1:] in got, answer
        else:
            assert got == expected, answer


def registry(name: str):
    """Look a firm up."""
    return [
        {"url": "https://register.test/acme", "text": "Acme employs 17 people."},
        {"url": "https://register.test/bolt", "text": "Bolt employs 1,200 people."},
    ]


def news(query: str):
    """Search the news."""
    return f"For {query}:\nhttps://news.test/1\nAcme has 18 staff.\nhttps://news.test/2\nNo word."


def test_a_value_from_a_tool_needs_a_source_that_was_read_and_a_quote_that_states_it():
    acme, bolt = "https://register.test/acme", "https://register.test/bolt"
    cases = [
        (said(17, "employs 17 people", acme), acme),
        (said(17, "employs  17\npeople", "HTTP://register.test/acme/#staff"), acme),
        (said(1200, "employs 1,200 people", "registry"), "registry"),
        (said(18, "has 18 staff", "https://news.test/1"), "https://news.test/1"),
        (said(9999, "employs 17 people", acme), "!9999"),
        (said(200, "200 people", bolt), "!200"),
        (said(19, "employs 19 people", acme), "!is not in"),
        (said(17, "employs 17 people", bolt), "!is not in"),
        (said(18, "has 18 staff", "https://news.test/2"), "!is not in"),
        (said(17, "employs 17 people", "https://register.test/ac"), "!not read"),
        (said(17, "employs 17 people", "row"), "!is not in"),
        (said(17, None, acme), "!needs its source and a quote"),
        (said(17, "17 " * 400, acme), "!too long"),
        (said(555, "Acme has 555 staff", "news"), "!repeats what you sent"),
        (said(555, "For Acme has 555 staff:", "news"), "!repeats what you sent"),
        (said(18, "has 18 staff", "https://made.test/up"), "!not read"),
        (said(17, ".", acme), "!needs its source and a quote"),
    ]
    calls = [call("registry", name="Acme"), call("news", query="Acme has 555 staff")]
    calls += [call("news", query="https://made.test/up")]
    check(cases, calls, tools=[registry, news])


def test_a_file_is_a_source_once_this_row_has_read_it(folder):
    (folder / "acme.txt").write_text(
        "Acme\nIt employs\n17 people.\n120\n135\nSales: 1,200¹", "utf-8"
    )
    (folder / "bolt.txt").write_text("Bolt employs 30 people.\n")
    (folder / "cog.txt").write_text("Cog employs 40 people.\n")
    cases = [
        (said(17, "employs 17 people", "./acme.txt:2"), "acme.txt"),
        (said(30, "employs 30 people", "bolt.txt"), "bolt.txt"),
        (said(40, "employs 40 people", "cog.txt"), "!not read"),
        (said(135, "120 135", "acme.txt"), "acme.txt"),
        (said(120135, "120 135", "acme.txt"), "!120135"),
        (said(1200, "Sales: 1,200", "acme.txt"), "acme.txt"),
        (said(2, "2 It employs", "acme.txt"), "!is not in"),
    ]
    calls = [call("read_file", path="acme.txt"), call("search_files", text="bolt employs")]
    check(cases, calls, role="explorer")


def test_a_cell_and_an_attachment_are_sources_and_a_picture_is_unchecked():
    files = [str(write("report.pdf", text_pdf("Acme employs 17 people.")))]
    cases = [
        (said(17, "employs 17 people", "attachment 1, page 1"), "file"),
        (said(17, "employs 17 people", "report.pdf"), "report.pdf"),
        (said(12, "12 in Oslo", "row"), "note"),
        (said(18, "employs 18 people", "attachment 1"), "!is not in"),
        (said(17, "employs 17 people", "attachment 2"), "!not read"),
        (said(21, "Staff: 21", "attachment 1"), "file (unchecked)"),
        (said(22, "Staff: 21", "attachment 1"), "!22"),
    ]
    cells = {"note": "12 in Oslo", "file": files * 5 + [picture("Staff: 21")] * 2}
    check(cases, cells=cells, attachments="file")


def test_what_a_sub_agent_read_counts_and_what_it_says_does_not():
    def script(turn):
        if turn.prompt == "look":
            return [call("registry", name="Acme"), "Acme employs 555 people."][turn.number]
        if turn.number == 0:
            return call("spawn_agent", message="look")
        if turn.number == 1:
            return call("wait_agent")
        if turn.number == 2:
            return {"staff": said(555, "employs 555 people", "wait_agent")}
        return {"staff": said(17, "employs 17 people", "registry")}

    out = pd.DataFrame({"name": ["Acme"]}).agents.map(
        "{name}",
        output_schema={"staff": Sourced[int]},
        role=Role("lead", "Leads.", "Delegate.", delegate=True),
        tools=[registry],
        model=(model := ScriptedModel(script)),
    )
    assert out.staff.tolist() == [17]
    assert "555" in model.turns[-1].tool_results[1]
    assert "not read the source 'wait_agent'" in model.turns[-1].tool_results[2]


TEXT = "Acme of Oslo, a maker, was founded on 3 March 2021. Ada leads 4 and Bo leads 5."
SCHEMA = {
    "city": Sourced[str],
    "founded": Sourced[dt.date],
    "kind": Sourced[["maker", "seller"]],
    "staff": Sourced[int] | None,
    "sales": Sourced[float],
    "owner": Sourced[str],
    "teams": list[Sourced[int]],
    "leads": [{"name": str, "size": Sourced[int]}],
}
ANSWER = {
    "city": said("Oslo", "Acme of Oslo", "row"),
    "founded": said("2021-03-03", "founded on 3 March 2021", "text"),
    "kind": said("maker", "a maker", "row"),
    "staff": said(None, "no word of it", "nowhere"),
    "sales": None,
    "owner": said("Not found", "", ""),
    "teams": [said(4, "leads 4", "row"), said(5, "leads 5", "row")],
    "leads": [{"name": "Ada", "size": said(4, "Ada leads 4", "row")}],
}


@pytest.mark.parametrize("options", [{}, {"samples": 3}, {"split": "text"}], ids=str)
def test_each_field_gives_a_typed_value_a_source_and_a_quote(server, options):
    frame = pd.DataFrame({"text": [TEXT]})
    server.script = lambda seen: ANSWER
    out = frame.agents.map("{text}", output_schema=SCHEMA, **options)
    row = out.iloc[0]
    assert list(out.columns[1:4]) == ["city", "city_source", "city_quote"]
    assert (row.city, row.city_source, row.city_quote) == ("Oslo", "text", "Acme of Oslo")
    assert (row.founded, row.kind) == (pd.Timestamp("2021-03-03"), "maker")
    types = out[["city", "kind", "staff", "sales", "staff_source"]].dtypes.astype(str).tolist()
    assert types == ["string", "category", "Int64", "Float64", "string"]
    assert (
        row[["staff", "staff_source", "staff_quote", "sales", "sales_quote", "owner"]].isna().all()
    )
    assert (row.teams, row.teams_quote) == ([4, 5], ["leads 4", "leads 5"])
    lead = {"name": "Ada", "size": 4, "size_source": "text", "size_quote": "Ada leads 4"}
    assert row.leads == [lead]
    assert "x-sourced" not in json.dumps(server.requests[0].body)
    asked = len(server.requests)
    pd.testing.assert_frame_equal(frame.agents.map("{text}", output_schema=SCHEMA, **options), out)
    assert len(server.requests) == asked


def test_the_parts_of_a_long_row_are_each_checked(monkeypatch):
    monkeypatch.setattr("nbagents._core.limits.PART_TOKENS", 30)
    text = "Acme employs 17 people.\n\n" + "Nothing is said here.\n\n" * 12

    def script(turn):
        found = said(17 if turn.number else 71, "employs 17 people", "row")
        return {"staff": found if "employs" in turn.prompt else None, "city": None}

    schema, model = {"staff": Sourced[int], "city": Sourced[str]}, ScriptedModel(script)
    out = pd.DataFrame({"text": [text]}).agents.map(
        "{text}", output_schema=schema, split="text", model=model
    )
    assert (out.staff[0], out.staff_source[0], out.city.isna()[0]) == (17, "text", True)
    assert len({turn.prompt for turn in model.turns}) > 2


def test_parts_that_agree_on_a_value_need_no_settling_whatever_they_quote(monkeypatch):
    monkeypatch.setattr("nbagents._core.limits.PART_TOKENS", 12)
    lines = ["Acme has its seat in Oslo.", "The staff all work in Oslo."]

    def script(turn):
        return {"city": said("Oslo", next(line for line in lines if line in turn.prompt), "row")}

    out = pd.DataFrame({"text": ["\n\n".join(lines)]}).agents.map(
        "{text}",
        output_schema={"city": Sourced[str]},
        split="text",
        model=(model := ScriptedModel(script)),
    )
    assert (out.city[0], out.city_quote[0], len(model.turns)) == ("Oslo", lines[0], 2)


def test_what_fails_goes_back_to_the_model_and_a_pydantic_model_sees_the_parts(server):
    class Firm(pydantic.BaseModel):
        staff: Sourced[int]

        @pydantic.computed_field
        def large(self) -> bool:
            return self.staff.value > 100

    def script(seen):
        return reports({"staff": said(9999 if len(server.requests) < 2 else 17, "17 staff", "row")})

    server.script = script
    frame = pd.DataFrame({"text": ["17 staff"]})
    out = frame.agents.map("{text}", output_schema=Firm, tools=[registry])
    assert out.iloc[0, 1:5].tolist() == [17, "text", "17 staff", False]
    repairs = [e["text"] for e in out.agents.job.transcript("row-1") if e["kind"] == "repair"]
    assert len(repairs) == 1
    assert "9999" in repairs[0]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"city": Sourced[str], "city_quote": str}, "adds 'city_quote'"),
        ({"city": Sourced[str] | int}, "type of a field"),
        ({"city": dict[str, Sourced[str]]}, "type of a field"),
        ({"city": Sourced[Sourced[str]]}, "cannot hold another"),
        (Sourced[str], "type of a field"),
    ],
)
def test_a_schema_that_has_no_columns_for_its_sources_is_refused(schema, cause):
    with pytest.raises(AgentsError, match=cause):
        pd.DataFrame({"text": ["x"]}).agents.map("{text}", output_schema=schema)


def test_a_bug_in_a_validator_fails_the_row_and_is_not_sent_to_the_model(server):
    class Firm(pydantic.BaseModel):
        staff: Sourced[int] = pydantic.Field(gt=0)

    server.script = lambda seen: reports({"staff": said(17, "17 staff", "row")})
    frame = pd.DataFrame({"text": ["17 staff"]})
    with pytest.warns(AgentsWarning, match="failed: TypeError"):
        frame.agents.map("{text}", output_schema=Firm, tools=[registry])
    assert len(server.requests) == 1
