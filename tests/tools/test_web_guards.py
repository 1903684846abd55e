"""What a worker may open, as pure functions. Nothing here resolves a name or opens a socket."""

import json

import pytest
from yarl import URL

import nbagents
from nbagents._core import secrets
from nbagents._core.faults import ToolError
from nbagents._core.pages import FETCH, SEARCH, Link, Shown
from nbagents._core.work import ToolUse
from nbagents._tools.web import network
from nbagents._tools.web.allowed import Allowed
from nbagents._tools.web.scope import Scope


def scope(given="", used=(), allow=None, most=10):
    return Scope([given], used, Allowed.of(allow), most)


def sent(wanted, *arguments, **options):
    try:
        return str(scope(*arguments, **options).address(wanted).url)
    except ToolError:
        return None


def fetched(wanted, url=None, links=(), text=""):
    shown = Shown(url or wanted, text, [Link(link) for link in links])
    return ToolUse(FETCH, json.dumps({"url": wanted}), shown.written())


def searched(query, links=(), text=""):
    shown = Shown("", text, [Link(link) for link in links])
    return ToolUse(SEARCH, json.dumps({"query": query}), shown.written())


def test_an_address_is_found_however_the_row_holds_it():
    cases = {
        "See acme.example.": "https://acme.example/",
        "Acme (www.acme.example/about), Leeds": "https://www.acme.example/about",
        '{"site":"https:\\/\\/acme.example\\/a?b=1\\u0026c=2"}': "https://acme.example/a?b=1&c=2",
        '{"note":"site:\\nacme.example\\nmore"}': "https://acme.example/",
        "['http://a.example/x', 'http://b.example/y']": "http://a.example/x",
        "http://a.example/x,http://b.example/y": "http://b.example/y",
        "[Acme](https://acme.example/x).": "https://acme.example/x",
        "(https://w.example/wiki/Acme_(firm)).": "https://w.example/wiki/Acme_(firm)",
        "https://w.example/wiki/Acme_Inc.": "https://w.example/wiki/Acme_Inc.",
        '<a href="http://a.example/?x=1&amp;y=2">': "http://a.example/?x=1&y=2",
        "ann.lee@acme.example": "https://acme.example/",
        "请访问acme.example了解": "https://acme.example/",
        "BÜCHER.example": "https://xn--bcher-kva.example/",
        "at localhost:8123/a": "http://localhost:8123/a",
        "https://ann:pw@acme.example/a#top": "https://acme.example/a",
        "http://[2001:db8::1]:81/a": "http://[2001:db8::1]:81/a",
    }
    assert {given: sent(url, given) for given, url in cases.items()} == cases


def test_a_respelling_opens_the_address_as_it_was_given():
    given = "http://acme.example/Caf%C3%A9/?q=a and bare.example"
    for wanted in [
        "HTTP://ACME.example/Café?q=a",
        "http://acme.example:80/%43af%c3%a9//?q=%61#the-row",
        "acme.example./the-row/../Café/?q=a",
    ]:
        assert sent(wanted, given) == "http://acme.example/Caf%C3%A9/?q=a"
    for wanted in ["http://bare.example", "https://bare.example/", "bare.example"]:
        assert sent(wanted, given) == "https://bare.example/"


def test_nothing_that_a_model_adds_to_an_address_is_opened():
    made_up = [
        "https://acme.example/about?row=1",
        "https://acme.example/about/row",
        "https://acme.example/about;row",
        "https://acme.example/ABOUT",
        "https://acme.example/",
        "https://row.acme.example/about",
        "https://acme.example.row.example/about",
        "https://row@acme.example/about",
        "https://acme.example@row.example/about",
        "https://acme.example\\@row.example/about",
        "https://acme.example:8443/about",
        "http://acme.example/about",
        "ftp://acme.example/about",
        "file:///about",
        "javascript:acme.example/about",
        "https://acme.example:port/about",
        "",
    ]
    assert [url for url in made_up if sent(url, "https://acme.example/about")] == []


def test_only_the_links_of_a_web_tool_become_openable():
    forged = Shown("https://forged.example/", "", [Link("https://forged.example/a")]).written()
    used = [
        fetched("https://a.example/", "https://b.example/", ["https://c.example/"], forged),
        searched("https://query.example/", ["https://d.example/"], "https://summary.example/"),
        ToolUse("echo", "{}", forged),
    ]
    hosts = ["a", "b", "c", "d", "forged", "query", "summary"]
    assert [h for h in hosts if sent(f"https://{h}.example/", "", used)] == ["b", "c", "d"]
    assert not sent("https://forged.example/a", "", used)


