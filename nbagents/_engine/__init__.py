"""The engine: scheduling, pacing, retries, budgets, approvals and the agent tree."""
