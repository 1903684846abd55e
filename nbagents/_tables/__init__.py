"""From frames to items, and from results back to frames."""
