"""The jobs in ``tests/stores/format-2-features.zip``: all that format 2 can store, and answers that
its faults produced. The calls, tools and validators must stay as they are, to the letter.

It was written by 5d9628e: python -m support.released_features tests/stores/format-2-features.zip
"""

import json
import multiprocessing
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2
import openai
import pandas as pd
import pydantic

import nbagents
from support import released_jobs, until
from support.server import Say, calls, error, refuses_pdfs, reports

TEAM = {"team": ["billing", "shipping"]}
TICKETS = pd.DataFrame({"id": list("abcdef"), "text": [f"parcel {n}" for n in range(5)] + [None]})
LONG = "".join(f"item n{n} costs {n}\n" for n in range(300))
NAMES = [f"{word} lamp {100 + n}" for n, word in enumerate(["oak", "tin", "silk", "glass"])]
DOCUMENTS = ["note.txt", "photo.png", "plain.pdf", "fax.tif", "stamped.pdf"]
SETTINGS = ["read.ini", "unopened.ini", "missing.ini"]


def model(url, name="standin", **options):
    """A server's address is part of a task's identity, so it is reached as a proxy for a name."""
    through = httpx2.Client(proxy=url.removesuffix("/v1"), trust_env=False)
    client = openai.OpenAI(base_url="http://models.test/v1", api_key="none", http_client=through)
    return nbagents.OpenAIModel(name, client=client, price=(1, 2), **options)


def headcount(firm: str) -> int:
    """Return how many people a firm employs."""
    if firm == "Down" and os.path.exists("outage"):
        raise ConnectionError("503")
    return {"Acme": 17, "Down": 42}[firm]


class Ticket(pydantic.BaseModel):
    team: str

    @pydantic.field_validator("team")
    @classmethod
    def shouted(cls, team):
        return team.upper()

    @pydantic.model_validator(mode="after")
    def named(self):
        assert self.team
        return self


def ask(url, instruction, **options):
    options = {"output_schema": TEAM, "model": model(url)} | options
    return TICKETS.agents.map(instruction, id_column="id", on_missing="skip", **options)


def labelled(url):
    return ask(url, "Label {text}")


def pruned(url):
    return ask(url, "Pruned {text}")


def validated(url):
    return ask(url, "Validate {text}", output_schema=Ticket)


def rated(url):
    return ask(url, "Rate {text}", confidence=True)


def voted(url):
    return ask(url, "Vote {text}", samples=3)


def batched(url):
    return ask(url, "Batch {text}", model=model(url, batch=True))


def in_parts(url, verb="List", **options):
    schema = {"lines": [{"what": nbagents.Quote, "amount": float}]}
    return pd.DataFrame({"text": [LONG]}).agents.map(
        verb + " {text}", output_schema=schema, split="text", model=model(url), **options
    )


def half_read(url):
    return in_parts(url, "Half")


def cascaded(url):
    frame = pd.DataFrame({"text": [f"{('even', 'odd')[n % 2]} row {n}" for n in range(400)]})
    cascade = nbagents.Cascade(model(url), embedder=model(url, "vectors"), agreement=0.9)
    return frame.agents.map("Even? {text}", output_schema={"even": bool}, model=cascade)


def matched(url):
    left, right = pd.DataFrame({"name": NAMES}), pd.DataFrame({"name": NAMES[::-1]})
    return left.agents.match(right, "Is it the same?", on="name", model=model(url))


def attached(url):
    return pd.DataFrame({"file": DOCUMENTS}).agents.map(
        "Read it.", attachments="file", output_schema=TEAM, model=model(url, "no-pdfs")
    )


def audited(url):
    return pd.DataFrame({"path": SETTINGS}).agents.map(
        "Check {path}", output_schema={"ok": bool}, role="explorer", model=model(url)
    )


def enriched(url, verb="Size"):
    return pd.DataFrame({"firm": ["Acme", "Unknown", "Down"]}).agents.map(
        verb + " {firm}", output_schema={"staff": int | None}, tools=[headcount], model=model(url)
    )


def enriched_and_pruned(url):
    return enriched(url, "Staff")


def long_rows(url):
    frame = pd.DataFrame({"text": ["word " * 2000, "word " * 3800]})
    return frame.agents.map("Cut {text}", output_schema=TEAM, model=model(url))


