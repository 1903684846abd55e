"""``df.agents.evaluate``: instructions and models, scored on known answers."""
