"""``frame.agents.report``, read as the person who gets the page reads it."""

import datetime as dt
import html
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pandas as pd
import polars as pl
import pytest
from support import ROOT, judges
from support.server import Say

import nbagents
from nbagents import AgentsError, Quote, Sourced
from nbagents.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")

TASK, TEAMS = "Which team? {body}", {"team": ["billing", "shipping", "other"]}


def tickets(size=10):
    bodies = [f"{'Parcel late' if n % 5 else 'Charged twice'}, order {n}." for n in range(size)]
    return pd.DataFrame({"body": bodies, "email": [f"person{n}@example.org" for n in range(size)]})


def team(text):
    return "billing" if "Charged" in text else "shipping"


def answer(seen):
    if '"citations"' in seen.prompt:
        first = re.search(r'"id": ?"(.*?)"', seen.prompt)[1]
        return {"summary": f"It is bad [{first}].", "citations": [first]}
    if "Rows:\n" in seen.prompt:
        return judges.in_order(seen)
    if '"keep"' in seen.prompt:
        return {"keep": "Parcel" in seen.prompt}
    if '"pick"' in seen.prompt:
        name = re.search(r"Record:\n.*?(Acme|Bolt|Crux)", seen.prompt, re.S)[1]
        picks = re.findall(rf"^(\d+)\. .*{name}", seen.prompt, re.M)
        return {"pick": picks if "all candidates" in seen.prompt else [*picks, "none"][0]}
    return {"team": team(seen.prompt)}


@pytest.fixture
def priced(server):
    """Each request costs a cent."""
    server.model = nbagents.OpenAIModel("standin", price=(0, 1000))
    nbagents.configure(model=server.model)
    server.script = lambda seen: Say(answer(seen), tokens=(500, 10))
    return server


def words(page):
    text = re.sub(r"<(style|nav|title)>.*?</\1>", "", page, flags=re.S)
    text = re.sub(r"<[^>]+>", " ", re.sub(r"</?(code|a|i)\b[^>]*>", "", text))
    return " ".join(html.unescape(text).split())


def read(frame, **options):
    return words(frame.agents.report("report.html", **options).read_text("utf-8"))


def cost_of(server):
    return f"Cost ${len(server.requests) / 100:.2f} "


def test_the_page_of_the_manual(server):
    server.script = lambda seen: (
        answer(seen)
        if '"citations"' in seen.prompt
        else {"evidence": seen.prompt.split(". ")[-1], "team": "billing"}
    )
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/report.md").read_text(), re.S)[1], {})
    text = words(Path("support-tickets.html").read_text("utf-8"))
    assert text.startswith("Support tickets")
    assert "team: billing It is bad [row-1]. From 2 of 2 rows." in text
    assert "row-2 My parcel is late. evidence “My parcel is late.” team billing" in text
    assert "Cost unknown" in text
    assert "$" not in text


def test_it_describes_exactly_this_frame(priced):
    out = tickets().agents.map(TASK, output_schema=TEAMS)
    text = read(out)
    assert "Rows 10 Lacking an answer 0 Cost $0.10" in text
    assert f"{TASK} Answered 10 team shipping 8 80% billing 2 20% other 0 0%" in text
    assert "example.org" not in text

    text = read(out.iloc[[7, 5, 1]])
    assert "Rows 3 Lacking an answer 0 Cost $0.03" in text
    assert re.findall(r"(row-\d+) [\w ]+, order (\d)", text) == [
        ("row-8", "7"),
        ("row-6", "5"),
        ("row-2", "1"),
    ]
    assert "order" not in read(out.drop(columns="body"))
    edited = read(out[:2].assign(team=["billing", "other"]))
    assert "Corrected by a person 1 team billing 1 50% other 1 50% shipping 0 0%" in edited
    assert "Rows 0 " in read(out.iloc[:0])


def test_an_id_names_the_row_until_it_is_dropped(priced):
    out = tickets().agents.map(TASK, output_schema=TEAMS, id_column="email")
    assert "person3@example.org Parcel late, order 3. team shipping" in read(out)
    assert "example.org" not in read(out.drop(columns="email"))


def test_reused_and_repeated_rows_cost_what_was_paid_for_them(priced):
    tickets(4).agents.map(TASK, output_schema=TEAMS)
    twice = pd.concat([tickets(), tickets()], ignore_index=True)
    for _ in range(2):
        out = twice.agents.map(TASK, output_schema=TEAMS)
        assert "Cost $0.10 " in read(out)
    assert "Cost $0.01 " in read(out.iloc[[-1]])


