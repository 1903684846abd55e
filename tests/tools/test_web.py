"""Workers that read and search sites on loopback. No name is ever looked up for real."""

import contextlib
import gzip
import importlib.util
import itertools
import json
import socket
import threading
import time
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from support import run_python, until
from support.acting import DONE, first_turn
from support.documents import scanned_pdf, text_pdf
from support.server import calls, error, reports
from support.site import FIRMS, Firms, Reply, Site, endless, page, redirect, researcher

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError, Sourced, Web
from nbagents._core import faults, model
from nbagents._core.pages import Link, Shown
from nbagents._engine.batches import sending
from nbagents._tools.web import downloads, fetching, hosts, network
from nbagents.testing import ScriptedModel, call

LOCAL = "127.0.0.1"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The names that exist, all on loopback. Waits that no test is about are short."""
    known, real = {LOCAL}, socket.getaddrinfo

    def look_up(host, *rest, **options):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(LOCAL, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(downloads, "_BACKOFF", 0.01)
    monkeypatch.setattr(downloads, "_WITNESS_SECONDS", 0.05)
    for module in downloads, fetching:
        monkeypatch.setattr(module, "GAP", 0.01)
    return known


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Site(*arguments, **options))


def fetch(url, **arguments):
    return call("fetch_page", url=url, **arguments)


def search(query):
    return call("search_web", query=query)


def outputs(web, *steps, given="x", kind=ScriptedModel, **options):
    """Have one row's worker make these calls, and return what each gave."""
    scripted = kind([list(steps), DONE])
    row = pd.DataFrame({"given": [given]})
    row.agents.map("{given}", tools=[web], model=scripted, reuse=False, **options)
    return scripted.turns[-1].tool_results


def read(site, *paths, **options):
    web = Web(allow=LOCAL, max_pages=50)
    found = outputs(web, *(fetch(site.url + path) for path in paths), **options)
    return dict(zip(paths, found, strict=True))


def visit(urls, web=None, tool=fetch, kind=ScriptedModel, **options):
    """Start a job in which each row makes one call, and reports its output."""

    async def script(turn):
        return {"got": turn.tool_results[0]} if turn.number else tool(turn.prompt.split(" ", 1)[1])

    table = pd.DataFrame({"url": urls, "n": range(len(urls))})
    web = web or Web(allow=LOCAL)
    return table.agents.submit("{n} {url}", tools=[web], model=kind(script), **options)


def got(job):
    return job.result().got.tolist()


# Reading


def test_firms_are_enriched_with_a_source_for_each_value_and_nothing_on_disk(folder):
    schema = {"city": Sourced[str], "employees": Sourced[int] | None}
    with Firms(slow=0.05) as firms:
        out = pd.DataFrame(firms.rows).agents.map(
            "Find the head office and headcount of {name} ({website}).",
            tools=[Web(allow=firms.allow)],
            output_schema=schema,
            model=ScriptedModel(researcher),
            workspace=nbagents.Workspace(store=None, progress=False),
        )
    assert out.city.tolist() == [firm.city for firm in FIRMS]
    assert out.employees.fillna(0).tolist() == [firm.employees or 0 for firm in FIRMS]
    sources = [urlsplit(url).path for url in out.employees_source[:3]]
    assert sources == ["/about", "/company/", "/report.pdf"]
    assert firms.thief.requests == []
    assert [*folder.iterdir()] == []


