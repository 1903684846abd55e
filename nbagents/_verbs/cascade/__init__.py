"""``Cascade``: a job that answers its rows by running ordinary jobs on some of them."""
