"""Readers of the logs that scripts write. Each follows a file as it grows, a step at a time."""

__all__: list[str] = []