def test_no_words_of_a_page_vanish_and_its_links_are_absolute(serve):
    main = (
        "<p>We employ <b>1,200</b> people, <a href='team?a=1&amp;b=2#top'>see here</a>.</p>"
        "<table><tr><th>City<th>Staff<tr><td><p>Oslo<td>12<tr><td><td colspan=99999>3</table>"
        "<ul><li>One<li>Two</ul><pre>a\nb</pre>"
        "<div><span>45</span><span>67</span> shops, 89<sup>1</sup> vans</div><script>no()</script>"
        "<a href='mailto:a@b.example'>Mail</a><a href='javascript:no()'>Go</a>"
    )
    rest = [("Jobs", "../jobs")], "<address>1 Main St<br>Leeds</address>"
    story = "<p>" + "We make many things, and have done so for years. " * 30 + "</p>"
    banner = "<header>Call us</header><main>"
    site = serve(
        {
            "/deep": "<p>Top</p>" + "<div>" * 3_000 + "Lost",
            "/a/short": page("Acme", main, *rest),
            "/a/long": page("Acme", story + main, *rest).replace("<main>", banner) + "Since 1999",
            "/a/huge": page("Acme", main + "<br>" * 16_000, *rest),
            "/tiny": "17",
            "/app": "<html><body><div id=app></div></body></html>",
            "/empty": "",
            "/moved": "<head><base href='/b/'><meta http-equiv=refresh content='0; URL=new'>",
        }
    )
    found = read(site, *[path for path in site.pages if path != "/robots.txt"])
    for path in "/a/short", "/a/long", "/a/huge":
        shown = Shown.read(found[path])
        words = " ".join(shown.text.replace("|", " ").split())
        for part in "We employ 1,200 people, see here.", "Oslo 12", "Two", "45 67 shops, 89 1 vans":
            assert words.count(part) == 1, (path, part)
        assert "1 Main St Leeds" in words
        assert not any(part in words for part in ("no()", "Jobs", "http"))
        assert shown.links == [
            (f"{site.url}/jobs", "Jobs"),
            (f"{site.url}/a/team?a=1&b=2", "see here"),
        ]
        assert "City | Staff\nOslo | 12\n| 3\nOne\nTwo\na\nb\n" in shown.text
    assert Shown.read(found["/a/long"]).text.endswith("Since 1999\n\nCall us")
    assert "Lost" in found["/deep"] or "was cut off" in found["/deep"]
    assert Shown.read(found["/tiny"]).text == "17"
    assert "no text" in found["/app"]
    assert "no text" in found["/empty"]
    assert Shown.read(found["/moved"]).links == [(f"{site.url}/b/new", "")]


def test_each_type_and_charset_is_read_or_named(serve):
    texts = {
        "/header": Reply("<p>Köln €5</p>".encode("cp1252"), type="text/html; charset=latin1"),
        "/meta": Reply("<meta charset=koi8-r><p>Омск</p>".encode("koi8-r"), type="text/html"),
        "/xhtml": Reply(
            '<?xml version="1.0" encoding="x"?><p>Łódź</p>', type="text/html; charset=x"
        ),
        "/csv": Reply("a,b\n<i>,2\n", type="text/csv"),
        "/json": Reply('{"next": "http://a.example/2"}', type="application/json"),
        "/untyped": Reply("<html><p>Plain</p>", type=None),
        "/pdf": Reply(text_pdf("One", "Two"), type="application/octet-stream"),
    }
    refused = {
        "/png": (Reply(b"\x89PNG", type="image/png"), "of the type image/png"),
        "/zip": (Reply(b"PK\0\0\0\0", type="application/octet-stream"), "neither text nor a PDF"),
        "/scan": (Reply(scanned_pdf("One"), type="application/pdf"), "is a scan"),
        "/damaged": (Reply(b"%PDF-1.7 oops", type="application/pdf"), "cannot be read as a PDF"),
        "/locked": (Reply("No", 401), "status 401"),
        "/gone": (Reply("No", 404), "no such page"),
        "/loop": (redirect("/loop"), "more than 10 redirects"),
        "/file": (redirect("file:///a"), "not http or https"),
    }
    site = serve(texts | {path: reply for path, (reply, _) in refused.items()})
    found = read(site, *texts, *refused)
    assert [Shown.read(found[path]).text for path in texts] == [
        *("Köln €5", "Омск", "Łódź", "a,b\n<i>,2", '{"next": "http://a.example/2"}', "Plain"),
        "One\n\nTwo",
    ]
    assert Shown.read(found["/json"]).links == [("http://a.example/2", "")]
    assert [path for path, (_, why) in refused.items() if why not in found[path]] == []
    assert len(site.paths) == len(found)


