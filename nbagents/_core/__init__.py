"""Tasks, events, templates, schemas and the protocols between the layers."""
