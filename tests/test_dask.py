"""Training and scoring on two worker processes give the serial results."""

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.datasets import load_wine

import cfrf
import cfrf_runtime
import cfrf_trainer

X, y = load_wine(return_X_y=True, as_frame=True)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as connected:
        yield connected


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("name", ["CFuzzyForestClassifier", "FuzzyForestClassifier"])
def test_training_through_joblib(client, name):
    forest = getattr(cfrf_trainer, name)(n_estimators=8, random_state=0)
    serial, before = clone(forest).fit(X, y), tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        spread = forest.set_params(n_jobs=-1).fit(X, y)
    assert tasks_run(client) > before
    np.testing.assert_array_equal(spread.predict_proba(X), serial.predict_proba(X))


def test_scoring_through_map_partitions(client, tmp_path):
    forest = cfrf_trainer.CFuzzyForestClassifier(n_estimators=8, random_state=0).fit(X, y)
    cfrf.export(forest, tmp_path / "model.cfrf")
    model, before = cfrf_runtime.load(tmp_path / "model.cfrf"), tasks_run(client)

    def score(part, model):
        return pd.Series(model.predict(part), index=part.index)

    table = dd.from_pandas(X, npartitions=4)
    scored = table.map_partitions(score, model, meta=(None, "int64")).compute()
    assert tasks_run(client) > before
    np.testing.assert_array_equal(scored, forest.predict(X))