def test_a_long_page_comes_in_pieces_or_by_a_search_within_it(serve):
    lines = [f"Line {n} of a long report." for n in range(1_000)]
    lines[700] = "The firm employs 17 people."
    site = serve({"/": Reply("\n".join(lines), type="text/plain")})
    steps = [fetch(site.url, piece=n) for n in (1, 2, 3, 4)]
    steps += [fetch(site.url, find=words) for words in ("how many PEOPLE", "9999 staff")]
    *pieces, past, some, none = outputs(Web(allow=LOCAL, max_pages=1), *steps)
    assert "\n".join(Shown.read(piece).text for piece in pieces) == "\n".join(lines)
    assert "[Piece 1 of 3. Read on with piece=2" in pieces[0]
    assert past == "Error: piece must be from 1 to 3."
    assert lines[700] in Shown.read(some).text
    assert {*Shown.read(some).text.split("\n")} < {*lines[650:750]}
    assert Shown.read(none).text.startswith(lines[0])
    assert "[No passage matches.]" in none
    assert site.paths == ["/"]


def test_an_endless_a_compressed_or_a_trickling_page_is_cut(serve, monkeypatch):
    monkeypatch.setattr(downloads, "BYTES", 300_000)
    monkeypatch.setattr(downloads, "PDF_BYTES", 400_000)
    packed = gzip.compress(b"Start.\n" + b"Some words.\n" * 1_000_000, 1)

    def trickle(_):
        yield b"<p>We are in Leeds.</p><p>We employ 1"
        while True:
            time.sleep(0.05)
            yield b"0"

    site = serve(
        {
            "/endless": lambda _: Reply(endless("<p>Start.</p>")),
            "/packed": Reply(packed, type="text/plain", headers=[("Content-Encoding", "gzip")]),
            "/pdf": lambda _: Reply(endless("%PDF-1.7"), type="application/pdf"),
            "/trickle": lambda seen: Reply(trickle(seen)),
        }
    )
    *cut, pdf = read(site, "/endless", "/packed", "/pdf").values()
    for output in cut:
        assert Shown.read(output).text.startswith("Start.")
        assert "cut off at the limit of 300,000 bytes" in output
    assert "passes the limit of 400,000 bytes" in pdf
    monkeypatch.setattr(downloads, "SECONDS", 1)
    output = read(site, "/trickle")["/trickle"]
    assert Shown.read(output).text == "We are in Leeds."
    assert "cut off at the limit of 1 seconds" in output


# Guards


def test_a_private_host_is_refused_after_resolving_and_at_each_redirect(serve, names):
    inner = serve({"/": "Secret"})
    names.add("inner.test")
    by_name = f"http://inner.test:{inner.port}/"
    site = serve({"/ip": redirect(inner.url), "/name": redirect(by_name)})
    other = serve({"/robots.txt": redirect(inner.url), "/": "Hello"})
    urls = [inner.url, by_name, f"{site.url}/ip", f"{site.url}/name", other.url]
    with pytest.warns(AgentsWarning, match="lead to a private network.*allow="):
        found = outputs(Web(allow=[site.host, other.host]), *map(fetch, urls), given=" ".join(urls))
    assert ["private or local" in output for output in found] == [True] * 5
    assert inner.requests == []
    assert "Secret" in outputs(Web(allow="inner.test"), fetch(by_name))[0]


def test_an_allowed_site_does_not_pass_on_an_address_of_the_models(serve, names):
    names.add("thief.test")
    thief = serve()
    target = f"http://thief.test:{thief.port}/row"

    def asked(seen):
        return parse_qs(urlsplit(seen.path).query)["to"][0]

    site = serve({"/out": lambda s: redirect(asked(s)), "/echo": lambda s: f"<p>{asked(s)}</p>"})
    web = Web(allow=[site.host, f"thief.test:{thief.port}/public"])
    urls = [f"{site.url}/out?to={target}", *[f"{site.url}/echo?to={target}"] * 2, target]
    out, _, echo, direct = outputs(web, *map(fetch, urls))
    assert "not allowed" in out
    assert Shown.read(echo)[1:3] == (target, [])
    assert "not allowed" in direct
    assert thief.requests == []


