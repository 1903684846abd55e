"""The embedded model: open weights, run on this machine."""
