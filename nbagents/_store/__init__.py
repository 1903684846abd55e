"""The store: one DuckDB file for each job."""
