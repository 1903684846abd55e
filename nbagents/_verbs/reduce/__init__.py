"""``df.agents.reduce``: a cited summary of any number of rows."""
