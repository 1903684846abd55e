"""Whether the user's functions, and the values that they hold, are as they were."""
