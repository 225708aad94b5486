"""The tune/ tree: the only code that knows its paths and formats."""

__all__: list[str] = []
