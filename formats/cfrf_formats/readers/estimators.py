"""Which reader takes which estimator."""

from __future__ import annotations

from functools import partial
from typing import Any

from cfrf_formats.errors import ExportError
from cfrf_formats.readers.bagging import BAGGING, read_bagging
from cfrf_formats.readers.lightgbm import LIGHTGBM, read_lightgbm
from cfrf_formats.readers.reading import Reading, known_as, name_of, require_fitted
from cfrf_formats.readers.sklearn_boosting import (
    GRADIENT_BOOSTING,
    HIST_BOOSTING,
    read_gradient_boosting,
    read_hist_boosting,
)
from cfrf_formats.readers.sklearn_trees import TREES, count_draws, read_trees
from cfrf_formats.readers.xgboost import XGBOOST, read_xgboost

_KINDS = (*TREES, *BAGGING, *GRADIENT_BOOSTING, *HIST_BOOSTING, *XGBOOST, *LIGHTGBM, "Booster")

#: What to do about wrappers whose inner model may well be one that we read.
_WAYS_OUT = {
    "Pipeline": "Put its steps before the ensemble, and not inside each member.",
    "BaseThresholdClassifier": (
        "It moves the decision threshold: export its estimator_, and compare the probability with "
        "that threshold in your application."
    ),
    "CalibratedClassifierCV": (
        "Export the model inside it, and calibrate its probabilities in your application."
    ),
    "TransformedTargetRegressor": (
        "Export its regressor_, and apply the inverse transform in your application."
    ),
}
_SUPPORTED = (
    "cfrf reads scikit-learn's decision trees, random forests, extra trees, Bagging, "
    "GradientBoosting and HistGradientBoosting; XGBoost; LightGBM; and its own estimators."
)


def read_estimator(model: Any, sparse_input: bool = False) -> Reading:
    if hasattr(model, "to_forest"):
        return _read_own(model)
    kind = known_as(model, _KINDS)
    if kind is None:
        way_out = _WAYS_OUT.get(known_as(model, _WAYS_OUT) or "", _SUPPORTED)
        raise ExportError(f"{name_of(model)} is not a model that can be exported. {way_out}")
    if kind != "Booster":
        require_fitted(model)
    if kind in TREES:
        return read_trees(model, sparse_input)
    if kind in BAGGING:
        try:
            members = [read_estimator(member, sparse_input) for member in model.estimators_]
        except ExportError as error:
            raise ExportError(f"as a member of {name_of(model)}, {error}") from None
        return read_bagging(model, members)
    if kind in GRADIENT_BOOSTING:
        return read_gradient_boosting(model)
    if kind in HIST_BOOSTING:
        return read_hist_boosting(model)
    if kind in XGBOOST or hasattr(model, "save_raw"):
        return read_xgboost(model)
    return read_lightgbm(model, sparse_input)


def _read_own(model: Any) -> Reading:
    require_fitted(model)
    has_draws = getattr(model, "bootstrap", True) and hasattr(model, "estimators_samples_")
    draws = partial(count_draws, model) if has_draws else None
    is_optimistic = getattr(model, "oob_is_optimistic_", False)
    return Reading(model.to_forest(), count_draws=draws, oob_is_optimistic=is_optimistic)
