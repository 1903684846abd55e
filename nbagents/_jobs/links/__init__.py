"""The jobs of ``match`` and ``dedupe``, whose answers and corrections name rows of a table."""
