"""What users read: the table, the plots and the page."""

__all__: list[str] = []
