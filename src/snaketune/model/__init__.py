"""What a sweep is: its settings, its stages and its records. No I/O."""

__all__: list[str] = []
