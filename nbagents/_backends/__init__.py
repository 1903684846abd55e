"""Backends: each turns a task into a result."""
