"""scikit-learn estimators that grow trees, prune them and select among them."""

from typing import TYPE_CHECKING

from cfrf_formats.lazy import lazy_names

if TYPE_CHECKING:
    from cfrf_trainer.cfuzzy.forest import CFuzzyForestClassifier as CFuzzyForestClassifier
    from cfrf_trainer.cfuzzy.forest import CFuzzyForestRegressor as CFuzzyForestRegressor
    from cfrf_trainer.cfuzzy.tree import CFuzzyTreeClassifier as CFuzzyTreeClassifier
    from cfrf_trainer.cfuzzy.tree import CFuzzyTreeRegressor as CFuzzyTreeRegressor
    from cfrf_trainer.classical.estimators import C45Classifier as C45Classifier
    from cfrf_trainer.classical.estimators import CARTClassifier as CARTClassifier
    from cfrf_trainer.classical.estimators import CARTRegressor as CARTRegressor
    from cfrf_trainer.classical.estimators import CHAIDClassifier as CHAIDClassifier
    from cfrf_trainer.classical.estimators import CHAIDRegressor as CHAIDRegressor
    from cfrf_trainer.classical.estimators import ID3Classifier as ID3Classifier
    from cfrf_trainer.classical.estimators import SLIQClassifier as SLIQClassifier
    from cfrf_trainer.classical.estimators import SPRINTClassifier as SPRINTClassifier
    from cfrf_trainer.ensemble.estimators import (
        PrunedEnsembleClassifier as PrunedEnsembleClassifier,
    )
    from cfrf_trainer.ensemble.estimators import PrunedEnsembleRegressor as PrunedEnsembleRegressor
    from cfrf_trainer.fuzzy.forest import FuzzyForestClassifier as FuzzyForestClassifier

__all__, __getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".cfuzzy.forest": ["CFuzzyForestClassifier", "CFuzzyForestRegressor"],
        ".cfuzzy.tree": ["CFuzzyTreeClassifier", "CFuzzyTreeRegressor"],
        ".classical.estimators": [
            "C45Classifier",
            "CARTClassifier",
            "CARTRegressor",
            "CHAIDClassifier",
            "CHAIDRegressor",
            "ID3Classifier",
            "SLIQClassifier",
            "SPRINTClassifier",
        ],
        ".ensemble.estimators": ["PrunedEnsembleClassifier", "PrunedEnsembleRegressor"],
        ".fuzzy.forest": ["FuzzyForestClassifier"],
    },
)
