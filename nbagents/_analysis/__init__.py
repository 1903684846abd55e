"""Pilots, audits and summaries."""
