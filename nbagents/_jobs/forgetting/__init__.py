"""``forget``: erasing some rows from all that a store holds."""
