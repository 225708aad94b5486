"""Runs a command somewhere and follows it. It knows nothing of trials."""

__all__: list[str] = []
