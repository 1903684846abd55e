"""The layout of a job's DuckDB file. Changing it needs a new ``FORMAT`` and a migration."""

# Nothing is ever updated: an UPDATE slows down with the size of its table, an append does not.
# Times are seconds since the epoch in the tables, and UTC timestamps in the views.
TABLES = """
CREATE TABLE store_format (version INTEGER);
CREATE TABLE job (id VARCHAR, created_at DOUBLE, info VARCHAR);
CREATE TABLE items (
    row_index INTEGER, item_id VARCHAR, source_id VARCHAR, row_json VARCHAR, task_key VARCHAR,
    label_json VARCHAR, reused_json VARCHAR, reused_files VARCHAR, reused_extra VARCHAR,
    reused_at BIGINT
);
CREATE TABLE log (
    seq BIGINT, time DOUBLE, kind VARCHAR, row_index INTEGER, agent_id VARCHAR, data VARCHAR
);
"""

# A call with more to store needs no new format. What belongs to an answer goes in its event, and in
# `reused_extra` as JSON when it is reused. What happens to a job is a new kind of event.

_QUERIES = {
    "agent_jobs": """
WITH changes AS (
    SELECT arg_max(data, seq) AS latest, min(time) AS first_time, max(time) AS last_time
    FROM log WHERE kind = 'job'
)
SELECT
    id,
    coalesce(
        (SELECT arg_max(data, seq) ->> '$.recipe.name' FROM log WHERE kind = 'terms'),
        info ->> 'name'
    ) AS name,
    coalesce(latest ->> 'status', 'paused') AS status,
    info ->> 'instruction' AS instruction,
    info ->> 'schema' AS output_schema_json,
    info ->> 'headers' AS input_headers_json,
    info ->> 'input_csv_path' AS input_csv_path,
    info ->> 'output_csv_path' AS output_csv_path,
    (info ->> 'output_csv_path') IS NOT NULL AS auto_export,
    (info ->> 'max_runtime_seconds')::DOUBLE AS max_runtime_seconds,
    make_timestamp((created_at * 1e6)::BIGINT) AS created_at,
    make_timestamp((coalesce(last_time, created_at) * 1e6)::BIGINT) AS updated_at,
    make_timestamp((first_time * 1e6)::BIGINT) AS started_at,
    CASE WHEN (latest ->> 'status') IN ('completed', 'failed', 'cancelled')
        THEN make_timestamp((last_time * 1e6)::BIGINT) END AS completed_at,
    latest ->> 'error' AS last_error
FROM job, changes
""",
    "agent_job_items": """
WITH latest AS (
    SELECT row_index, arg_max(kind, seq) AS kind, arg_max(time, seq) AS time,
        arg_max(agent_id, seq) AS agent_id, arg_max(data, seq) AS data
    FROM log
    WHERE kind IN ('completed', 'failed', 'requeued')
        OR (kind = 'spawned' AND (data ->> 'attempts') IS NOT NULL)
    GROUP BY row_index
), merged AS (
    SELECT job.id, items.*, agent_id, data,
        CASE coalesce(kind, CASE WHEN reused_json IS NULL THEN 'requeued' ELSE 'completed' END)
            WHEN 'spawned' THEN 'running' WHEN 'requeued' THEN 'pending'
            WHEN 'failed' THEN 'failed'
            ELSE CASE WHEN (data ->> 'skipped') IS NULL THEN 'completed' ELSE 'skipped' END
        END AS status,
        make_timestamp((job.created_at * 1e6)::BIGINT) AS created_at,
        make_timestamp((coalesce(time, job.created_at) * 1e6)::BIGINT) AS updated_at
    FROM job, items LEFT JOIN latest USING (row_index)
)
SELECT
    id AS job_id, item_id, row_index, source_id, row_json, status,
    CASE WHEN status <> 'pending' THEN nullif(agent_id, '') END AS assigned_thread_id,
    coalesce((data ->> 'attempts')::INTEGER, 0) AS attempt_count,
    CASE WHEN status = 'completed' THEN coalesce(data ->> 'result', reused_json) END AS result_json,
    data ->> 'error' AS last_error,
    created_at, updated_at,
    CASE WHEN status IN ('completed', 'failed') THEN updated_at END AS completed_at,
    CASE WHEN status = 'completed' THEN coalesce(make_timestamp(1000000 * CASE
        WHEN data IS NULL THEN nullif(reused_at, 0) ELSE (data ->> 'at')::BIGINT END), updated_at)
    END AS reported_at
FROM merged ORDER BY row_index
""",
    "agents": """
WITH lives AS (
    SELECT agent_id, min(seq) FILTER (kind = 'spawned') AS seq, min(time) AS time,
        min(row_index) AS row_index,
        arg_min(data, seq) FILTER (kind = 'spawned') AS spawn,
        arg_max(CASE kind WHEN 'closed' THEN data ->> 'status' WHEN 'requeued' THEN 'cancelled'
            WHEN 'completed' THEN kind WHEN 'failed' THEN kind ELSE 'running' END, seq)
            FILTER (kind <> 'usage') AS status,
        sum((data ->> 'input_tokens')::BIGINT) AS input_tokens,
        sum((data ->> 'output_tokens')::BIGINT) AS output_tokens,
        sum((data ->> 'cost')::DOUBLE) AS cost,
        bool_or(kind = 'usage' AND (data ->> 'cost') IS NULL) AS unpriced
    FROM log
    WHERE agent_id <> ''
        AND kind IN ('spawned', 'resumed', 'usage', 'closed', 'completed', 'failed', 'requeued')
    GROUP BY agent_id
)
SELECT
    job.id AS job_id, agent_id, spawn ->> 'nickname' AS nickname, spawn ->> 'role' AS role,
    spawn ->> 'parent' AS parent_id, item_id, status,
    coalesce(input_tokens, 0)::BIGINT AS input_tokens,
    coalesce(output_tokens, 0)::BIGINT AS output_tokens,
    CASE WHEN NOT unpriced THEN coalesce(cost, 0) END AS cost,
    make_timestamp((time * 1e6)::BIGINT) AS created_at
FROM job, lives LEFT JOIN items USING (row_index) ORDER BY seq
""",
    "events": """
SELECT
    job.id AS job_id, seq, make_timestamp((time * 1e6)::BIGINT) AS created_at, kind, item_id,
    nullif(agent_id, '') AS agent_id, data AS data_json
FROM job, log LEFT JOIN items USING (row_index) ORDER BY seq
""",
}
VIEWS = tuple(_QUERIES)
# As text, a view takes a tenth of the space of its parsed query.
VIEW_DEFINITIONS = "".join(
    "CREATE VIEW {} AS FROM query('{}');".format(name, " ".join(query.split()).replace("'", "''"))
    for name, query in _QUERIES.items()
)
DEFINITION = TABLES + VIEW_DEFINITIONS
