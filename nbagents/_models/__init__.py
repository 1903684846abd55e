"""Models: each turns a conversation into a reply."""