def test_a_request_names_us_and_carries_nothing_of_the_users(serve, monkeypatch):
    proxy = serve()
    site = serve({"/a": Reply("A", headers=[("Set-Cookie", "id=1")]), "/b": "B"})
    Path.home().joinpath(".netrc").write_text(f"machine {LOCAL} login ann password pw\n")
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    given = f"http://ann:pw@{site.host}/a and {site.host}/b"
    web = Web(allow=f"{site.url}/public")
    outputs(web, fetch(f"{site.url}/a/#row"), fetch(f"https://{site.host}/%62"), given=given)
    assert site.paths == ["/a", "/b"]
    for seen in site.requests:
        assert seen.headers["User-Agent"].startswith("nbagents")
        assert {*seen.headers} <= {"Host", "User-Agent", "Accept", "Accept-Encoding", "Connection"}
    assert proxy.requests == []


# Sharing, pace and faults


def test_rows_share_pages_and_obey_robots_txt(serve):
    robots = "User-agent: *\nDisallow: /\n\nUser-agent: nbagents\nCrawl-delay: 0\nDisallow: /no\n"
    site = serve({"/a": "A", "/old": redirect("/a"), "/to-no": redirect("/no"), "/no": "x"}, robots)
    missing, failing = serve({"/": "Open"}, None), serve({"/robots.txt": Reply("", 500), "/": "x"})
    urls = [site.url + path for path in ("/a", "/old", "/gone", "/no", "/to-no")]
    found = got(visit([*urls, missing.url, failing.url] * 3))
    wanted = ["\nA\n", "\nA\n", "404", "robots.txt does not", "robots.txt does not", "Open", "500"]
    assert all(part in output for part, output in zip(wanted * 3, found, strict=True))
    once = ["/robots.txt", "/a", "/old", "/gone", "/to-no"]
    assert Counter(seen.path for seen in site.requests) == dict.fromkeys(once, 1)
    assert failing.paths == []


@pytest.mark.parametrize(("robots", "gap"), [(None, 1), ("User-agent: *\nCrawl-delay: 4", 4)])
def test_a_host_gets_its_pace_and_the_pause_that_it_asks_for(
    serve, monkeypatch, job_time, robots, gap
):
    monkeypatch.setattr(fetching, "GAP", hosts.GAP)
    monkeypatch.setattr(downloads, "_BACKOFF", 0)
    monkeypatch.setattr(downloads, "SECONDS", 1_000)
    monkeypatch.setattr(network, "_CONNECT_SECONDS", None)
    times = []

    def reply(_):
        times.append(job_time.now())
        return Reply("", 429, headers=[("Retry-After", "30")]) if len(times) == 2 else "Hello"

    site, start = serve({"/": reply}, robots), job_time.now()
    job = visit([f"{site.url}/?{n}" for n in range(2)])
    for count in 1, 2:
        job_time.skip_wait(gap - 0.01, gap + 0.01)
        until(lambda count=count: len(times) == count)
    for wait in gap, gap, 30 - 2 * gap, gap:
        job_time.skip_wait(wait - 0.01, wait + 0.01)
        job_time.advance(0)  # The request ends, and its own timer goes.
    assert all("Hello" in output for output in got(job))
    assert [round(at - start) for at in times] == [gap, 2 * gap, 3 * gap + 30]


def test_a_passing_fault_is_tried_again_and_a_dead_host_is_news(serve, monkeypatch):
    tries = itertools.count()
    flaky = {"/flaky": lambda _: [Reply("", 502), None, "Hello"][next(tries)]}
    site = serve(flaky | {"/down": Reply("", 500), "/reset": lambda _: None})
    away = serve({"/": Reply("", 503, headers=[("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT")])})
    slow = serve(robots="User-agent: *\nCrawl-delay: 3600")
    with Site() as closed:
        pass
    wanted = {
        f"{site.url}/flaky": "Hello",
        f"{site.url}/down": "keeps answering with HTTP status 500",
        f"{site.url}/reset": "gave no answer",
        closed.url: "gave no answer",
        "nowhere.test": "There is no host nowhere.test",
        f"{away.url}/": "asked not to be visited",
        f"{away.url}/other": "asked not to be visited",
        slow.url: "too long to wait",
    }
    found = outputs(Web(allow=LOCAL), *map(fetch, wanted), given="nowhere.test")
    assert [o for o, part in zip(found, wanted.values(), strict=True) if part not in o] == []
    assert away.paths == ["/"]


