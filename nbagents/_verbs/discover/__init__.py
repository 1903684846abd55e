"""``df.agents.discover``: a codebook from a sample of rows."""
