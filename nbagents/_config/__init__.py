"""Settings, roles, AGENTS.md and skills, as Codex keeps them."""