def test_a_merge_and_a_concat_keep_the_question_the_cost_and_corrections(priced):
    one, other = (
        part.agents.map(TASK, output_schema=TEAMS) for part in (tickets()[:4], tickets()[4:])
    )
    one.agents.job.correct("row-2", team="other")
    both = pd.concat([one.agents.job.to_frame(), other])
    merged = both.merge(tickets().assign(salary=98765), on="email")
    for frame in both, merged:
        text = read(frame)
        assert "Cost $0.10 " in text
        assert f"{TASK} Answered 10 Corrected by a person 1 team shipping 7" in text
        assert "order 1. team other corrected" in text
        assert "98765" not in text

    reworded = tickets(12)[10:].agents.map("Who? {body}", output_schema=TEAMS)
    text = read(pd.concat([other, reworded]))
    assert all(part in text for part in (TASK, "Who? {body}", "mix the answers", "Cost $0.08 "))


def test_each_call_of_a_chain_has_its_question_and_cost(priced):
    kept = tickets().agents.filter("It is about a parcel: {body}")
    assert "Filter It is about a parcel: {body} Rows read 10 Kept 8" in read(kept)
    first = kept.agents.map(TASK, output_schema=TEAMS)
    both = first.agents.map("Who? {body}", output_schema=TEAMS, prefix="v2_")
    text = read(both)
    assert cost_of(priced) in text
    assert f"Question 1 {TASK}" in text
    assert "Question 2 Who? {body}" in text
    assert "order 1. team shipping v2_team shipping" in text
    assert "Filter standin A run on 10 rows $0.10" in text


def test_failures_are_grouped_by_cause_also_in_a_chain():
    def script(turn):
        return ValueError("no /srv/data/a.txt") if "Charged" in turn.prompt else {"team": "other"}

    frame = tickets(40)
    frame.loc[1, "body"] = None
    out = frame.agents.map(TASK, output_schema=TEAMS, model=ScriptedModel(script))
    chained = out.agents.map("Sum up {body}", model=ScriptedModel("Fine."))
    for frame in out, chained:
        text = read(frame)
        assert "Lacking an answer 8 " in text
        assert "Answered 31 Without an answer 8 Empty, not asked 1" in text
        assert (
            "8 rows, the first 5 shown row-1 Charged twice, order 0. ValueError: no …/a.txt" in text
        )
    out.agents.job.correct("row-1", team="billing")
    assert "Lacking an answer 7 " in read(out.agents.job.to_frame())


def test_a_filter_tells_of_the_rows_that_it_could_not_judge():
    model = ScriptedModel(lambda turn: OSError("x") if "Charged" in turn.prompt else {"keep": True})
    text = read(tickets().agents.filter("{body}", on_failure="drop", model=model))
    assert "Kept 8 2 rows had no verdict, and could not be kept. OSError: 2." in text


def test_a_frame_from_before_a_retry_still_has_its_failure():
    model = ScriptedModel(lambda turn: {"team": "other"} if len(model.turns) > 1 else OSError("x"))
    out = tickets(3).agents.map(TASK, output_schema=TEAMS, model=model, max_concurrency=1)
    out.agents.job.retry().result()
    assert "Answered 2 Without an answer 1" in read(out)
    assert "Without an answer" not in read(out.agents.job.to_frame())


def test_evidence_stands_beside_its_value():
    about = "Acme employs 1,200 people. It sells anvils and rope."
    staff = {"value": 1200, "quote": "employs 1,200 people", "source": "about"}
    goods = [{"value": n, "quote": f"{n}", "source": "about"} for n in ("anvils", "rope")]
    model = ScriptedModel({"staff": staff, "goods": goods, "line": "It sells anvils"})
    schema = {"staff": Sourced[int], "goods": list[Sourced[str]], "line": Quote}
    out = pd.DataFrame({"about": [about]}).agents.map("{about}", output_schema=schema, model=model)
    assert (
        "staff 1200 “employs 1,200 people” Source: about goods anvils, rope “anvils” Source: about "
        "“rope” Source: about line “It sells anvils”"
    ) in read(out)
    assert "goods rope “rope” Source: about" in read(out.agents.explode("goods"))
    out.agents.job.correct("row-1", staff=7, staff_source="https://example.com/a?b&c")
    page = out.agents.job.to_frame().agents.report("r.html").read_text("utf-8")
    assert '<a href="https://example.com/a?b&amp;c"' in page
    assert "employs 1,200 people”" not in page


