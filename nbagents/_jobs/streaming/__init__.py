"""A job on a table that is never in memory. Ordinary jobs, its parts, ask the rows."""