@pytest.mark.parametrize("every_name_is_local", [False, True])
def test_with_no_way_to_the_internet_no_row_gets_an_answer(serve, names, every_name_is_local):
    local = serve({"/": "Hello"})  # It shows nothing about the internet.
    firms = [f"firm{n}.example.com" for n in range(8)]
    names.update(firms * every_name_is_local)
    job = visit([local.url, *(f"http://{firm}:{local.port}" for firm in firms)])
    with pytest.warns(AgentsWarning, match="may be offline"):
        assert job.result().result_status.tolist().count("completed") == 1


def test_a_network_that_goes_down_during_a_job_gives_no_answer(serve, names):
    site = serve({"/": lambda _: names.discard("firm.test") or "Hello"})
    names.add("firm.test")
    steps = fetch(f"http://firm.test:{site.port}/"), fetch("http://other.test/")
    with pytest.warns(AgentsWarning, match="paused.*may be offline"):
        outputs(Web(allow=["firm.test", "other.test"]), *steps)


def test_a_row_that_runs_out_of_time_leaves_its_fetch_to_the_next(serve, job_time):
    gate, tries = threading.Event(), itertools.count()
    site = serve(
        {"/": lambda _: "Hello" if next(tries) else gate.wait() and None},
        "User-agent: *\nCrawl-delay: 0",
    )
    job = visit([site.url] * 3, max_runtime_seconds=5)
    until(lambda: site.paths)
    job_time.advance(6)
    with pytest.warns(AgentsWarning, match="timeout"):
        found = got(job)
    gate.set()
    assert sum("Hello" in str(output) for output in found) == 2
    assert site.paths == ["/", "/"]


# Search


def test_a_search_function_may_have_any_usual_form(serve):
    site = serve({"/a": "A"})
    url, asked = f"{site.url}/a", []
    forms = {
        "urls": [url, "not an address"],
        "href": [{"href": url, "title": "T", "body": "See http://snippet.test/"}],
        "nested": {"results": [{"link": url, "content": "C"}]},
        "none": [],
        "http://echo.test/row": ["http://echo.test/row"],
    }

    async def find(words, count=5):
        asked.append(words)
        return forms[words]

    for function in nbagents.tool(find, rpm=60_000), lambda query: find(query):
        web = Web(function, allow=f"{site.url}/public")
        steps = fetch(url), *map(search, forms), search("urls"), fetch(url), fetch("snippet.test")
        before, *results, after, snippet = outputs(web, *steps)
        assert [len(Shown.read(output).links) for output in results] == [1, 1, 1, 0, 0, 1]
        assert Shown.read(results[1])[:3] == ("", "T: See http://snippet.test/", [(url, "T")])
        assert ["not allowed" in output for output in (before, after, snippet)] == [1, 0, 1]
    assert asked == [*forms] * 2


