"""The process that drives a sweep: its lock, its console and its own cluster job."""

__all__: list[str] = []
