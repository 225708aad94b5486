"""Spaces, samplers and pruning rules. No I/O."""

__all__: list[str] = []
