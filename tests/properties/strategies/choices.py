"""Choices with the odds that they state."""

from hypothesis import strategies as st


def one_of(*values):
    return st.sampled_from(values)


def sometimes(percent, *values, otherwise=""):
    """Draw one of the values that often. Hypothesis would favour the ends of a range of numbers."""
    is_drawn = st.sampled_from([False] * (20 - percent // 5) + [True] * (percent // 5))
    return is_drawn.flatmap(lambda yes: one_of(*values) if yes else st.just(otherwise))


def weighted(weights):
    """Draw a key of the mapping, as often as its value says."""
    return one_of(*(value for value, weight in weights.items() for _ in range(weight)))


def chance(percent):
    return sometimes(percent, True, otherwise=False)
