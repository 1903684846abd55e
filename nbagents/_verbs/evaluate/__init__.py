"""``df.agents.evaluate``: variants of a call, scored on known answers."""
