"""Draws examples. One is plain JSON: `{"sweep": {...}, "history": [[action, ...], ...]}`."""

from properties.strategies.examples import histories, thrifty_sweeps

__all__ = ["histories", "thrifty_sweeps"]