def test_numbers_dates_lists_and_exploded_records_are_charted():
    def script(turn):
        n = int(re.search(r"\d+", turn.prompt)[0])
        items = [{"what": "lamp", "price": 5.0}, {"what": "rug", "price": 7.5}][: 1 + n % 2]
        day = f"2026-0{1 + n // 10}-1{n % 10}"
        return {"size": str(n), "day": day, "tags": ["a", "b"][: n % 3], "items": items}

    schema = {"size": Decimal, "day": dt.date, "tags": list[Literal["a", "b"]]}
    schema["items"] = [{"what": str, "price": float}]
    out = tickets(20).agents.map("{body}", output_schema=schema, model=ScriptedModel(script))
    text = read(out)
    assert "size 0 to under 5 5 25% 5 to under 10 5 25%" in text
    assert "day 2026-01 10 50% 2026-02 10 50%" in text
    assert "tags a 13 65% none 7 35% b 6 30%" in text
    assert "day 2026-01-11 tags a items what lamp price 5 what rug price 7.5" in text
    lines = out.agents.explode("items")
    for frame in lines, lines.merge(tickets(20)[["email"]]):
        assert "what lamp 20 67% rug 10 33% price 5 20 67% 7.5 10 33%" in read(frame)


def test_a_ranking_is_listed_by_rank_and_costs_all_its_rounds(priced):
    for _ in range(2):
        ranked = tickets().agents.rank("Which is worst? {body}")
        for frame in ranked, ranked.merge(tickets()[["email"]]):
            text = read(frame)
            assert cost_of(priced) in text
            assert "Ranking Which is worst? {body}" in text
            assert re.search(
                r"by rank. row-1 Charged twice, order 0. rank 1 \(1 to \d\) row-6", text
            )
    assert "row-1 Parcel late, order 9." in read(ranked[::-1])


def test_a_match_counts_matched_rows_and_a_dedupe_groups(priced):
    orders = pd.DataFrame({"name": ["Acme Inc", "Crux Ltd", "Bolt Ltd", "Acme Ltd"]})
    firms = pd.DataFrame({"name": ["Acme Ltd.", "Bolt Ltd."], "margin": [98765, 98765]})
    linked = orders.agents.match(firms, "The same firm?", on="name")
    for frame in linked, pd.concat([linked, orders[:0]]):
        text = read(frame)
        assert cost_of(priced) in text
        assert "The same firm? Matched 3 Unmatched 1" in text
        assert "Crux Ltd match none found" in text
        assert "Bolt Ltd name_match Bolt Ltd. match_index 1" in text
        assert "98765" not in text

    text = read(orders.agents.dedupe("The same firm?", on="name"))
    assert "Different things 3 Groups of duplicates 1 Rows in those 2" in text
    assert re.findall("Acme|Bolt|Crux", text) == ["Acme", "Acme", "Crux", "Bolt"]


def test_a_cascade_costs_all_its_rounds_on_a_rerun_too(priced):
    frame = tickets(500).assign(vector=[[n % 5 == 0, n % 5 > 0] for n in range(500)])
    cascade = nbagents.Cascade(priced.model, embedder="vector", agreement=0.8)
    for _ in range(2):
        text = read(frame.agents.map(TASK, output_schema=TEAMS, model=cascade))
        assert cost_of(priced) in text
        assert "With 95% confidence" in text


def test_summaries_cite_their_rows_and_cost_what_was_paid(priced):
    out = tickets().agents.map(TASK, output_schema=TEAMS)
    for _ in range(2):
        both = [out.agents.reduce("Sum up {body}", by=by) for by in (None, "team")]
    page = out.agents.report("report.html", summaries=both).read_text("utf-8")
    assert cost_of(priced) in words(page)
    cited = re.findall(r'It is bad \[<a href="#(.*?)">(row-\d)</a>', page)
    assert [name for _, name in cited] == ["row-1", "row-1", "row-2"]
    for anchor, name in cited:
        [row] = re.findall(f'id="{anchor}">(.*?)</div>', page)
        assert words(row) == f"{name} {tickets().body[int(name[4:]) - 1]}"
    assert "Cost $0.01 " in read(tickets(), summaries=both[0])


