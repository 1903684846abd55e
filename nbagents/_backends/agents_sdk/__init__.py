"""An agent of the OpenAI Agents SDK as a worker."""
