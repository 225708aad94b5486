"""What is done to a stored sweep: reading, repairing, importing, archiving and cleaning it."""

__all__: list[str] = []
