"""Views of a job, with callbacks."""
