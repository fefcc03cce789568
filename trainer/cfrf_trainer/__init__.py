"""scikit-learn estimators that grow trees, prune them and select among them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfrf_trainer.cfuzzy.forest import CFuzzyForestClassifier, CFuzzyForestRegressor
    from cfrf_trainer.cfuzzy.tree import CFuzzyTreeClassifier, CFuzzyTreeRegressor
    from cfrf_trainer.ensemble.estimators import PrunedEnsembleClassifier, PrunedEnsembleRegressor

__all__ = [
    "CFuzzyForestClassifier",
    "CFuzzyForestRegressor",
    "CFuzzyTreeClassifier",
    "CFuzzyTreeRegressor",
    "PrunedEnsembleClassifier",
    "PrunedEnsembleRegressor",
]

# Each is imported on first use, since numba and scikit-learn are slow to load.
_MODULES = {
    "CFuzzyForestClassifier": "cfuzzy.forest",
    "CFuzzyForestRegressor": "cfuzzy.forest",
    "CFuzzyTreeClassifier": "cfuzzy.tree",
    "CFuzzyTreeRegressor": "cfuzzy.tree",
    "PrunedEnsembleClassifier": "ensemble.estimators",
    "PrunedEnsembleRegressor": "ensemble.estimators",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
