"""Servers that speak OpenAI's Chat Completions or Responses API."""