def script(seen):
    verb, _, rest = seen.prompt.partition(" ")
    if verb in ("List", "Half"):
        if len(seen.prompt) > 2000:
            return error(400, "This model's maximum context length is 1000 tokens.")
        found = re.findall(r"(item \w+) costs (\d+)", seen.prompt)
        return {"lines": [{"what": what, "amount": float(n)} for what, n in found]}
    if verb == "Even?":
        return {"even": rest.startswith("even")}
    if "Record:" in seen.prompt:
        code = re.search(r"Record:\n.*?(\d{3})", seen.prompt)[1]
        return {"pick": [*re.findall(rf"^(\d+)\. .*{code}", seen.prompt, re.M), "none"][0]}
    if verb == "Check":
        return reports({"ok": True}) if seen.tool_results else calls("read_file", path=rest)
    if verb in ("Size", "Staff"):
        if not seen.tool_results:
            return calls("headcount", firm=rest)
        return reports({"staff": int(said) if (said := seen.tool_results[-1]).isdigit() else None})
    if verb == "Cut":
        count = len(seen.prompt) // 4
        return Say({"team": "billing"}, tokens=(count if count < 4096 else 2051, 5))
    return refuses_pdfs(seen)


def restore_batches(server):
    """Give a new server the batch that is still out."""
    kept, batches = json.loads(Path("batches.json").read_text()), server.batches
    batches.batches, batches._lines = kept["batches"], kept["lines"]
    batches.files = {
        about["id"]: SimpleNamespace(about=about, content=b"") for about in kept["files"]
    }
    batches._numbers = iter(range(1000, 2000))


def write_files():
    from PIL import Image

    from support.documents import picture, saved, text_pdf, write

    write("note.txt", b"Paid twice.")
    write("photo.png", saved(picture("Total 41")))
    write("plain.pdf", text_pdf("Total 42"))
    write(
        "fax.tif",
        saved(Image.new("1", (1728, 1146), 1), "TIFF", dpi=(204, 98), compression="group3"),
    )
    write("stamped.pdf", with_picture(text_pdf("Pay to the account below, by Friday at noon.")))
    write("read.ini", b"level = info")
    write("unopened.ini", b"level = debug")


def with_picture(data):
    import io

    import pypdfium2

    from support.documents import picture

    document = pypdfium2.PdfDocument(data)
    image, page = pypdfium2.PdfImage.new(document), document[0]
    image.set_bitmap(pypdfium2.PdfBitmap.from_pil(picture("Account 00 1234", (400, 80))))
    image.set_matrix(pypdfium2.PdfMatrix().scale(400, 80).translate(40, 600))
    page.insert_obj(image)
    page.gen_content()
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def write_store(server):
    def first_script(seen):
        if seen.prompt == "Check unopened.ini":
            return reports({"ok": True})
        if seen.prompt.startswith("Half") and "n299" in seen.prompt and len(seen.prompt) <= 2000:
            return error(429, "You exceeded your quota.", code="insufficient_quota")
        return script(seen)

    url, server.script = server.url, first_script
    nbagents.configure(progress=False)
    write_files()
    Path("outage").touch()
    pruned(url).agents.job.correct("b", team="shipping")
    enriched_and_pruned(url)
    nbagents.prune()
    ask(url, "Deleted {text}").agents.job.delete()
    out = labelled(url)
    out.agents.job.correct("c", team="shipping")
    for coder, team in ("ann", "billing"), ("bo", "shipping"):
        audit = out.agents.audit("team", n=5, coder=coder)
        audit.record(pd.Series(team, index=audit.sample.index))
    for call in (validated, rated, voted, in_parts, half_read, cascaded, matched):
        call(url)
    for call in (attached, audited, enriched, long_rows):
        call(url)
    Path("outage").unlink()
    batches = server.batches
    batches.hold = True
    victim = multiprocessing.get_context("spawn").Process(target=batched, args=[url])
    victim.start()
    until(lambda: any(one["status"] == "in_progress" for one in batches.batches.values()))
    victim.kill()
    victim.join()
    files = [file.about for file in batches.files.values()]
    kept = {"batches": batches.batches, "lines": batches._lines, "files": files}
    Path("batches.json").write_text(json.dumps(kept))


def contents():
    """Return what a user can read of each job."""
    found = {}
    for job in map(nbagents.job, nbagents.sql("SELECT id FROM agent_jobs").id):
        items = nbagents.sql("FROM agent_job_items WHERE job_id = ?", [job.id])
        agents = job.agents().nickname[:3]
        found[job.id] = {
            "summary": job.summary(),
            "frame": released_jobs.plain(job.to_frame()),
            "items": released_jobs.plain(job.items()),
            "agent_job_items": released_jobs.plain(items),
            "transcripts": {name: job.transcript(name) for name in agents},
        }
    return json.loads(json.dumps(found, default=str))


if __name__ == "__main__":
    from support import released_features  # A tool's module is part of its identity.

    archive = Path(sys.argv[1]).resolve()
    released_jobs.main(archive, released_features.write_store, released_features.contents)
