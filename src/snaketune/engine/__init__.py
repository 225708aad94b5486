"""The one loop: observe, ask policy, act through jobs and store. Start at loop.py."""

__all__: list[str] = []