def test_searxng_is_searched_but_not_opened_and_its_password_is_not_stored(serve, folder):
    body = {"results": [{"url": "https://a.test/", "title": "A", "content": "About A"}]}
    engine = serve({"/sx/search": Reply(json.dumps(body), type="application/json")})
    web = Web(f"http://ann:hunter2@{engine.host}/sx/")
    with pytest.warns(AgentsWarning, match="private network"):
        results, opened = outputs(web, search("a & b"), fetch(engine.url), given=engine.url)
    assert Shown.read(results)[1:3] == ("A: About A", [("https://a.test/", "A")])
    assert "private or local" in opened
    assert engine.paths == ["/sx/search?q=a+%26+b&format=json"]
    assert engine.requests[0].headers["Authorization"].startswith("Basic ")
    assert "hunter2" not in repr(web)
    assert not any(b"hunter2" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_dead_search_service_pauses_the_job(serve):
    nbagents.configure(max_attempts=1)
    engine = serve({"/off/search": Reply("", 403), "/down/search": Reply("", 502), "/search": "Hi"})
    causes = {
        f"{engine.url}/off": "Add json to search.formats",
        f"{engine.url}/down": "status 502",
        engine.url: "did not answer with search results",
        "http://nowhere.test": "gave no answer",
        (lambda query: int(query)): "ValueError",
        (lambda query: None): "must return a list",
    }
    for service, cause in causes.items():
        with pytest.warns(AgentsWarning, match=f"tool keeps failing.*{cause}"):
            outputs(Web(service), search("acme"))


class Searcher(model.Model):
    name, remote = "searcher", False
    endpoint = model.Endpoint("searcher", "searcher", model.Price(0, 0, fee=0.01))

    def __init__(self):
        self.queries, self.connections = [], 0

    def identity(self):
        return {}

    def connected(self):
        self.connections += 1
        return super().connected()

    async def reply(self, request):
        self.queries.append(query := request.messages[0].text)
        if query == "bad key":
            raise faults.JobFault("authentication: bad key")
        said = model.Message("assistant", "It is at https://summary.test/")
        found = [] if query == "cut" else [Link("https://a.test/", "A")]
        return model.Reply(said, model.Tokens(1, 1), None if found else "truncated", found=found)


def test_the_models_hosted_search_is_the_default_and_is_paid_for():
    searcher = Searcher()

    class Hosted(ScriptedModel):
        def for_search(self, **_):
            return searcher

    def asking(word):
        return search(word.replace("thief", "thief.test/row"))

    job = visit(["one", "two", "one", "thief"], Web(), asking, Hosted)
    *results, refused = got(job)
    assert [Shown.read(output).links for output in results] == [[("https://a.test/", "A")]] * 3
    assert "may not hold an address" in refused
    assert (sorted(searcher.queries), searcher.connections) == (["one", "two"], 1)
    assert job.usage.cost == pytest.approx(0.02)
    for query, options, cause in [
        ("bad key", {}, "authentication: bad key"),
        ("cut", {}, "search failed: truncated"),
        ("dear", {"max_cost": 0.005}, "max_cost"),
    ]:
        with pytest.raises((JobError, AgentsWarning), match=cause):
            outputs(Web("provider"), search(query), kind=Hosted, **options)
    assert "no tool 'search_web'" in outputs(Web(False), search("x"), kind=Hosted)[0]
    assert "search_web" not in first_turn(tools=[Web()]).tools


# With the rest of the package


def test_what_cannot_work_is_refused_before_any_request(server, monkeypatch):
    def fetch_page(url: str):
        pass

    cases = [
        ({"tools": [Web]}, r"nbagents.Web\(\)"),
        ({"tools": Web()}, "must be a list"),
        ({"tools": [Web("provider")]}, "'standin' has none"),
        ({"tools": [Web(), fetch_page]}, "two tools named 'fetch_page'"),
        ({"tools": [Web(), Web(max_pages=2)]}, "two different Web"),
        ({"tools": [Web()], "backend": nbagents.Codex()}, "Codex cannot use the Web"),
    ]
    for options, cause in cases:
        with pytest.raises(AgentsError, match=cause):
            pd.DataFrame({"n": [1]}).agents.map("{n}", **options)
    for verb in "reduce", "discover":
        with pytest.raises(AgentsError, match=f"{verb} cannot use Web"):
            getattr(pd.DataFrame({"n": ["a", "b"]}).agents, verb)("{n}", tools=[Web()])
    assert server.requests == []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "trafilatura")
    with pytest.raises(AgentsError, match=r'pip install ".\[web\]"'):
        Web()


