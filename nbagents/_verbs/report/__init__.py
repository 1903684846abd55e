"""``frame.agents.report``."""
