"""The parts of a C-fuzzy tree, against worked examples and plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cfrf_runtime.columns import Column
from cfrf_trainer.bagging import weigh_by_loss
from cfrf_trainer.cfuzzy.cmeans import cluster, find_memberships, structurability
from cfrf_trainer.cfuzzy.contexts import assign_rows, context_memberships
from cfrf_trainer.cfuzzy.owa import Standings, aggregate, evolve
from cfrf_trainer.cfuzzy.space import MAX_CATEGORY_AXES, fewest_mantissa_bits, learn_axes
from cfrf_trainer.cfuzzy.splitting import round_mantissas

POINTS = np.array([[0.0, 1, 3, 4], [0, 0, 1, 2]])


def first_and_last(points):
    return points.T[[0, -1]].copy()


def test_c_means_example():
    prototypes, weight = first_and_last(POINTS), np.ones(4)
    assert_allclose(find_memberships(POINTS, prototypes, 2.0)[0], [1, 13 / 14, 1 / 6, 0], atol=1e-6)
    cluster(POINTS, weight, prototypes, 2.0, 1)
    assert_allclose(prototypes, [[0.500300, 0.014697], [3.582388, 1.585390]], atol=1e-6)
    assert 1 + cluster(POINTS, weight, prototypes, 2.0, 99) == 8
    assert_allclose(prototypes, [[0.502155, 0.003331], [3.520591, 1.521331]], atol=1e-6)
    memberships = find_memberships(POINTS, prototypes, 2.0)
    assert structurability(memberships, weight) == pytest.approx(0.864707, abs=1e-6)


def test_conditional_c_means_example():
    points, in_context = POINTS[:1], np.array([1, 1, 0.5, 0.25])
    prototypes = first_and_last(points)
    cluster(points, in_context**2, prototypes, 2.0, 1)
    assert_allclose(prototypes.ravel(), [0.451034, 3.154545], atol=1e-6)


@pytest.mark.parametrize("fuzzifier", [1.2, 1.5, 2.0, 3.0])
def test_a_round_of_c_means_follows_the_formulas(fuzzifier):
    rng = np.random.default_rng(0)
    points, weight, prototypes = rng.normal(size=(3, 41)), rng.random(41), rng.normal(size=(5, 3))
    distances = ((points[None] - prototypes[:, :, None]) ** 2).sum(axis=1)
    u = 1 / ((distances[:, None] / distances[None]) ** (1 / (fuzzifier - 1))).sum(axis=1)
    assert_allclose(find_memberships(points, prototypes, fuzzifier), u)
    cluster(points, weight, prototypes, fuzzifier, 1)
    pull = weight * u**fuzzifier
    assert_allclose(prototypes, pull @ points.T / pull.sum(axis=1, keepdims=True))


def test_prototypes_on_a_row_share_it_and_one_with_no_pull_stays():
    points, prototypes = np.zeros((1, 2)), np.array([[0.0], [0.0], [9.0]])
    assert_allclose(find_memberships(points, prototypes, 1.01)[:, 0], [0.5, 0.5, 0])
    cluster(points, np.ones(2), prototypes, 1.01, 5)
    assert prototypes.ravel().tolist() == [0, 0, 9]


@pytest.mark.parametrize(
    ("shape", "configuration", "expected"),
    [
        ("triangular", 1, [0.6, 0.4, 0]),
        ("trapezoidal", 1, [0.65, 0.35, 0]),
        ("gaussian", 1, [0.641713, 0.368567, 0.000827]),
        ("triangular", 1.6, [0.36, 0.04, 0]),
        ("trapezoidal", 1.6, [0.29, 0, 0]),
        ("gaussian", 1.6, [0.321213, 0.077675, 0]),
    ],
)
def test_context_examples(shape, configuration, expected):
    memberships = context_memberships(np.array([2.0]), (0, 10), 3, shape, configuration)
    assert_allclose(memberships.ravel(), expected, atol=1e-6)


def test_a_row_in_no_context_joins_the_nearest():
    y = np.array([3.0, 10.0])
    memberships = context_memberships(y, (0, 10), 3, "gaussian", 4)
    assert assign_rows(y, (0, 10), memberships).T.tolist() == [[0, 0.01, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([0.5, 0.3, 0.2], [0.657895, 0.342105]), ([1, 0, 0], [1, 0]), ([0, 0, 0], [1, 0])],
)
def test_owa_example(weights, expected):
    standings = Standings(
        parent=np.array([-1, 0, 0, 0]),
        n_children=np.array([3, 0, 0, 0]),
        value=np.array([[0.0, 0], [0, 1], [1, 0], [0, 1]]),
        rank=np.array([[0], [2], [0], [1]], np.int16),
        closeness=np.array([[1], [0.2], [0.5], [0.3]], np.float32),
    )
    found = aggregate(standings, np.array([weights], float), np.zeros(4, np.int64))
    assert_allclose(found[0], expected, atol=1e-6)


@pytest.mark.parametrize("best", [[[0.2, 0.7, 0.1], [0.5, 0, 0.5]], [[1, 0, 0], [1, 0, 0]]])
def test_the_genetic_search_finds_a_known_optimum(best):
    found = evolve(lambda genes: ((genes - best) ** 2).sum(), (2, 3), np.random.default_rng(0))
    assert_allclose(found, best, atol=0.02)
    assert_allclose(found.sum(axis=1), 1)


def test_tree_weights():
    losses = np.array([0.2, 0.6, 0.4, np.nan])
    assert_allclose(weigh_by_loss(losses, False, True), [1, 0.5, 0.75, 0.75])
    assert_allclose(weigh_by_loss(losses, False, False), [1, 1 / 3, 0.5, 11 / 18])
    assert_allclose(weigh_by_loss(losses, True, True), [1, 0.25, 0.75, 2 / 3])
    assert_array_equal(weigh_by_loss(np.array([1.0, 1.0]), False, True), [1, 1])


def test_axes_standardise_what_varies_and_fill_gaps_with_the_mean():
    columns = [Column("number"), Column("constant"), Column("colour", ("b", "g", "r"))]
    rows = np.array([[1, 5, 0], [2, 5, 1], [9, 5, 2], [4, 5, 2], [np.nan, 5, np.nan]])
    axes, precision = learn_axes(columns, rows, np.ones(5), standardize=True)
    assert (axes.column.tolist(), axes.code.tolist()) == ([0, 2, 2, 2], [-1, 0, 1, 2])
    coordinates = axes.project(rows, precision)
    assert_allclose(coordinates[:4].std(axis=0), 1, rtol=1e-6)
    assert_allclose(coordinates[4], coordinates[:4].mean(axis=0), atol=1e-6)


def test_only_the_commonest_categories_get_axes():
    codes = np.concatenate([np.arange(500), np.arange(500 - MAX_CATEGORY_AXES, 500)])
    column = Column("town", tuple(range(500)))
    axes, _ = learn_axes([column], codes[:, None] * 1.0, np.ones(len(codes)), standardize=True)
    assert_array_equal(axes.code, codes[500:])


@pytest.mark.parametrize(
    ("offset", "unit", "expected"),
    [(0, 1, "float32"), (2000, 10, "float32"), (1e6, 1, "float64"), (0, 1e-50, "float64")],
)
def test_float64_is_used_only_where_float32_would_blur(offset, unit, expected):
    rows = offset + unit * np.random.default_rng(0).normal(size=(100, 1))
    assert learn_axes([Column("x")], rows, np.ones(100), standardize=True)[1] == expected


@pytest.mark.parametrize("bits", [1, 7, 23])
def test_rounded_prototypes_leave_the_low_bits_empty(bits):
    values = np.random.default_rng(0).normal(size=(45, 9)) * 0.1 ** np.arange(45)[:, None]
    rounded = round_mantissas(values, 9, bits)
    assert not np.any(rounded.view(np.uint32) % (1 << (23 - bits)))
    assert_allclose(rounded, values, rtol=2.0 ** -(bits + 1), atol=1e-30)


def test_tight_clusters_far_from_the_centre_get_more_bits():
    noise = np.random.default_rng(0).normal(size=(5000, 1)).astype(np.float32)
    assert fewest_mantissa_bits(noise) == 7
    assert fewest_mantissa_bits(np.sign(noise) + noise / 1000) >= 16
