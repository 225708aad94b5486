"""What the workflow's rules call. Only the workflow that ships with this package may use it."""

__all__: list[str] = []
