"""``df.agents.audit``: accuracy and true shares from a labelled sample."""
