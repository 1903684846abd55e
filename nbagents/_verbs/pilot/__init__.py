"""``df.agents.pilot``: a call on a few rows, and what the full run will take."""
