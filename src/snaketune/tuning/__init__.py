"""The Tuner, which makes every decision about settings. Nothing here touches a file."""

__all__: list[str] = []
