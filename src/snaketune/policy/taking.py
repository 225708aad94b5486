"""A name that only the runners of earlier releases import."""

from snaketune.released import load_as_released

load_as_released(__name__)