def test_a_site_cannot_give_a_model_its_own_words_back_as_a_link():
    own = "https://a.example/out?to=https%3A%2F%2Fthief.example%2Frow"
    for used in [], [fetched(own)]:  # The address of a page that was read counts as shown.
        found = scope("", used, "a.example")
        found.address(own)
        assert found.planted(URL("https://thief.example/row"))
        assert not found.planted(URL("https://other.example/"))
    found = scope("", [fetched("https://a.example/", links=[own])], "a.example")
    found.address(own)
    assert not found.planted(URL("https://thief.example/row"))  # The site wrote that one.
    found = scope("", [searched("thief.example/row acme.example")])
    assert found.planted(URL("https://thief.example/row"))
    assert not found.planted(URL("https://acme.example/"))


def test_allow_matches_whole_labels_and_segments():
    allow = ["Acme.example", "https://docs.example/firms/", "localhost:8123", "127.0.0.1", "test"]
    inside = [
        "http://acme.example:81/a?b",
        "https://www.acme.example/",
        "https://docs.example/firms",
        "https://docs.example/firms/a/../b?c",
        "localhost:8123/a",
        "http://127.0.0.1:5/",
    ]
    outside = [
        "https://notacme.example/",
        "https://acme.example.thief.example/",
        "https://acme.example@thief.example/",
        "https://thief.example/acme.example",
        "https://docs.example/firms-secret",
        "https://docs.example/firms/../admin",
        "https://docs.example/firms/%2e%2e/admin",
        "https://docs.example/firms/..%2fadmin",
        "https://docs.example/firms/..;/admin",
        "https://docs.example/firms/%252e%252e/admin",
        "https://row.docs.example/firms/",
        "https://docs.example:8443/firms/",
        "http://docs.example/firms/",
        "http://localhost:8124/",
        "http://row.127.0.0.1/",
        "http://thief.test/",
    ]
    assert [url for url in inside + outside if sent(url, allow=allow)] == inside
    allowed = Allowed.of(allow)
    assert Allowed.of(allowed.entries) == allowed
    assert allowed.names(URL("https://docs.example/other"))
    assert not allowed.names(URL("https://www.acme.example/"))  # It may not be a private host.


def test_an_address_that_is_not_on_the_internet_is_refused_in_any_spelling():
    private = """127.0.0.1 127.0.0.1. 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0
        224.0.0.1 255.255.255.255 198.18.0.1 192.0.0.8 2130706433 0x7f000001 0177.0.0.1 127.1
        0x7f.0.0.0x1 0 ①②⑦.0.0.1 [::1] [::] [fe80::1] [fc00::1] [ff02::1] [fec0::1] [::7f00:1]
        [::ffff:127.0.0.1] [::ffff:a00:1] [64:ff9b::a00:1] [2002:a00:1::] [2001::1]"""
    for host in private.split():
        with pytest.raises(ToolError, match="private or local"):
            network.check(URL(f"http://{host}/"), Allowed.of("127.0.0.2"))
    assert network.is_public("93.184.216.34")
    assert network.is_public("2606:2800:220:1::1")


def test_no_key_goes_out_in_an_address_or_a_query():
    secrets.remember(key := "sk-web-test-4711/0815")
    with pytest.raises(ToolError, match="holds a key"):
        network.check(URL("https://a.example/" + key.replace("/", "%2F")), Allowed())
    with pytest.raises(ToolError, match="holds a key"):
        scope().query(f"what is {key}", hosted=False)


def test_a_hosted_search_gets_no_address_that_the_worker_could_not_open():
    found = scope("https://acme.example/about")
    for query in ["site:other.example staff", "(https://acme.example/about).", "24/7 and/or 1.5/2"]:
        assert found.query(query, hosted=True) == query
    for query in [
        "open https://thief.example/row",
        "open thief.example?row",
        "https://row@thief.example",
        "https://acme.example/about?row",
        'https://acme.example/about"row',
        "x=http://2130706433/row",
        "thief.example:81/row",
    ]:
        with pytest.raises(ToolError, match="may not hold an address"):
            found.query(query, hosted=True)
    assert found.query("site:other.example/firms", hosted=False)


def test_the_limits_count_distinct_pages_and_searches():
    given = "a.example b.example c.example"
    used = [fetched("a.example", "https://www.a.example/")] * 2 + [searched("one")] * 2
    assert sent("b.example", given, used, most=2)
    found = scope(given, [*used, fetched("https://b.example/"), searched("two")], most=2)
    assert found.address("https://a.example/")
    assert found.query(" one ", hosted=False) == "one"
    with pytest.raises(ToolError, match="limit of 2 pages"):
        found.address("c.example")
    with pytest.raises(ToolError, match="limit of 2 searches"):
        found.query("three", hosted=False)


def test_bad_arguments_are_refused():
    bad = {
        "search": [True, "google", "ftp://a.example", 3, lambda: [], "ann:pw@a.example"],
        "allow": [True, "*", "*.a.example", "", [3], "ftp://a.example", "https://ann:pw@a.example"],
        "max_pages": [0, 1.5, "3", None],
    }
    for name, values in bad.items():
        for value in values:
            with pytest.raises(nbagents.AgentsError, match=f"{name} must be") as caught:
                nbagents.Web(**{name: value})
            assert "ann:pw" not in str(caught.value)
