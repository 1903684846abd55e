"""The views of pilots, audits and summaries."""
