"""What the readers of single estimators share: their result, and how they know their models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrf_formats.errors import ExportError
from cfrf_formats.forest import Column, Forest
from cfrf_runtime.answers import Answers
from cfrf_runtime.columns import Label, unnamed_columns

_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_ANSWERING_METHODS = ("predict", "predict_proba", "decision_function", "transform")


@dataclass(frozen=True, eq=False)
class Reading:
    """An estimator without the steps before it. The callables take what its `predict` takes."""

    forest: Forest
    find_leaves: Callable[[int, Any], NDArray[np.int64]] | None = None
    count_draws: Callable[[], NDArray[np.int32]] | None = None
    sums_in_float32: bool = False
    #: The columns that must arrive with pandas' category dtype.
    pandas_categories: frozenset[int] = frozenset()
    #: For a model that does not answer as a scikit-learn estimator does.
    predict: Callable[[Any], Answers] | None = None


def name_of(model: object) -> str:
    return type(model).__name__


def known_as(model: object, names: Container[str]) -> str | None:
    """Return which of the library classes `names` the model is, without importing any library.

    A subclass counts only while it answers with its parent's code.
    """
    for parent in type(model).__mro__:
        if parent.__name__ in names and parent.__module__.partition(".")[0] in _LIBRARIES:
            _refuse_overrides(model, parent)
            return parent.__name__
    return None


def _refuse_overrides(model: object, parent: type) -> None:
    for method in _ANSWERING_METHODS:
        inherited = inspect.getattr_static(parent, method, None)
        if inherited is not None and inspect.getattr_static(model, method) is not inherited:
            raise ExportError(
                f"{name_of(model)} replaces the {method} of {parent.__name__} with its own code, "
                f"which cannot be exported. Export a plain {parent.__name__}, and do the rest in "
                "your application."
            )


def require_fitted(model: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        raise ExportError(
            f"{name_of(model)} is not fitted. Call its fit method before you save or export it."
        ) from None


def plain_values(values: Iterable[Any], what: str) -> tuple[Label, ...]:
    """Return labels or categories as the Python values that a model file can hold."""
    plain = []
    for value in values:
        is_scalar = isinstance(value, np.number | np.bool_ | np.character)
        plain.append(value.item() if is_scalar and value.dtype.kind != "m" else value)
        if not isinstance(plain[-1], Label):
            raise ExportError(
                f"{what} include {value!r}, a {name_of(value)}. A model file holds text, numbers "
                "and booleans: convert them to one of those and fit again."
            )
    return tuple(plain)


def classes_of(model: Any) -> tuple[Label, ...] | None:
    """Return a classifier's labels, or None for a regressor."""
    if not hasattr(model, "classes_"):
        return None
    if np.ndim(model.classes_[0]):
        raise ExportError(
            f"{name_of(model)} predicts {len(model.classes_)} labels for each row, and an exported "
            "classifier predicts one. Fit and export a classifier for each label."
        )
    return plain_values(model.classes_, f"the labels of {name_of(model)}")


def number_columns(
    names: Iterable[str] | None, count: int, allows_missing: bool = True
) -> tuple[Column, ...]:
    columns = unnamed_columns(count) if names is None else (Column(str(name)) for name in names)
    return tuple(column._replace(allows_missing=allows_missing) for column in columns)


def inputs_of(model: Any) -> dict[str, Any]:
    """Return the `columns` and `named` of a Forest for a scikit-learn estimator of numbers."""
    from sklearn.utils import get_tags

    names = getattr(model, "feature_names_in_", None)
    allows_missing = get_tags(model).input_tags.allow_nan
    columns = number_columns(names, model.n_features_in_, allows_missing)
    return {"columns": columns, "named": names is not None}