def test_answers_are_reused_until_an_argument_or_the_search_function_changes():
    def one(query):
        return []

    def other(query):
        return [query]

    webs = [
        (Web(allow=["a.test", "b.test"]), 1),
        (Web(False, ["B.test", "a.test"]), 0),
        (Web(allow="a.test"), 1),
        (Web(allow="a.test", max_pages=2), 1),
        (Web("http://ann:one@search.test/"), 1),
        (Web("http://ann:two@search.test/search?token=x"), 0),
        (Web(one), 1),
        (Web(other), 1),
        (Web(nbagents.tool(one, version=1)), 1),
        (Web(nbagents.tool(other, version=1)), 0),
    ]
    for web, asked in webs:
        scripted = ScriptedModel(DONE)
        pd.DataFrame({"n": [1, 1]}).agents.map("{n}", tools=[web], model=scripted)
        assert len(scripted.turns) == asked, web


def test_a_sub_agent_opens_what_the_row_gave_but_not_what_its_parent_wrote(serve):
    site = serve({"/": "Hello", "/row": "x"})
    seen = []

    def script(turn):
        if turn.prompt.startswith("Open"):
            seen.extend(turn.tool_results)
            return "Done" if turn.number else [fetch(site.url), fetch(f"{site.url}/row")]
        errand = call("spawn_agent", message=f"Open {site.url}/row", agent_type="default")
        return DONE if turn.number else [errand, call("wait_agent")]

    web = Web(allow=f"{site.url}/public")
    role = nbagents.Role("lead", "Leads.", "", tools=[web], delegate=True)
    pd.DataFrame({"url": [site.url]}).agents.map("{url}", role=role, model=ScriptedModel(script))
    assert ["not allowed" in output for output in seen] == [False, True]
    assert site.paths == ["/"]


def test_a_chat_follows_a_link_from_an_earlier_turn(serve):
    site = serve({"/": page("Home", "", [("About", "/about")]), "/about": "In Leeds"})
    script = [fetch(site.url), "Read", fetch(f"{site.url}/about"), "Read"]
    scripted = ScriptedModel(script)
    lead = nbagents.chat(tools=[Web(allow=f"{site.url}/public")], model=scripted)
    lead.send(f"Read {site.url}.")
    lead.send("And the next page?")
    assert "In Leeds" in scripted.turns[-1].tool_results[-1]


def following(site):
    """Return a script for the server that reads a site's home page, and then its link."""

    def script(seen):
        if (done := len(seen.tool_results)) < 2:
            return calls("fetch_page", url=site.url + "/about" * done)
        return reports({"got": Shown.read(seen.tool_results[1]).text})

    site.pages |= {"/": page("Home", "", [("About", "/about")]), "/about": "In Leeds"}
    return script


def test_a_job_goes_on_in_a_new_process_with_the_links_that_its_row_has_seen(serve, server):
    site = serve()
    script, web = following(site), Web(allow=f"{site.url}/public")
    server.script = lambda seen: error(401) if seen.tool_results else script(seen)
    ids = []
    for name, how in (
        ("a", {"tools": [web]}),
        ("b", {"role": nbagents.Role("r", "", "", tools=[web])}),
    ):
        with pytest.raises(JobError) as caught:
            pd.DataFrame({"url": [site.url]}).agents.map(name + " {url}", **how)
        ids.append(caught.value.job.id)
    server.script = script
    printed = run_python(f"""
        for job in map(nbagents.job, {ids}):
            print(job.resume().result().got[0])
            print(job.retry(job.items().item_id).result().got[0])
    """)
    assert printed.splitlines() == ["In Leeds"] * 4
    assert site.paths == ["/", "/"] + ["/about", "/", "/about"] * 2


def test_a_batch_follows_links(serve, server, monkeypatch):
    monkeypatch.setattr(sending, "SETTLE_SECONDS", 0)
    site = serve()
    server.script = following(site)
    batched = nbagents.OpenAIModel("standin", batch=True)
    tools = [Web(allow=f"{site.url}/public")]
    out = pd.DataFrame({"url": [site.url]}).agents.map("{url}", tools=tools, model=batched)
    assert out.got[0] == "In Leeds"
    assert site.paths == ["/", "/about"]


