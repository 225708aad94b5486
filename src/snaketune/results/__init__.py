"""The table, the ranking, the plots and the report."""

__all__: list[str] = []
