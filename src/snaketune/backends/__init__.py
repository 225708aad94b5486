"""Submit, poll, cancel: each scheduler's syntax and states, and nothing of trials."""

__all__: list[str] = []
