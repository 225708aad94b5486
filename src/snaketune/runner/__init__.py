"""On the compute node: one task of one stage. Imports the standard library alone."""

__all__: list[str] = []
