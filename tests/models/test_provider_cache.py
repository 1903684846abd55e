"""What rows share is cached, against a stand-in that bills by Anthropic's rules."""

import json

import pytest
from support import contract, rows
from support.documents import picture
from support.vendors import KEY, Answer, BillingAnthropic

import nbagents
from nbagents._core.model import Message, Part, Request

pytestmark = pytest.mark.usefixtures("providers")

RULES = "One rule of ours.  \n" * 400  # 2,000 tokens
SHARED = {"system": ("Say {text}", RULES), "opening": (RULES + "Say {text}", None)}


@pytest.fixture
def claude():
    running = BillingAnthropic()
    running.latency = 0.01
    yield running
    running.close()


def run(model, count, where="system", **options):
    instruction, system = SHARED[where]
    options = {"system": system} | options
    return rows(count).agents.map(instruction, model=model, **options)


@pytest.mark.parametrize("where", SHARED)
def test_shared_text_is_written_once_and_then_read_and_the_cost_is_the_bill(claude, where):
    claude.script = lambda turn: Answer(json.dumps(contract.ticket(turn.prompt.split()[-1])))
    out = run(claude.model(), 21, where, output_schema=contract.Ticket)
    assert out.echo.tolist() == out.text.tolist()
    billed = claude.billed
    assert billed["5m"] > 2000
    assert billed["read"] == 20 * billed["5m"]  # So over 95% are reads, and no row was written.
    assert billed["fresh"] < 21 * 5
    assert out.agents.job.usage.cached_tokens == billed["read"]
    assert out.agents.job.usage.cost == pytest.approx(claude.dollars)


def test_the_opening_and_the_row_are_the_prompt_as_it_was_written(claude):
    run(claude.model(), 1, "opening")
    shared, own = claude.bodies[0]["messages"][0]["content"]
    assert (shared["text"], own) == (RULES + "Say ", {"type": "text", "text": "ROW-0"})


def test_a_prompt_too_short_to_cache_stays_one_block(claude):
    run(claude.model(), 2, system="Be brief.")
    assert [len(body["messages"][0]["content"]) for body in claude.bodies] == [1, 1]
    assert claude.billed["5m"] == 0


def test_a_blank_cell_after_the_opening_makes_no_blank_block(claude):
    claude.script = lambda turn: Answer("nothing")
    frame = rows(2).assign(text=["", " "])
    out = frame.agents.map(RULES + "{text}", model=claude.model(), on_missing="ask")
    assert out.result.tolist() == ["nothing"] * 2


def test_each_turn_with_tools_reads_what_is_shared_and_writes_nothing_of_its_own(claude):
    run(claude.model(), 2, "opening", tools=[contract.look_up], output_schema=contract.Ticket)
    assert len(claude.bodies) == 4
    assert claude.billed["read"] == 3 * claude.billed["5m"] > 0


def test_a_rows_own_image_is_not_written(claude):
    claude.script = lambda turn: Answer("seen")
    frame = rows(2).assign(file=[picture("a"), picture("b")])
    options = {"attachments": "file", "system": RULES, "max_concurrency": 1}
    frame.agents.map(RULES + "{text}", model=claude.model(), **options)
    assert "cache_control" not in json.dumps([body["messages"] for body in claude.bodies])
    assert claude.billed["read"] == claude.billed["5m"] > 0


def test_an_entry_is_written_again_for_another_schema_and_after_five_minutes(claude):
    claude.script = lambda turn: Answer('{"n": 1}')
    run(claude.model(), 1, output_schema={"n": int})
    run(claude.model(), 1, output_schema={"n": float})
    claude.skipped = 301
    run(claude.model(), 2, output_schema={"n": float})
    assert claude.billed["read"] == 0
    run(claude.model(), 3, output_schema={"n": float})
    assert claude.billed["read"] > 2000


@pytest.mark.parametrize("settings", [{"cache": False}, {"anthropic_cache_instructions": False}])
def test_a_user_can_turn_the_cache_off_and_no_row_is_asked_again(claude, settings):
    run(claude.model(**settings), 1, "opening")
    run(claude.model(), 1, "opening")
    [body] = claude.bodies
    assert "cache_control" not in json.dumps(body)


@pytest.mark.parametrize(
    ("settings", "written"),
    [
        ({"cache": "1h"}, {"1h"}),
        ({"anthropic_cache_instructions": "1h", "anthropic_cache": "5m"}, {"1h", "5m"}),
        ({"price": (2, 10, 0.2)}, {"5m"}),
        ({"price": (2, 10, 0.2), "cache": "1h"}, {"1h"}),
    ],
)
def test_a_write_costs_what_its_lifetime_does(claude, settings, written):
    job = run(claude.model(**settings), 2).agents.job
    assert {ttl for ttl in ("5m", "1h") if claude.billed[ttl]} == written
    assert job.usage.cost == pytest.approx(claude.dollars)


def test_a_cap_reserves_the_price_of_an_hours_write(claude):
    # Each of 8,000 bytes may be a token: that is $10 at 1.25 times the input, and $16 at twice.
    with pytest.warns(nbagents.AgentsWarning, match="max_cost"):
        run(claude.model(price=(1000, 0), cache="1h"), 1, max_cost=15)
    assert claude.bodies == []
    assert run(claude.model(price=(1000, 0)), 1, max_cost=15).result.tolist() == ["ROW-0"]


@pytest.mark.parametrize("name", BillingAnthropic.terms)
@pytest.mark.parametrize("length", [3000, 8000])
def test_a_model_knows_whether_its_provider_will_cache_a_request(claude, name, length):
    model = claude.model(f"anthropic:{name}")
    run(model, 1, system=RULES[:length])
    request = Request(RULES[:length], [Message("user", "Say ROW-0")])
    assert model.caches(request) == bool(claude.billed["5m"])


def test_only_an_opening_that_is_marked_counts_as_cached(claude):
    plain = Request("", [Message("user", RULES + "a")], opening=len(RULES))
    attached = Request("", [Message("user", RULES, parts=[Part("url", "")])], opening=len(RULES))
    assert claude.model().caches(plain)
    assert not claude.model().caches(attached)
    assert not claude.model(cache=False).caches(plain)


def test_openais_recent_models_get_the_same_marks(server):
    model = nbagents.ProviderModel("openai:gpt-5.6-sol", base_url=server.url, api_key=KEY)
    run(model, 1, "opening")
    body = server.requests[0].body
    shared, own = body["input"][-1]["content"]
    assert body["prompt_cache_options"]["mode"] == "explicit"
    assert "prompt_cache_breakpoint" in shared.keys() - own.keys()


@pytest.mark.parametrize(
    ("settings", "seconds"), [({"timeout": 70}, 70), ({"service_tier": "flex"}, 900)]
)
def test_a_reply_is_not_taken_as_lost_before_the_users_timeout(claude, settings, seconds):
    assert claude.model(**settings).endpoint.patience == seconds
