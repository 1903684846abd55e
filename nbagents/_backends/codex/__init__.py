"""The Codex CLI as a worker."""
