"""Concurrent LLM worker agents for the rows of a DataFrame."""
