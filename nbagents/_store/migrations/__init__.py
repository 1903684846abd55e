"""Bringing the stores of earlier releases up to today's format. A new store imports none of this.

A folder is taken into the ledger once. A job's file is migrated when it is next written to, and
until then is read as it is. Its events are never rewritten, and are translated when read.

To change the format: raise ``FORMAT``, add the step from the version before to ``job_files``, and
add a fixture to ``tests/stores/``. A new field of ``JobInfo`` needs just a default.
"""
