"""``split=``: long cells and attachments are read in parts, and no part is paid for twice."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pydantic
import pytest
from support import run_python
from support.documents import text_pdf, write
from support.server import Say, calls, error, reports

import nbagents
from nbagents import AgentsError, Quote
from nbagents._core.faults import Overflow
from nbagents.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
TOO_LONG = "This model's maximum context length is 1000 tokens."


class Line(pydantic.BaseModel):
    what: Quote
    amount: float


class Invoice(pydantic.BaseModel):
    vendor: str
    lines: list[Line] = pydantic.Field(min_length=1)


def lines_in(text):
    return [{"what": w, "amount": float(n)} for w, n in re.findall(r"(item \w+) costs (\d+)", text)]


def invoice(count):
    return "Vendor: Acme\n" + "".join(f"item n{n // 2} costs {n // 2}\n" for n in range(count))


def extracted(text):
    return {"vendor": "Acme" if "Vendor: Acme" in text else None, "lines": lines_in(text)}


def reader(answered, fails=lambda prompt: False):
    def script(seen):
        if len(seen.prompt) > 2000:
            return error(400, TOO_LONG)
        if fails(seen.prompt):
            return Say(refusal="no")
        answered.append(seen.prompt)
        return Say(extracted(seen.prompt), tokens=(1500, 500))

    return script


class Small(ScriptedModel):
    """A model that takes prompts of as many characters as each one states."""

    async def reply(self, request):
        prompt = request.messages[0].text
        if len(prompt) > int(re.search(r"limit (\d+)", prompt)[1]):
            raise Overflow("The prompt is too long.")
        return await super().reply(request)


def submit(*texts, **options):
    options = {"output_schema": Invoice, "split": "text"} | options
    return pd.DataFrame({"text": texts}).agents.submit("Read:\n{text}", **options)


def results(job):
    out = job.result()
    assert set(out.result_status) == {"completed"}, out.result_error.tolist()
    return [json.loads(text) for text in out.result_json]


def test_a_short_row_is_one_request_and_a_long_one_is_joined(server):
    server.script = reader(answered := [])
    job = submit(invoice(3), invoice(300))
    assert results(job) == [extracted(invoice(3)), extracted(invoice(300))]
    assert f"Read:\n{invoice(3)}" in answered
    steps = [e["text"] for e in job.transcript("row-2") if e["kind"] == "part"]
    assert "too long" in steps[0]
    assert steps[-1].startswith(f"read part {len(answered) - 1}, char")
    server.script = lambda seen: str("Acme" in seen.prompt and "item n0 costs" not in seen.prompt)
    assert job.send("row-2", "Sure?") == "True"


def test_equal_entries_from_different_places_all_stay():
    rng, texts = random.Random(17), []
    for _ in range(40):
        kinds, gap = rng.choice([1, 2, 5, 500]), rng.choice(["\n", "\n\n", ". ", "\r\n"])
        line = lambda: f"item k{rng.randrange(kinds)} costs {rng.randrange(2)}"  # noqa: B023, E731
        body = [line() if rng.random() < 0.6 else "so it goes" for _ in range(rng.randint(50, 400))]
        texts.append(gap.join(["Vendor: Acme", line(), *body]))
    frame = pd.DataFrame({"text": texts, "most": [rng.randint(1000, 3000) for _ in texts]})
    model = Small(lambda turn: extracted(turn.prompt))
    job = frame.agents.submit(
        "limit {most} {text}", output_schema=Invoice, split="text", model=model
    )
    assert results(job) == list(map(extracted, texts))
    assert len(model.turns) > 3 * len(texts)


@pytest.mark.parametrize(
    "entry",
    [
        "Due {n} March, pay {n}.\n",
        "Due {n} March. {words}. Then pay {n}. ",
        "Due {n} March.\n{lines}Then pay {n}\n\n",
        "Due {n} March,\n{wrapped}and pay {n}.\n",
        "- Due {n}\n  Note: {words}.\n  Then: pay {n}\n",
        ' {{\n  "a": "Due {n}",\n  "b": [\n   "{words}"\n  ],\n  "c": "pay {n}"\n }},\n',
        "Date: Due {n}.\nNote: {words}.\nThen: pay {n}\n",
    ],
    ids=["lines", "long lines", "paragraphs", "wrapped", "outline", "json", "records"],
)
def test_each_entry_comes_once_and_whole_however_it_is_worded_or_sorted(entry):
    def reworded(turn):
        found = re.findall(r"Due (\d+)\D+pay \1\b", turn.prompt)
        return {"days": sorted((f"day{int(n):03}" for n in found), reverse=True)}

    rng = random.Random(23)

    def written(n):
        size = rng.randrange(30)
        fill = {"words": "So it goes" * size, "lines": "So it goes.\n" * size}
        return entry.format(n=n, wrapped="so it goes\n" * size, **fill)

    end = "\n" if entry.endswith(" ") else ""
    text = "".join(written(n) + end for n in range(150))
    frame = pd.DataFrame({"text": text, "most": range(1200, 3000, 300)})
    out = frame.agents.map(
        "limit {most} {text}",
        output_schema={"days": list[str]},
        split="text",
        model=(model := Small(reworded)),
    )
    assert [*map(sorted, out.days)] == [[f"day{n:03}" for n in range(150)]] * len(frame)
    assert len(model.turns) >= 2 * len(frame)


def test_a_pdf_is_not_cut_where_a_sentence_runs_over_the_page():
    class Reads(ScriptedModel):
        async def reply(self, request):
            (part,) = request.messages[0].parts
            self._script = {"days": re.findall(r"Due (\w+) and.*?pay \1\.", part.text, re.S)}
            return await super().reply(request)

        def tokens_of(self, part):
            return 15_000 * part.pages

    days = ["Monday", "Tuesday", "Friday", "Sunday"]
    bodies = [body for day in days for body in (f"Due {day} and", f"pay {day}.")]
    pages = [f"Acme Ltd.\n{body}\nPage {n} of 8." for n, body in enumerate(bodies, 1)]
    out = pd.DataFrame({"file": [text_pdf(*pages)]}).agents.map(
        "Read.",
        attachments="file",
        split="file",
        output_schema={"days": list[str]},
        model=Reads("-"),
    )
    assert out.days[0] == days


def test_a_sentence_that_runs_over_a_cut_between_pages_goes_with_its_beginning():
    class Reads(ScriptedModel):
        async def reply(self, request):
            (part,), prompt = request.messages[0].parts, request.messages[0].text
            text = part.text + prompt.partition("next page with:")[2]
            self._script = {"dues": re.findall(r"(\w+ is\s[^.]*due on \w+)\.", text)}
            return await super().reply(request)

        def tokens_of(self, part):
            return 40_000 * part.pages

    pages = ["Rent is", "due on Monday. Tax is", "due on Friday. Gas is due on Sunday."]
    file = text_pdf(*(f"Acme, page {n}\n{page}" for n, page in enumerate(pages, 1)))
    out = pd.DataFrame({"file": [file]}).agents.map(
        "Read.",
        attachments="file",
        split="file",
        output_schema={"dues": list[Quote]},
        model=(model := Reads("-")),
    )
    dues = [(words[0], words[-1]) for words in map(str.split, out.dues[0])]
    assert dues == [("Rent", "Monday"), ("Tax", "Friday"), ("Gas", "Sunday")]
    assert ["leave them out" in turn.prompt for turn in model.turns] == [False, True, True]


@pytest.mark.parametrize("how", ["retry", "again", "appended"])
def test_a_failed_part_is_named_and_the_others_are_not_paid_for_again(server, how):
    server.script = reader(answered := [], lambda prompt: "n120 " in prompt)
    job = submit(text := invoice(300))
    cause = job.result().result_error[0]
    assert re.search(rf"in part {len(answered) + 1}, characters [\d,]+ to", cause)
    assert answered
    server.script = reader(answered)
    job = job.retry() if how == "retry" else submit(text, *[invoice(2)] * (how == "appended"))
    assert results(job)[0] == extracted(text)
    assert len(answered) == len(set(answered))


def test_a_capped_job_goes_on_in_another_process(server):
    server.script = reader(answered := [])
    model = nbagents.OpenAIModel("standin", price=(1000, 1000), max_tokens=500)
    schema = Invoice.model_json_schema()
    job = submit(invoice(300), model=model, max_cost=10, output_schema=schema)
    assert job.result().result_status[0] == "pending"
    assert answered
    run_python(f"import nbagents; nbagents.job({job.id!r}).resume(max_cost=100).result()")
    assert len(answered) == len(set(answered))
    server.script = lambda seen: error(401)
    assert results(submit(invoice(300), model=model, output_schema=schema)) == [
        extracted(invoice(300))
    ]


def test_other_fields_are_settled_under_the_validators_and_so_is_plain_text(server):
    class Count(pydantic.BaseModel):
        n: int

        @pydantic.field_validator("n")
        @classmethod
        def enough(cls, n):
            assert n >= 900, "too few"
            return n

    def script(seen):
        if len(seen.prompt) > 2000:
            return Say("cut", finish="length")
        if "Combine them" not in seen.prompt:
            return {"n": seen.prompt.count("costs")}
        total = sum(map(int, re.findall(r"n\W+(\d+)\}", seen.prompt)))
        return {"n": total * (3 if "too few" in str(seen.messages) else 1)}

    server.script = script
    assert results(submit(invoice(300), output_schema=Count))[0]["n"] >= 900
    assert "too few" in str(server.requests[-1].messages)

    def summary(seen):
        if len(seen.prompt) > 1200:
            return error(400, TOO_LONG)
        return " ".join(dict.fromkeys(re.findall(r"Acme|n149\b", seen.prompt))).ljust(150, ".")

    server.script = summary
    assert results(submit(invoice(300), output_schema=None))[0]["result"].startswith("Acme n149.")


def test_an_invented_quotation_fails_its_part(server):
    invented = {"vendor": None, "lines": [{"what": "item gold", "amount": 1}]}
    server.script = lambda seen: error(400, TOO_LONG) if len(seen.prompt) > 2000 else invented
    assert re.search("item gold.*in part 1,", submit(invoice(300)).result().result_error[0])


def test_pdfs_and_text_files_are_cut_within_the_limits():
    sent = []

    class Reads(ScriptedModel):
        async def reply(self, request):
            sent.append(parts := request.messages[0].parts)
            self._script = extracted("\n".join(part.text for part in parts))
            return await super().reply(request)

        def tokens_of(self, part):
            return 1

    pages = ["Vendor: Acme", *["item a costs 1\nitem a costs 1"] * 120]
    long = invoice(10) + "Nothing to see.\n" * 20_000 + invoice(4)
    paths = [write("a.pdf", text_pdf(*pages)), write("b.txt", long.encode())]
    job = pd.DataFrame({"path": paths}).agents.submit(
        "Read.", attachments="path", split="path", output_schema=Invoice, model=Reads("-")
    )
    assert results(job) == [extracted("\n".join(pages)), extracted(long)]
    assert sorted(part.pages for (part,) in sent) == [1, 1, 21, 100]


def test_a_worker_with_tools_reads_parts_again_only_if_a_file_has_changed(server):
    answered, broken = [], True

    def script(seen):
        if len(seen.prompt) > 2000:
            return error(400, TOO_LONG)
        if broken and "n120 " in seen.prompt:
            return Say(refusal="no")
        if not seen.tool_results:
            return calls("read_file", path="rates.txt")
        answered.append(seen.prompt)
        return reports(extracted(seen.prompt))

    server.script = script
    Path("rates.txt").write_text("1")
    job = submit(invoice(300), role="explorer")
    job.result()
    done = len(answered)
    Path("rates.txt").write_text("22")
    job.retry().result()
    assert len(answered) == 2 * done > 0
    broken = False
    assert results(job.retry()) == [extracted(invoice(300))]
    assert len(set(answered[done:])) == len(answered[done:])


def test_a_column_that_is_not_read_is_refused_and_an_overflow_points_to_split(server):
    frame = pd.DataFrame({"a": ["x"], "b": ["y"]})
    for split, cause in (("b", "does not read"), ("c", "names no column"), (["a"], "one column")):
        with pytest.raises(AgentsError, match=cause):
            frame.agents.map("{a}", split=split)
    server.script = reader([])
    assert "split=" in submit(invoice(300), invoice(2), split=None).result().result_error[0]
