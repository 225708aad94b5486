"""Sees a stage through to its end: submission, adoption, retries. Nothing of Snakemake."""

__all__: list[str] = []
