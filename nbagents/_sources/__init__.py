"""Tables of any kind and size: reading them a part at a time, and writing their results."""
