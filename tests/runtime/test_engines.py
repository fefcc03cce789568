"""Both engines against the plain walker, for every kind of split and way of combining."""

import numpy as np
import pytest

from cfrf_formats.writers.cfrf import write_cfrf
from cfrf_runtime import load
from cfrf_runtime.model import predict_encoded
from tests.random_forests import FAMILIES, awkward_rows, random_forest
from tests.walker import walk

ENGINES = ("c", "numpy")


def assert_agree(found, expected, tolerance):
    scale = max(1, np.abs(expected.values).max())
    np.testing.assert_allclose(found.values, expected.values, rtol=0, atol=tolerance * scale)
    if expected.labels is not None:
        best = np.sort(expected.values, axis=1)
        is_clear = best[:, -1] - best[:, -2] > tolerance
        np.testing.assert_array_equal(found.labels[is_clear], expected.labels[is_clear])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", [0, 1])
def test_engines_agree_with_the_walker(family, seed):
    forest = random_forest(family, seed)
    rows = awkward_rows(forest, 40, seed)
    expected, data = walk(forest, rows), write_cfrf(forest)
    for engine in ENGINES:
        assert_agree(predict_encoded(load(data, engine=engine), rows), expected, 1e-6)
