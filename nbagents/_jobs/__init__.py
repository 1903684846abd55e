"""Jobs in this process. Nothing here knows a screen or a public handle."""
