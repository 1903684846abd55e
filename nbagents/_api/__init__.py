"""The public handles. They check arguments, call ``_jobs`` and show the work through ``_ui``."""
