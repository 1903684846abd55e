"""The view of one job in a notebook."""
