"""The plots of the report."""

__all__: list[str] = []
