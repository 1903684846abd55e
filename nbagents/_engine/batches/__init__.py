"""The channel that sends a job's requests through a provider's Batch API."""
