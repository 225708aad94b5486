"""Tuning tasks with mixed spaces, on the data that ships with scikit-learn."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from sklearn import datasets, metrics, preprocessing
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR
from sweeps import Task

from snaketune.params import Params
from snaketune.search.pareto import Losses

_SCALERS = {
    "standard": preprocessing.StandardScaler,
    "minmax": preprocessing.MinMaxScaler,
    "robust": preprocessing.RobustScaler,
}
_SCALER = {"choice": list(_SCALERS)}
_KERNEL = {
    "choice": [
        {"kernel": "linear"},
        {"kernel": "rbf", "gamma": {"loguniform": [1e-5, 10]}},
        {
            "kernel": "poly",
            "gamma": {"loguniform": [1e-4, 1]},
            "degree": {"randint": [2, 5]},
            "coef0": {"uniform": [0, 2]},
        },
    ]
}


@cache
def _split(data: str) -> list[Any]:
    inputs, targets = getattr(datasets, f"load_{data}")(return_X_y=True)
    size = min(300, len(inputs) // 2)
    return list(train_test_split(inputs, targets, train_size=size, random_state=0))


def _task(
    name: str, data: str, space: dict[str, Any], build: Callable[..., Any], score: str
) -> Task:
    def evaluate(params: Params) -> Losses:
        train, test, train_targets, targets = _split(data)
        with warnings.catch_warnings(action="ignore"):
            try:
                model = build(**params).fit(train, train_targets)
                if score == "log loss":
                    loss = metrics.log_loss(targets, model.predict_proba(test))
                elif score == "error":
                    loss = 1 - model.score(test, targets)
                else:
                    loss = metrics.root_mean_squared_error(targets, model.predict(test))
            except ValueError:  # the training diverged
                return ()
        return (float(loss),) if np.isfinite(loss) else ()

    return Task(name, space, evaluate)


def _svr(scaler: str, kernel: Params, **rest: Any) -> Any:
    return make_pipeline(_SCALERS[scaler](), SVR(max_iter=5000, **kernel, **rest))


def _svc(scaler: str, kernel: Params, **rest: Any) -> Any:
    return make_pipeline(_SCALERS[scaler](), SVC(max_iter=5000, **kernel, **rest))


def _sgd(scaler: str, features: int, **rest: Any) -> Any:
    model = SGDClassifier("log_loss", penalty="elasticnet", max_iter=30, random_state=0, **rest)
    return make_pipeline(_SCALERS[scaler](), SelectKBest(k=features), model)


def _mlp(scaler: str, width: int, solver: Params, **rest: Any) -> Any:
    model = MLPClassifier((width,), max_iter=10, random_state=0, **solver, **rest)
    return make_pipeline(_SCALERS[scaler](), model)


def _boosting(**params: Any) -> Any:
    return GradientBoostingRegressor(random_state=0, **params)


TASKS = [
    _task(
        "svr-diabetes",
        "diabetes",
        {
            "scaler": _SCALER,
            "kernel": _KERNEL,
            "C": {"loguniform": [1e-2, 1e4]},
            "epsilon": {"loguniform": [0.1, 100]},
        },
        _svr,
        "rmse",
    ),
    _task(
        "sgd-cancer",
        "breast_cancer",
        {
            "scaler": _SCALER,
            "features": {"randint": [1, 30]},
            "alpha": {"loguniform": [1e-7, 1]},
            "l1_ratio": {"uniform": [0, 1]},
            "learning_rate": {"choice": ["constant", "invscaling", "adaptive"]},
            "eta0": {"loguniform": [1e-4, 10]},
            "average": {"choice": [False, True]},
        },
        _sgd,
        "log loss",
    ),
    _task(
        "mlp-digits",
        "digits",
        {
            "scaler": _SCALER,
            "width": {"loguniform": [8, 128], "type": "int"},
            "activation": {"choice": ["relu", "tanh", "logistic"]},
            "alpha": {"loguniform": [1e-6, 10]},
            "batch_size": {"choice": [32, 64, 128]},
            "learning_rate_init": {"loguniform": [1e-4, 1]},
            "solver": {
                "choice": [
                    {"solver": "adam", "beta_1": {"uniform": [0.5, 0.99]}},
                    {"solver": "sgd", "momentum": {"uniform": [0, 0.99]}},
                ]
            },
        },
        _mlp,
        "log loss",
    ),
    _task(
        "svc-digits",
        "digits",
        {"scaler": _SCALER, "kernel": _KERNEL, "C": {"loguniform": [1e-3, 1e3]}},
        _svc,
        "error",
    ),
    _task(
        "boosting-diabetes",
        "diabetes",
        {
            "n_estimators": {"quniform": [5, 50, 5]},
            "learning_rate": {"loguniform": [1e-3, 1]},
            "max_depth": {"randint": [1, 6]},
            "min_samples_leaf": {"loguniform": [1, 64], "type": "int"},
            "subsample": {"uniform": [0.3, 1]},
            "max_features": {"choice": ["sqrt", 0.6, 1.0]},
            "loss": {"choice": ["squared_error", "absolute_error"]},
        },
        _boosting,
        "rmse",
    ),
]
