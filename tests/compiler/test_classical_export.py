"""Classical trees, alone and bagged, through cfrf-train and into every format."""

import pickle
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.ensemble import BaggingClassifier, BaggingRegressor

import cfrf
import cfrf_runtime
import cfrf_trainer
from cfrf.commands.train import main as train
from tests.mixed_table import mixed_table

NAMES = [f"{name}Classifier" for name in ("ID3", "C45", "CART", "CHAID", "SLIQ", "SPRINT")]
NAMES += ["CARTRegressor", "CHAIDRegressor"]


def answers(model, X, has_classes):
    return model.predict_proba(X) if has_classes else np.ravel(model.predict(X))


@pytest.mark.parametrize("suffix", [".cfrf", ".onnx", ".c"])
@pytest.mark.parametrize("name", ["ID3Classifier", "C45Classifier", "CARTRegressor"])
def test_a_tree_exports_and_is_verified(name, suffix, tmp_path):
    if suffix == ".c" and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    tree = getattr(cfrf_trainer, name)()
    X, y = mixed_table(200, 0, is_classifier(tree))
    report = cfrf.export(tree.fit(X, y), tmp_path / f"tree{suffix}", X=X, y=y)
    assert report.n_splits >= 5
    assert (tmp_path / f"tree{suffix}").stat().st_size > 0


@pytest.mark.parametrize("name", NAMES)
def test_a_bagged_tree_exports_and_prunes(name, tmp_path):
    member = getattr(cfrf_trainer, name)()
    has_classes = is_classifier(member)
    X, y = mixed_table(200, 0, has_classes)
    bagging = BaggingClassifier if has_classes else BaggingRegressor
    bag = bagging(member, 5, max_features=0.8, random_state=0).fit(X, y)
    cfrf.export(bag, tmp_path / "all.cfrf")
    new = mixed_table(100, 1)[0]
    exported = cfrf_runtime.load(tmp_path / "all.cfrf")
    assert_allclose(answers(exported, new, has_classes), answers(bag, new, has_classes), atol=2e-5)
    assert cfrf.export(bag, tmp_path / "few.cfrf", X=X, y=y, method="club", trees=2).n_trees == 2


@pytest.mark.parametrize("model", ["id3", "c45", "cart", "chaid", "sliq", "sprint"])
def test_cfrf_train_grows_each(model, tmp_path):
    X, y = mixed_table(200, 0)
    X.assign(band=y).to_csv(tmp_path / "rows.csv", index=False)
    arguments = [tmp_path / "rows.csv", "--target", "band", "-o", tmp_path / "model.pkl"]
    result = CliRunner().invoke(train, [*map(str, arguments), "--model", model, "--pruning", "ebp"])
    assert result.exit_code == 0, result.output
    tree = pickle.loads((tmp_path / "model.pkl").read_bytes())
    assert (type(tree).__name__.lower(), tree.pruning) == (f"{model}classifier", "ebp")
