"""Which reader takes which estimator."""

from __future__ import annotations

from functools import partial
from typing import Any

from cfrf_formats.errors import ExportError
from cfrf_formats.readers.bagging import BAGGING, read_bagging
from cfrf_formats.readers.reading import Reading, known_as, name_of, require_fitted
from cfrf_formats.readers.sklearn_trees import TREES, count_draws, read_trees


def read_estimator(model: Any) -> Reading:
    if hasattr(model, "to_forest"):
        return _read_own(model)
    kind = known_as(model, (*TREES, *BAGGING))
    if kind is None:
        raise ExportError(f"{name_of(model)} is not a model that cfrf can export.")
    require_fitted(model)
    if kind in BAGGING:
        return read_bagging(model, [read_estimator(member) for member in model.estimators_])
    return read_trees(model)


def _read_own(model: Any) -> Reading:
    require_fitted(model)
    has_draws = hasattr(model, "estimators_samples_")
    return Reading(
        model.to_forest(), count_draws=partial(count_draws, model) if has_draws else None
    )
