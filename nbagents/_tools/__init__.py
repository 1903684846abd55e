"""Tools that a worker can call."""
