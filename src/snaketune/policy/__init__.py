"""The decisions, as pure functions. No I/O, and no clock."""

__all__: list[str] = []
