"""The report as one offline page, and its plots as files."""

__all__: list[str] = []
