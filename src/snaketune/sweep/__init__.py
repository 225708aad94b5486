"""What is left to do, the next draw, and the life cycle of a sweep."""

__all__: list[str] = []
