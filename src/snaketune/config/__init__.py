"""YAML in, one validated and frozen model out."""

__all__: list[str] = []
