"""The store: one DuckDB file for each job, and one ledger for all their questions."""
