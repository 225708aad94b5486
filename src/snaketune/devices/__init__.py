"""GPU discovery, and leases on GPUs and CPUs."""

__all__: list[str] = []