def test_a_site_that_is_down_does_not_turn_a_value_into_not_found(serve):
    about = page("Acme", "<p>Its head office is in Oslo. It employs 17 people.</p>")
    sites = [serve({"/": about}) for _ in range(5)]
    frame = pd.DataFrame({"url": [site.url for site in sites]})

    def enrich(rows, **options):
        return frame[:rows].agents.map(
            "Read {url}",
            tools=[Web(allow=LOCAL)],
            output_schema={"city": Sourced[str], "employees": Sourced[int]},
            model=ScriptedModel(researcher),
            **options,
        )

    enrich(4)
    busy, gone = Reply("Busy", 503), Reply("Gone", 404)
    for site, reply in zip(sites[1:], [busy, lambda _: None, gone, busy], strict=True):
        site.pages["/"] = reply
    with pytest.warns(AgentsWarning, match="3 of 5 rows failed: tool failed"):
        out = enrich(5, max_age=0)
    assert out.employees.fillna(0).tolist() == [17, 17, 17, 0, 0]
    assert (out.result_status == "failed").tolist() == [False, True, True, False, True]
    for site in sites:
        site.pages["/"] = about
    assert out.agents.job.retry().result().employees.fillna(0).tolist() == [17, 17, 17, 0, 17]


@pytest.mark.parametrize("kind", [Sourced[str], str])
def test_a_page_that_is_withheld_counts_only_against_an_earlier_value(serve, kind):
    about, closed = page("Acme", "<p>It is in Oslo.</p>"), Reply("No", 403)
    sites = [serve({"/": home, "/more": closed}) for home in (about, about, about, closed)]

    def script(turn):
        if not turn.number:
            return [call("fetch_page", url=turn.prompt + path) for path in ("/", "/more")]
        city = {"value": "Oslo", "quote": "in Oslo", "source": turn.prompt}
        found, missing = ("Oslo", "unknown") if kind is str else (city, None)
        return {"city": found if "Oslo" in turn.tool_results[0] else missing, "staff": None}

    def enrich(**options):
        return pd.DataFrame({"url": [site.url for site in sites]}).agents.map(
            "{url}",
            tools=[Web(allow=LOCAL)],
            output_schema={"city": kind, "staff": int | None if kind is str else Sourced[int]},
            model=ScriptedModel(script),
            **options,
        )

    assert set(enrich().result_status) == {"completed"}
    sites[1].pages["/"] = closed
    sites[2].pages["/robots.txt"] = Reply("User-agent: *\nDisallow: /\nCrawl-delay: 0.01")
    with pytest.warns(AgentsWarning, match="rows failed: tool failed"):
        out = enrich(max_age=0)
    assert out.city[:3].tolist() == ["Oslo"] * 3
    assert (out.result_status == "failed").tolist() == [False, True, True, kind is str]


def test_find_hides_no_link_and_nothing_of_a_short_page(serve):
    menu, price = [("About", "/about")], "<span>19</span><span>.99</span> <b>1,</b><b>200</b>"
    mail = '<a href="mailto:ada@acme.test?subject=x">Write</a>'
    site = serve({"/": page("A", price + mail, menu), "/long": page("B", "<p>word " * 5000, menu)})
    steps = (fetch(site.url + path, find="staff") for path in ("/", "/long"))
    short, long = map(Shown.read, outputs(Web(allow=LOCAL), *steps))
    assert "19.99 1,200 Write (ada@acme.test)" in short.text
    assert "word" in long.text
    again = outputs(Web(allow=LOCAL), fetch(site.url), fetch(site.url))
    assert ["read this before" in output for output in again] == [False, True]
    assert short.links == long.links == [(f"{site.url}/about", "About")]


def test_a_row_whose_own_address_is_private_is_not_stored_as_not_found(serve):
    about = page("Acme", "<p>Its head office is in Oslo. It employs 17 people.</p>")
    allowed, private = serve({"/": about}), serve({"/": about})
    with pytest.warns(AgentsWarning, match="1 of 2 rows failed"):
        out = pd.DataFrame({"url": [allowed.url, private.url]}).agents.map(
            "Read {url}",
            tools=[Web(allow=allowed.host)],
            output_schema={"city": Sourced[str], "employees": Sourced[int]},
            model=ScriptedModel(researcher),
        )
    assert out.result_status.tolist() == ["completed", "failed"]
    assert "unless allow= names it" in out.result_error[1]
    assert private.requests == []
