"""``df.agents.rank``."""
