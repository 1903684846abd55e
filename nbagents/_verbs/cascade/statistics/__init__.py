"""The statistics of a cascade: which rows to ask about, and what holds for the rest."""
