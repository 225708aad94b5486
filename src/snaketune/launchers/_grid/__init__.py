"""Queues a script once for each point of a grid, each run in its own copy of the code."""
