"""What a stream is made of: a source's batches, the results beside them, and the output."""

import os
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.tables import TYPED, as_kind, awkward, columns_of

from nbagents import AgentsError
from nbagents._core.values import plain
from nbagents._sources.frames import to_pandas
from nbagents._sources.kinds import opened
from nbagents._sources.results import with_results
from nbagents._sources.sinks import sink
from nbagents._tables import cells
from nbagents.testing import ScriptedModel

ROWS = pa.table({"id": [1, None, 3], "body": ["a", "b", "c"]})
SCHEMA = {"team": ["billing", "it's"], "items": [{"what": str, "n": int}]}


def answered(table, reply=None):
    model = ScriptedModel(reply or {"team": "it's", "items": [{"what": "pen", "n": 2}]})
    job = to_pandas(table).agents.submit("{body}", output_schema=SCHEMA, model=model)
    job._job.ended.result()
    return with_results(table, job.to_frame(), job._state.info)


def written(output, *tables):
    def write():
        for table in tables:
            output.write(table)
        return output.finish()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(write).result()


@pytest.mark.parametrize("kind", ["pandas", *TYPED])
def test_batches_have_the_cells_of_the_same_rows_in_pandas(kind):
    frame, table = awkward()
    source = opened(as_kind(kind, table, frame))
    for _ in range(2):
        (batch,) = source.batches()
        assert batch.schema.equals(source.schema, check_metadata=True)
        for name, column in to_pandas(batch).items():
            assert repr(cells.values(column)) == repr(cells.values(frame[name])), name


@pytest.mark.parametrize("kind", ["pandas", "arrow", "lazy", "duckdb", "parquet", "csv"])
def test_batches_are_small_and_in_order(kind):
    bodies = [f"row {n}" for n in range(21_000)] + [str(n) * 6_000_000 for n in range(3)]
    table = pa.table({"id": range(len(bodies)), "body": bodies})
    batches = list(opened(as_kind(kind, table)).batches())
    assert all(len(batch) <= 20_000 and batch.nbytes <= 16_000_000 for batch in batches)
    assert pa.concat_tables(batches)["body"].to_pylist() == bodies


def test_the_columns_of_a_result_do_not_depend_on_its_rows():
    good, failed = answered(ROWS), answered(ROWS, ValueError("no"))
    assert good.schema == failed.schema == answered(ROWS[:0]).schema
    assert good.select(["id", "body"]).equals(ROWS)
    assert failed["team"].chunk(0).dictionary.to_pylist() == SCHEMA["team"]
    assert good["items"].to_pylist() == [[{"what": "pen", "n": 2}]] * 3


def test_a_parquet_file_appears_whole_with_its_job_and_can_be_written_again(folder):
    result = answered(ROWS)
    killed, output = (sink("out.parquet", opened(ROWS)) for _ in range(2))
    killed.write(result)
    killed._writer.close()
    output.write(result)
    output.discard()
    assert not list(folder.glob("*.parquet")) + list(folder.glob(".*.tmp"))
    output.attrs["note"] = "late"
    path = written(output, result[:1], result[1:])
    back = pd.read_parquet(path)
    assert (str(back["id"].dtype), back.attrs["note"]) == ("Int64", "late")
    assert back.agents.job.progress.completed == 3
    assert plain(columns_of(opened(path).whole())) == columns_of(result)
    assert pq.read_table(written(output, result[:0])).column_names == result.column_names


def test_a_duckdb_table_is_replaced_in_one_step():
    db, result = duckdb.connect(), answered(ROWS)
    db.execute('CREATE SCHEMA s; CREATE TABLE s."a ""b""; --" AS SELECT 1 AS old; USE s')
    output = sink((db, 'a "b"; --'), opened(ROWS))
    output.write(result)
    output.discard()
    assert db.sql('FROM "a ""b""; --"').columns == ["old"]
    written(output, result, result)
    found = db.sql('FROM "a ""b""; --"')
    assert str(found.types[2]) == "ENUM('billing', 'it''s')"
    assert columns_of(found)["body"] == list("abcabc")
    written(sink((db, "main.empty"), opened(ROWS)), result[:0])
    assert db.sql("FROM main.empty").columns == result.column_names


