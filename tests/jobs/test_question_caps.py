"""A cap belongs to its question: over jobs, processes, verbs and changed tables."""

import threading
import time

import pytest
from support import python, rows, until
from support.server import Say, gated

import nbagents
from nbagents import Cascade, OpenAIModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
DOLLAR_A_REPLY = {"price": (0, 10_000), "max_tokens": 100}
CHOICE = {"c": ["a", "b"]}


@pytest.fixture
def gate(server):
    def script(seen):
        said = {"pick": "none"} if "Candidates" in seen.prompt else {"c": "a"}
        if "summary" in seen.prompt:
            said = {"summary": "All the same.", "citations": []}
        return Say(said, tokens=(1, 100))

    opened = threading.Event()
    server.script = gated(opened, script)
    return opened


def model(name="m"):
    return OpenAIModel(name, **DOLLAR_A_REPLY)


def cascade(frame, name="m", **options):
    frame = frame.assign(v=[[1.0, n % 7] for n in range(len(frame))])
    strong = Cascade(model(name), embedder="v")
    return frame.agents.map("{text}", output_schema=CHOICE, model=strong, **options)


def match(frame, name="m", **options):
    return frame.agents.match(rows(3), "Same?", on="text", model=model(name), **options)


def reduce(frame, name="m", **options):
    return frame.agents.reduce("{text}", by="text", model=model(name), **options)


def evaluate(frame, name="m", **options):
    options |= {"output_schema": CHOICE, "truth": "c", "model": model(name)}
    return frame.assign(c="a").agents.evaluate(["{text}", "Say: {text}"], **options)


VERBS = pytest.mark.parametrize("verb", [cascade, match, reduce, evaluate])


@VERBS
def test_a_paused_verb_gets_no_new_cap_when_a_row_is_added(server, gate, verb):
    gate.set()
    for size in (220, 221, 222):
        verb(rows(size), max_cost=5)
    assert len(server.requests) == 5
    verb(rows(223), max_cost=7)
    assert len(server.requests) == 7
    verb(rows(223), "another", max_cost=3)
    assert len(server.requests) == 10


@VERBS
def test_a_verb_is_one_line_that_is_pruned_or_deleted_whole(server, gate, verb):
    gate.set()
    verb(rows(12), max_cost=50)
    bill, listed = len(server.requests), nbagents.jobs()
    assert (listed.cost.tolist(), listed.status.tolist()) == ([bill], ["completed"])
    nbagents.job(listed.id[0]).delete()
    assert nbagents.sql("FROM agent_jobs").empty
    verb(rows(12), max_cost=bill)  # It was complete, so the cap starts from zero.
    assert len(server.requests) == 2 * bill
    assert len(nbagents.prune()) == 1
    verb(rows(12))
    assert len(server.requests) == 2 * bill


def test_a_paused_reduce_gets_no_new_cap_when_its_rows_move(server, gate):
    gate.set()
    for frame in rows(30), rows(30)[1:], rows(30)[::-1]:
        reduce(frame, max_cost=5)
    assert len(server.requests) == 5


def test_confidence_and_samples_make_no_new_question(server, gate):
    gate.set()
    for options in {}, {"confidence": True}, {"samples": 3}, {"samples": 5}, {}:
        rows(30).agents.map("{text}", output_schema=CHOICE, model=model(), max_cost=5, **options)
    assert len(server.requests) == 5


def test_two_jobs_of_one_process_share_the_cap(server, gate):
    jobs = [rows(n).agents.submit("{text}", model=model(), max_cost=6) for n in (40, 41)]
    gate.set()
    assert all(job.result().result.count() <= 6 for job in jobs)
    assert rows(41).agents.map("{text}", model=model(), max_cost=6).result.count() == 6
    assert len(server.requests) == nbagents.jobs().cost.sum() == 6


@pytest.mark.parametrize("theirs", [10, None, 4])
def test_two_processes_keep_to_the_cap_given_last(server, gate, theirs):
    code = f"""
        df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range(200)]}})
        model = nbagents.OpenAIModel("m", **{DOLLAR_A_REPLY})
        df.agents.map("{{text}}", model=model, max_cost={theirs}, max_concurrency=2)
    """
    with python(code) as other:
        until(lambda: server.in_flight == 2)
        ours = rows(200).agents.submit("{text}", model=model(), max_cost=10, max_concurrency=2)
        until(lambda: server.in_flight == 4)
        if theirs is None:
            time.sleep(2.5)  # It learns of a cap within a second.
        gate.set()
        ours.result()
        other.communicate()
    rows(200).agents.map("{text}", model=model(), max_cost=10)
    assert 10 <= len(server.requests) <= 10 + 2 * (theirs is None)  # Two were sent under no cap.


def test_the_reservation_of_a_collected_batch_is_given_back(server, gate):
    gate.set()
    server.batches.hold = True
    code = """
        df = pd.DataFrame({"text": [f"ROW-{n}" for n in range(20)]})
        model = nbagents.OpenAIModel("m", batch=True, price=(0, 10_000), max_tokens=1000)
        df.agents.map("{text}", model=model, max_cost=120)
    """
    with python(code) as first:
        until(lambda: server.batches.batches)
        first.kill()
    server.batches.hold = False
    batched = OpenAIModel("m", batch=True, price=(0, 10_000), max_tokens=1000)
    out = rows(22).agents.map("{text}", model=batched, max_cost=25)
    assert out.result.count() == len(server.requests) == 22
    assert nbagents.jobs().cost.sum() == 11


def test_two_processes_that_take_up_one_job_at_once_share_it(server, gate):
    gate.set()
    code = f"""
        import sys, warnings
        warnings.simplefilter("ignore")
        model = nbagents.OpenAIModel("m", **{DOLLAR_A_REPLY})
        df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range(6)]}})
        print(flush=True)
        for line in sys.stdin:
            print(df.agents.map(line.strip(), model=model).result.count(), flush=True)
    """
    with python(code, stdin=-1) as one, python(code, stdin=-1) as other:
        assert [process.stdout.readline() for process in (one, other)] == ["\n"] * 2
        for number in range(5):
            rows(6).agents.map(f"{number} {{text}}", model=model(), max_cost=0.5)
            for process in one, other:
                print(f"{number} {{text}}", file=process.stdin, flush=True)
            assert [process.stdout.readline() for process in (one, other)] == ["6\n"] * 2
    assert len(server.requests) == 30
