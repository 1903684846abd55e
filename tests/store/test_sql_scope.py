"""sql() over many jobs: it opens only those that a query can read, and one at a time."""

import duckdb
import pytest
from support import rows, run_python

import nbagents
from nbagents.testing import ScriptedModel

ONE_JOB = [
    "FROM agent_job_items WHERE job_id = $a",
    "FROM agent_job_items i WHERE status = 'completed' AND '{a}' = i.job_id",
    "SELECT name FROM agent_jobs WHERE id IN ($a, 'none')",
    "SELECT item_id FROM agents a JOIN agent_jobs j ON a.job_id = j.id WHERE j.id = $a",
    "SELECT nickname FROM agent_job_items JOIN agents USING (job_id, item_id) WHERE job_id = $a",
    "WITH mine AS (FROM events WHERE job_id = $a) SELECT count(*) FROM mine",
]
ANY_JOB = [
    "SELECT job_id FROM agents WHERE job_id = $a OR true",
    "SELECT job_id FROM agents WHERE NOT job_id = $a",
    "SELECT job_id FROM agents WHERE job_id = $a UNION ALL SELECT job_id FROM agents",
    "SELECT b.job_id FROM agents a JOIN agents b USING (item_id) WHERE a.job_id = $a",
    "SELECT j.id, a.job_id FROM agent_jobs j LEFT JOIN agents a ON a.job_id = j.id AND j.id = $a",
    "SELECT (SELECT count(*) FROM agents) FROM agents WHERE job_id = $a",
    "SELECT * FROM (SELECT $a AS job_id, item_id FROM agents) WHERE job_id = $a",
    "SELECT job_id FROM query_table('agents') WHERE job_id <> $a",
]


@pytest.fixture
def ids():
    model = ScriptedModel("ok")
    return [rows(2).agents.map(f"{n} {{text}}", model=model).agents.job.id for n in range(2)]


def asked(query, job_id):
    query = query.replace("{a}", job_id)
    return query, {"a": job_id} if "$a" in query else None


@pytest.mark.parametrize("query", ONE_JOB)
def test_a_query_of_one_job_opens_no_other(ids, folder, query):
    (folder / ".nbagents" / f"{ids[1]}.duckdb").write_bytes(b"garbage" * 999)
    assert len(nbagents.sql(*asked(query, ids[0])))  # and with no warning


def test_every_query_gives_what_it_would_over_all_the_rows(ids):
    with duckdb.connect() as whole:
        for view in ("agent_jobs", "agent_job_items", "agents", "events"):
            whole.register(view, nbagents.sql(f"FROM {view}"))
        for query in (*ONE_JOB, *ANY_JOB):
            given = asked(query, ids[0])
            ours, expected = nbagents.sql(*given), whole.execute(*given)
            lines = [sorted(frame.to_csv(index=False).split()) for frame in (ours, expected.df())]
            assert lines[0] == lines[1], query


@pytest.mark.posix
def test_more_jobs_than_file_handles(ids):
    printed = run_python(f"""
        import resource, shutil, uuid
        for other in [uuid.uuid4() for _ in range(40)]:
            shutil.copy(".nbagents/{ids[0]}.duckdb", f".nbagents/{{other}}.duckdb")
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        print(len(nbagents.sql("FROM agent_job_items")))
    """)
    assert printed == "84\n"
