"""1,000 rows over 50 hosts: fetches for each page, the least gap at a host, and peak memory.

    python tests/benchmarks/web.py [ROWS] [HOSTS]

The hosts are servers on 127.0.0.2 and up, in this process, and state no Crawl-delay. The job runs
in another. Each row reads its firm's page of 100 kB, and follows a link to a page that all firms of
its host share. One firm in a hundred has an endless page. Linux only.
"""

import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.site import Reply, Site, endless, page, researcher


def firm(number):
    draw = random.Random(number)
    words = ["tools", "freight", "quality", "since", "customers", "north", "we", "make", "and"]
    story = "".join(f"<p>{' '.join(draw.choices(words, k=50))}.</p>" for _ in range(300))
    menu = [("About us", "/about"), *((f"Product {n}", f"/{number}/{n}") for n in range(100))]
    html = page(f"Firm {number}", f"<p>It employs {number + 1:,} people.</p>{story}", menu)
    return Reply(endless(html)) if number % 100 == 99 else html


def job(urls):
    import pandas as pd

    import nbagents
    from nbagents.testing import ScriptedModel

    class Forgetful(ScriptedModel):
        async def reply(self, request):
            self.turns.clear()  # They would hold every page.
            return await super().reply(request)

    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        out = pd.DataFrame({"website": urls}).agents.map(
            "Find the head office and headcount of {website}",
            tools=[nbagents.Web(allow=sorted({url.split("/")[2] for url in urls}))],
            output_schema={"city": nbagents.Sourced[str], "employees": nbagents.Sourced[int]},
            model=Forgetful(researcher),
            workspace=nbagents.Workspace(folder, progress=False),
        )
    right = (out.employees == out.index + 1) & (out.city == "Leeds")
    used = resource.getrusage(resource.RUSAGE_SELF)
    print(f"{right.sum():,} of {len(out):,} rows right in {time.monotonic() - began:.0f} s")
    print(f"CPU {used.ru_utime + used.ru_stime:.0f} s, peak memory {used.ru_maxrss // 1024} MB")


def main(rows=1_000, hosts=50):
    about = page("About", "<p>Our head office is in Leeds.</p>")
    sites = [Site({"/about": about}, None, f"127.0.0.{n + 2}") for n in range(hosts)]
    urls = []
    for number, site in zip(range(rows), itertools.cycle(sites)):
        site.pages[f"/{number}"] = lambda _, number=number: firm(number)
        urls.append(f"{site.url}/{number}")
    subprocess.run([sys.executable, __file__, "job"], input=json.dumps(urls), text=True, check=True)
    fetches = Counter((site.host, seen.path) for site in sites for seen in site.requests)
    gaps = sorted(b.at - a.at for site in sites for a, b in itertools.pairwise(site.requests))
    print(f"{len(fetches):,} addresses, the most fetches of one: {max(fetches.values())}")
    print(f"gaps as the hosts saw them: least {gaps[0]:.2f} s, 1% {gaps[len(gaps) // 100]:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["job"]:
        job(json.load(sys.stdin))
    else:
        main(*map(int, sys.argv[1:]))
