"""A job whose rows a cascade answers, by running ordinary jobs on some of them."""
