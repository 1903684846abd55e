"""``df.agents.match`` and ``df.agents.dedupe``."""
