"""A pickle must open in every later release, so it may name only classes that will not change."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import cfrf_trainer
from cfrf_trainer import CFuzzyForestClassifier, CFuzzyForestRegressor

STABLE = {
    "cfrf_runtime.columns.Column",
    "cfrf_trainer.cfuzzy.nodes.Nodes",
    "cfrf_trainer.classical.nodes.Nodes",
}


class StrictUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_plain = module.startswith("numpy") or name in cfrf_trainer.__all__
        assert is_plain or f"{module}.{name}" in STABLE
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", cfrf_trainer.__all__)
def test_a_pickle_holds_only_arrays_builtins_and_stable_classes(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"load": rng.integers(5, size=60), "line": rng.choice(list("abc"), 60)})
    model = getattr(cfrf_trainer, name)()
    forest = (CFuzzyForestClassifier if is_classifier(model) else CFuzzyForestRegressor)(4)
    wanted = {"n_estimators": 3, "oob_score": True, "n_contexts": 2, "pruning": "rep"}
    wanted |= {"estimator": forest, "method": "dp", "distance_decile": 5, "random_state": 0}
    model.set_params(**{key: wanted[key] for key in wanted.keys() & model.get_params()})
    model.fit(X, X["load"] // 2 + (X["line"] == "a"))
    opened = StrictUnpickler(io.BytesIO(pickle.dumps(model))).load()
    np.testing.assert_array_equal(opened.predict(X), model.predict(X))
