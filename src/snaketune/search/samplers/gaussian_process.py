"""scikit-learn's Gaussian process with a Matérn 5/2 kernel, fitted under priors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from snaketune.search.samplers.layout import Array, Indices

# Log-normal priors. With a few dozen results the likelihood alone writes whole axes off.
_LENGTH_SPREAD = 1.0
_VARIANCE = 1.0
_VARIANCE_SPREAD = 1.5
_NOISE = 1e-3
_NOISE_SPREAD = 3.0
_MOST_DEVIATIONS = 4.0
_FIT_STEPS = 15
# The kernel's gradient holds trials * trials * columns numbers, and takes most of a fit's time.
_LARGEST_GRADIENT = 250_000


@dataclass(frozen=True)
class GaussianProcess:
    inputs: Array
    targets: Array
    lengths: Array
    """One for each column of `inputs`."""
    mean: float
    variance: float
    noise: float
    """As a share of `variance`."""
    uncertainties: Array
    """The variance that each target has on top of the noise."""

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the function, without its noise."""
        if not len(inputs):
            return np.empty(0), np.empty(0)
        mean, deviation = self._regressor.predict(inputs / self.lengths, return_std=True)
        return self.mean + mean, math.sqrt(self.variance) * np.maximum(deviation, 1e-6)

    def predict_mean(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty(0)
        return np.asarray(self.mean + self._regressor.predict(inputs / self.lengths))

    def believing(self, inputs: Array, targets: Array) -> "GaussianProcess":
        """Return this process after it has also seen `targets`, without fitting it again."""
        return replace(
            self,
            inputs=np.vstack([self.inputs, inputs]),
            targets=np.concatenate([self.targets, targets]),
            uncertainties=np.pad(self.uncertainties, (0, len(targets))),
        )

    @cached_property
    def _regressor(self) -> Any:
        noise = self.noise + self.uncertainties / self.variance
        regressor = GaussianProcessRegressor(Matern(nu=2.5), alpha=noise, optimizer=None)
        return regressor.fit(self.inputs / self.lengths, self.targets - self.mean)


def fit(
    inputs: Array,
    targets: Array,
    axes: Indices,
    expected: Array,
    uncertainties: Array | None = None,
) -> GaussianProcess:
    """Return the most probable process for the data.

    `axes` gives each column's axis, and `expected` the prior length scale of each axis.
    """
    centre = np.log([_VARIANCE, *expected, _NOISE])
    spread = np.array([_VARIANCE_SPREAD, *[_LENGTH_SPREAD] * len(expected), _NOISE_SPREAD])
    # The kernel has a length for each column, and the columns of one choice share theirs.
    owners = np.array([0, *(axes + 1), len(centre) - 1])

    def most_probable(negative_log_likelihood: Callable[[Array], Any], *_: Any, **__: Any) -> Any:
        def cost(deviations: Array) -> tuple[float, Array]:
            value, gradient = negative_log_likelihood((centre + spread * deviations)[owners])
            pull = np.bincount(owners, gradient, len(centre)) * spread
            return value + deviations @ deviations / 2, pull + deviations

        found = minimize(
            cost,
            np.zeros(len(centre)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)] * len(centre),
            options={"maxiter": _FIT_STEPS, "maxfun": _FIT_STEPS, "ftol": 1e-3},
        )
        return (centre + spread * found.x)[owners], found.fun

    # The optimiser has bounds of its own; scikit-learn would warn of every fit near these.
    free = (1e-300, 1e300)
    shape = Matern(np.ones(len(axes)), free, nu=2.5)
    kernel = ConstantKernel(1.0, free) * shape + WhiteKernel(1.0, free)
    most = min(len(inputs), math.isqrt(_LARGEST_GRADIENT // len(axes)))
    subset = np.linspace(0, len(inputs) - 1, most).astype(int)
    mean = float(targets.mean())
    uncertainties = np.zeros(len(inputs)) if uncertainties is None else uncertainties
    regressor = GaussianProcessRegressor(
        kernel, alpha=uncertainties[subset] + 1e-10, optimizer=most_probable
    )
    regressor.fit(inputs[subset], targets[subset] - mean)
    variance, *lengths, noise = np.exp(regressor.kernel_.theta)
    return GaussianProcess(
        inputs,
        targets,
        np.array(lengths),
        mean,
        variance,
        max(noise / variance, 1e-8),
        uncertainties,
    )
