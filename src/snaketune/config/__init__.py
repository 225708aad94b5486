"""YAML and profiles in, a validated model out."""

__all__: list[str] = []
