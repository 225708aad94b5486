"""What a job needs before it is submitted: its record, script, flows and environment."""

__all__: list[str] = []
