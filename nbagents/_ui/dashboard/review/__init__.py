"""The results in a live dashboard: charts, a table, and a row to read and correct."""

from nbagents._ui.dashboard.review.view import Review

__all__ = ["Review"]
