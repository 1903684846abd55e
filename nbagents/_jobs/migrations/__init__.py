"""What only a store of an earlier release needs. A new store imports nothing from here."""
