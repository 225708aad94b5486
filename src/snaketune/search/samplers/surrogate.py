"""A model of the results in one region, and what it promises for a candidate there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from snaketune.search.samplers.gaussian_process import fit
from snaketune.search.samplers.layout import Array, Features, Layout

_LENGTH = 0.4
# The power of the chance of success. Where all fails, no result ever refutes a bold forecast.
_CAUTION = 3


@dataclass(frozen=True)
class Evidence:
    """Rows of a layout, by what is known of them. Pruned trials are among the `scored`."""

    scored: Array
    losses: Array
    failed: Array
    open: Array


class Surrogate:
    def __init__(self, layout: Layout, evidence: Evidence, widths: Array) -> None:
        """`widths` is the region's extent on each axis, which sets the expected length scales."""
        known = np.vstack([evidence.scored, evidence.failed, evidence.open])
        self._features = features = Features(layout, known)
        scored, failed = features.of(evidence.scored), features.of(evidence.failed)
        expected = _LENGTH * np.sqrt(layout.width) * widths
        targets = _warped(evidence.losses)
        model = fit(scored, targets, features.columns, expected)
        # A trial in flight is believed to end as predicted, so that nothing is gained beside it.
        pending = features.of(evidence.open)
        fitted = model.predict(np.vstack([scored, pending]))[0]
        self._best = fitted.min()
        # A failure may be the machine's fault, so it counts only as no improvement there. Where
        # failures gather is left to a second model, which can take scattered ones for noise.
        believed = [fitted[len(scored) :], np.maximum(model.predict(failed)[0], self._best)]
        self._model = model.believing(np.vstack([pending, failed]), np.concatenate(believed))
        self._success = None
        if len(failed):
            outcomes = np.repeat([1.0, -1.0], [len(scored), len(failed)])
            self._success = fit(np.vstack([scored, failed]), outcomes, features.columns, expected)

    def promise(self, rows: Array) -> Array:
        """The logarithm of the expected improvement, lowered where failure is likely."""
        inputs = self._features.of(rows)
        mean, deviation = self._model.predict(inputs)
        promise: Array = np.log(deviation) + _log_improvement((self._best - mean) / deviation)
        if self._success:
            mean, deviation = self._success.predict(inputs)
            noise = self._success.noise * self._success.variance
            promise += _CAUTION * log_ndtr(mean / np.sqrt(deviation**2 + noise))
        return promise


def _warped(losses: Array) -> Array:
    """Keeps the differences among good results, and flattens those among diverged ones."""
    excess = losses - losses.min()
    if not excess.any():
        return np.zeros(len(losses))
    excess /= excess.max()
    typical = max(np.median(excess[excess > 0]), 1e-300)
    warped = np.log(excess + typical) - np.log(typical)
    middle = np.log(2)
    warped = np.minimum(warped, middle + np.log1p(np.maximum(warped - middle, 0)))
    return np.asarray((warped - warped.mean()) / warped.std())


def _log_improvement(z: Array) -> Array:
    """log(pdf(z) + z cdf(z)) of the standard normal, in a form that does not underflow."""
    low, high = np.clip(z, -1e6, 0), np.maximum(z, 0)
    root = np.sqrt(2 * np.pi)
    below = -(low**2) / 2 + np.log(1 / root + low * erfcx(-low / np.sqrt(2)) / 2)
    above = np.log(np.exp(-(high**2) / 2) / root + high * ndtr(high))
    return np.asarray(np.where(z < 0, below, above))