def test_a_summary_or_an_error_brings_back_nothing_that_the_frame_has_dropped(priced):
    out = tickets().agents.map(TASK, output_schema=TEAMS, id_column="email")
    summary = out.agents.reduce("What goes wrong? {body}")
    for less, hidden in (
        (out.drop(columns="body"), "order 0"),
        (out.assign(body="[redacted]"), "order 0"),
        (out[1:], "order 0"),
        (out.drop(columns="email"), "example.org"),
    ):
        assert hidden in out.agents.report("all.html", summaries=summary).read_text()
        assert hidden not in less.agents.report("less.html", summaries=summary).read_text()
    priced.script = lambda seen: {"why": "Charged thrice, order 0"}
    failed = tickets(1).agents.map(TASK, output_schema={"why": Quote})
    assert "thrice" in failed.agents.report("all.html").read_text()
    assert "thrice" not in failed.drop(columns="body").agents.report("less.html").read_text()


def test_after_a_restart_a_prune_and_a_delete(priced):
    out = tickets().agents.map(TASK, output_schema=TEAMS)
    out.to_pickle("out.pickle")
    code = "import nbagents, pandas; pandas.read_pickle('out.pickle').agents.report('report.html')"
    subprocess.run([sys.executable, "-c", code], check=True)
    restarted = words(Path("report.html").read_text("utf-8"))
    assert restarted == read(out)
    ranked = out.agents.rank("Which is worst? {body}")
    before = read(ranked)
    nbagents.prune(older_than="0 days")
    assert not len(nbagents.jobs())
    assert read(out) == restarted
    assert read(ranked) == before
    nbagents.prune(older_than="0 days", keep_answers=False)
    text = read(out)
    assert "The question is no longer stored. Answered 10 team shipping 8 80%" in text
    assert "A run on 10 rows $0.10" in text


def test_any_table_has_it(priced):
    out = nbagents.table(pl.from_pandas(tickets())).map(TASK, output_schema=TEAMS)
    nbagents.table(tickets()).map(TASK, output_schema=TEAMS, into="out.parquet")
    for source in out, "out.parquet":
        text = words(nbagents.table(source).report("report.html").read_text("utf-8"))
        assert "Cost $0.10 " in text
        assert f"{TASK} Answered 10 team shipping 8 80%" in text


def test_text_stays_text_and_names_no_key_or_folder(folder, monkeypatch):
    tag, key = "<script>alert(1)</script>", "sk-made-up-0123456789"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    frame = pd.DataFrame({tag: [f"{tag} {key} {folder}/in/a.txt", "fails"]}, [tag, "b"])

    def script(turn):
        if '"citations"' in turn.prompt:
            return {"summary": f"{tag} [row-1]", "citations": ["row-1"]}
        return ValueError(tag) if "fails" in turn.prompt else {"<i>": tag, "<u>": [{"<s>": tag}]}

    model, schema = ScriptedModel(script, name=tag), {"<i>": [tag, "b"], "<u>": [{"<s>": str}]}
    out = frame.agents.map(tag, output_schema=schema, model=model)
    summaries = out[:1].agents.reduce(tag, by="<i>", columns=[tag], model=model)
    page = out.agents.report("report.html", summaries=summaries).read_text("utf-8")
    assert not re.search(r"<(script|img|link|i>|u>|s>)|https?:|url\(", page)
    assert key not in page
    assert str(folder) not in page
    assert f"{tag} [redacted] …/in/a.txt" in words(page)


def test_a_large_frame_gives_a_small_page_that_says_what_it_leaves_out():
    model = ScriptedModel({"team": "other", "why": "long " * 1000})
    out = tickets(1).agents.map(TASK, output_schema=TEAMS | {"why": str}, model=model)
    large = out.iloc[[0] * 5000]
    assert large.agents.report("report.html").stat().st_size < 1_000_000
    text = words(Path("report.html").read_text("utf-8"))
    assert "other 5,000 100%" in text
    shown, rest = re.search(r"first (\d+) of 5,000 rows .*? other ([\d,]+) are left", text).groups()
    assert int(shown) == text.count("more characters") == 5000 - int(rest.replace(",", ""))


@pytest.mark.parametrize(
    ("path", "summaries", "message"),
    [
        ("report.pdf", None, "Name it report.html"),
        ("nowhere/report.html", None, "there is no folder"),
        ("folder.html", None, "Cannot write"),
        (None, None, "takes a path"),
        ("report.html", "It is bad.", "takes what reduce returned"),
        ("report.html", [{"a": 1}], "takes what reduce returned"),
    ],
)
def test_a_bad_argument_says_what_to_give(path, summaries, message):
    Path("folder.html").mkdir()
    out = tickets(1).agents.map(TASK, model=ScriptedModel("billing"))
    with pytest.raises(AgentsError, match=message):
        out.agents.report(path, summaries=summaries)
    with pytest.raises(AgentsError, match="no results to report"):
        tickets().agents.report("report.html")
    assert not Path("report.html").exists()
