"""scikit-learn estimators that grow trees, prune them and select among them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfrf_trainer.cfuzzy.forest import CFuzzyForestClassifier, CFuzzyForestRegressor
    from cfrf_trainer.cfuzzy.tree import CFuzzyTreeClassifier, CFuzzyTreeRegressor
    from cfrf_trainer.classical.estimators import (
        C45Classifier,
        CARTClassifier,
        CARTRegressor,
        CHAIDClassifier,
        CHAIDRegressor,
        ID3Classifier,
        SLIQClassifier,
        SPRINTClassifier,
    )
    from cfrf_trainer.ensemble.estimators import PrunedEnsembleClassifier, PrunedEnsembleRegressor
    from cfrf_trainer.fuzzy.forest import FuzzyForestClassifier

__all__ = [
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "CFuzzyForestClassifier",
    "CFuzzyForestRegressor",
    "CFuzzyTreeClassifier",
    "CFuzzyTreeRegressor",
    "CHAIDClassifier",
    "CHAIDRegressor",
    "FuzzyForestClassifier",
    "ID3Classifier",
    "PrunedEnsembleClassifier",
    "PrunedEnsembleRegressor",
    "SLIQClassifier",
    "SPRINTClassifier",
]

# Each is imported on first use, since numba and scikit-learn are slow to load.
_MODULES = {
    "C45Classifier": "classical.estimators",
    "CARTClassifier": "classical.estimators",
    "CARTRegressor": "classical.estimators",
    "CFuzzyForestClassifier": "cfuzzy.forest",
    "CFuzzyForestRegressor": "cfuzzy.forest",
    "CFuzzyTreeClassifier": "cfuzzy.tree",
    "CFuzzyTreeRegressor": "cfuzzy.tree",
    "CHAIDClassifier": "classical.estimators",
    "CHAIDRegressor": "classical.estimators",
    "FuzzyForestClassifier": "fuzzy.forest",
    "ID3Classifier": "classical.estimators",
    "PrunedEnsembleClassifier": "ensemble.estimators",
    "PrunedEnsembleRegressor": "ensemble.estimators",
    "SLIQClassifier": "classical.estimators",
    "SPRINTClassifier": "classical.estimators",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