@pytest.mark.parametrize("kind", TYPED)
def test_without_into_the_parts_come_back_as_the_source_s_kind(kind):
    given = as_kind(kind, ROWS)
    source = opened(given)
    result = answered(source.whole())
    out = written(sink(None, source), result[:1], result[1:])
    assert type(out) is (pd.DataFrame if kind == "parquet" else type(given))
    assert columns_of(out)["team"] == ["it's"] * 3


def test_the_partitions_of_a_dask_result_are_on_the_cluster():
    from distributed import Client

    source, result = opened(as_kind("dask", ROWS)), answered(ROWS)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        out = written(sink(None, source), result[:1], result[1:])
        assert sum(map(len, client.has_what().values())) == out.npartitions == 2
        assert columns_of(out) == columns_of(result)


def test_an_output_that_cannot_be_written_is_refused(folder):
    duckdb.connect("old.duckdb").close()
    db = duckdb.connect()
    db.execute("CREATE VIEW v AS SELECT 1")
    (folder / "folder.parquet").mkdir()
    before = set(os.listdir())
    for into, cause in [
        ("nowhere/out.parquet", "Cannot write"),
        ("folder.parquet", "not a file"),
        ("out.csv", r"\.parquet"),
        ((db, "v"), "(?i)view"),
        ((db, "no.t"), "no schema 'no'"),
        ((duckdb.connect("old.duckdb", read_only=True), "t"), "read-only"),
        (db, "not understood"),
    ]:
        with pytest.raises(AgentsError, match=cause):
            sink(into, opened(ROWS))
    sink((db, "t"), opened(ROWS))
    assert (set(os.listdir()), db.sql("SHOW TABLES").fetchall()) == (before, [("v",)])


def test_a_file_is_never_part_of_its_own_source(folder):
    (folder / "in").mkdir()
    for name in "abc":
        pq.write_table(ROWS, f"in/{name}.parquet")
    os.link("in/c.parquet", "link.parquet")
    db = duckdb.connect()
    db.execute("CREATE VIEW v AS FROM 'in/*.parquet'; CREATE VIEW w AS FROM v")
    scans = [pl.scan_parquet("in/*.parquet"), pl.scan_parquet("in"), dd.read_parquet("in")]
    for given in "in/*.parquet", db.sql("FROM w"), db.read_parquet("in/*.parquet"), *scans:
        for into in "in/c.parquet", "in/../in/new.parquet":
            with pytest.raises(AgentsError, match="part of the source"):
                sink(into, opened(given))
        assert sink("out.parquet", opened(given)).folder.samefile(folder)
    with pytest.raises(AgentsError, match="part of the source"):
        sink("link.parquet", opened(["in/a.parquet", "in/c.parquet"]))


@pytest.mark.parametrize("file", [":memory:", "db.duckdb"])
def test_a_table_is_never_part_of_its_own_source(file):
    db, other = duckdb.connect(file), duckdb.connect()
    other.execute("CREATE TABLE t AS SELECT 1 AS t")
    db.execute(
        "CREATE TABLE t AS SELECT 1 AS t; CREATE SCHEMA raw; CREATE TABLE raw.t AS FROM t;"
        "CREATE VIEW v AS FROM t; CREATE MACRO m() AS TABLE FROM v"
    )
    queries = "FROM v", "FROM m()", "FROM raw.t WHERE t NOT IN (FROM main.T)"
    for relation in db.table("t").limit(1), *map(db.sql, queries):
        with pytest.raises(AgentsError, match="part of the source"):
            sink((db.cursor(), "T"), opened(relation))
    for relation in db.sql("SELECT t FROM raw.t"), other.table("t"):
        assert written(sink((db, "t"), opened(relation)), pa.table({"t": [2]})) == "t"
