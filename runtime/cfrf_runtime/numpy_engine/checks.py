"""What makes an image valid. `core/open.c` accepts and refuses the same images."""

from __future__ import annotations

from typing import Any

import numpy as np

from cfrf_runtime import layout
from cfrf_runtime.columns import Label
from cfrf_runtime.layout import Array, Flag, Kernel, Kind, Link, Pool
from cfrf_runtime.numpy_engine.image import Image
from cfrf_runtime.schema import Schema

_REAL_ARRAYS = (
    Array.TEST_OPERAND,
    Array.MISSING_RANGE,
    Array.AXIS_CENTRE,
    Array.AXIS_SCALE,
    Array.KNOTS,
)


def check_image(image: Image) -> None:
    """Raise ValueError unless no index can leave the image and every walk ends."""
    _check_header(image)
    _check_widths(image)
    _check_lengths(image)
    _check_shape(image)
    _check_leaves(image)
    with np.errstate(all="ignore"):
        _check_axes(image)
        _check_partitions(image)
        _check_splits(image)
    _check_work(image)


def check_metadata(image: Image, schema: Schema, classes: tuple[Label, ...] | None) -> None:
    n_classes = image.n_values if image.has(Flag.CLASSIFIER) else None
    _require(
        image.column_codes.tolist() == [column.n_codes for column in schema.columns]
        and n_classes == (None if classes is None else len(classes)),
        "its metadata does not match its image",
    )


def _require(holds: Any, otherwise: str) -> None:
    if not np.all(holds):
        raise ValueError(otherwise)


def _check_header(image: Image) -> None:
    _require(
        image.present >> len(Array) == 0
        and image.flag_word >> layout.FLAG_WORD_BITS == 0
        and image.field("link") <= max(Link)
        and image.field("kernel") <= max(Kernel)
        and image.field("distance_decile") <= 10
        and image.field("quality_decile") <= 9
        and 1 <= image.leaf_width <= image.n_outputs
        and 1e-300 <= image.divisor <= 1e300,
        "the header is invalid",
    )
    _require(
        1 <= image.n_columns <= layout.MAX_COLUMNS
        and image.n_axes <= layout.MAX_COLUMNS
        and 1 <= image.n_trees <= layout.MAX_TREES,
        "it is past a limit of size",
    )


def _check_widths(image: Image) -> None:
    widest = dict.fromkeys(Array, 32)
    widest |= dict.fromkeys(_REAL_ARRAYS, 64 if image.has(Flag.FLOAT64) else 32)
    widest |= {Array.ENTRY_VALUE: 64, Array.BIAS: 64, Array.IS_SPLIT: 1, Array.CATEGORY_BITS: 1}
    widest |= dict.fromkeys(
        (Array.TEST_MISSING, Array.COLUMN_CODES, Array.AXIS_CODE, Array.TREE_QUALITY), 24
    )
    _require([image.width[array] <= widest[array] for array in Array], "an array is too wide")


def _check_lengths(image: Image) -> None:
    """An array is absent, or has the length that the others imply."""
    lengths = {
        Array.FIRST_CHILD: image.n_splits + 1,
        Array.SPLIT_TEST: image.n_splits,
        Array.LEAF_ROW: image.n_leaves,
        Array.ENTRY_OUTPUT: image.count[Array.ENTRY_VALUE],
        Array.BIAS: image.n_outputs,
        Array.COLUMN_CODES: image.n_columns,
        Array.MISSING_RANGE: 2 * image.n_columns,
        Array.ANCHORS: image.n_leaves * image.n_axes,
        Array.CROSSOVER_START: image.n_columns + 1,
        Array.TREE_CENTRE: image.n_trees * image.n_axes,
        Array.PARAMETERS: 2,
        Array.SPLITS_BEFORE: (image.n_nodes + 31) // 32,
    }
    for arrays, length in (
        ((Array.TEST_KIND, Array.TEST_COLUMN, Array.TEST_MISSING), image.n_tests),
        ((Array.TREE_WEIGHT, Array.TREE_OUTPUT, Array.TREE_QUALITY), image.n_trees),
        ((Array.AXIS_CODE, Array.AXIS_CENTRE, Array.AXIS_SCALE, Array.AXIS_FILL), image.n_axes),
    ):
        lengths |= dict.fromkeys(arrays, length)
    _require(
        [image.count[array] in (0, length) for array, length in lengths.items()],
        "an array has the wrong length",
    )


def _check_shape(image: Image) -> None:
    problem = "its nodes do not form trees"
    # What can be told from counts comes first: unpacked, a node takes hundreds of times its bit.
    if not image.count[Array.FIRST_CHILD]:
        _require(image.n_nodes == image.n_trees + 2 * image.n_splits, problem)
    stated = image.integers(Array.SPLITS_BEFORE) if image.count[Array.SPLITS_BEFORE] else 0
    _require(stated == image.splits_before_word[:-1], problem)
    first_child = image.first_child
    _require(first_child[0] == image.n_trees and first_child[-1] == image.n_nodes, problem)
    _require(image.n_children >= 1, problem)
    _require(first_child[:-1] > np.flatnonzero(image.is_split), problem)
    _require(count_levels(image) <= layout.MAX_DEPTH, "it is past a limit of size")


def count_levels(image: Image) -> int:
    """Return the most splits on any path, or one more than the limit."""
    depth, level_end = 0, image.n_trees
    while level_end < image.n_nodes and depth <= layout.MAX_DEPTH:
        depth, level_end = depth + 1, image.first_child[image.splits_before[level_end]]
    return depth


def _check_leaves(image: Image) -> None:
    problem = "a leaf is invalid"
    starts, n_entries = image.entry_start, image.count[Array.ENTRY_VALUE]
    _require(starts[0] == 0 and starts[-1] == n_entries, problem)
    _require((np.diff(starts) >= 0) & (np.diff(starts) <= image.leaf_width), problem)
    _require(image.leaf_row < len(starts) - 1, problem)
    _require(image.entry_output < image.leaf_width, problem)
    _require(image.tree_output + image.leaf_width <= image.n_outputs, problem)


def _check_axes(image: Image) -> None:
    problem = "an axis or a prototype is invalid"
    column, _, centre, scale, fill = image.axes
    _require((column < image.n_columns) & np.isfinite(centre) & np.isfinite(scale), problem)
    _require(image.axis_lists < image.n_axes, problem)
    for points in (fill, image.coordinates, image.anchors, image.tree_centre):
        _require(np.abs(points) <= layout.AXIS_LIMIT, problem)
    sharpness, min_weight = image.parameters
    _require(0 <= sharpness <= layout.AXIS_LIMIT and 0 <= min_weight < 1, problem)


def _check_partitions(image: Image) -> None:
    problem = "a fuzzy partition is invalid"
    starts, knots = image.crossover_start, image.knots
    _require(len(knots) == 2 * starts[-1] if len(starts) else len(knots) == 0, problem)
    _require(starts[:1] == 0, problem)
    _require(np.diff(starts) >= 0, problem)
    _require(np.isfinite(knots), problem)
    _require(np.isin(np.flatnonzero(knots[1:] < knots[:-1]) + 1, 2 * starts), problem)


def _check_splits(image: Image) -> None:
    problem = "a split is invalid"
    _require(image.split_test < image.n_tests, problem)
    kind, column, n_children = image.kind, image.column, image.n_children
    _require(kind <= Kind.BLEND, problem)
    _require(
        (kind == Kind.THRESHOLD) | (image.operand.view(np.uint64) <= layout.MAX_COUNT), problem
    )
    _require(column[(kind <= Kind.CATEGORY) | (kind == Kind.FUZZY)] < image.n_columns, problem)
    _require(n_children[kind <= Kind.CATEGORY] == 2, problem)
    _require(~np.isnan(image.threshold[kind == Kind.THRESHOLD]), problem)

    sets = kind == Kind.CATEGORY
    n_codes = image.column_codes[column[sets]]
    _require((n_codes > 0) & (image.operand[sets] + n_codes <= len(image.category_bits)), problem)

    if np.any(fuzzy := kind == Kind.FUZZY):
        _require(len(image.crossover_start) > 0, problem)
        _require(n_children[fuzzy] == np.diff(image.crossover_start)[column[fuzzy]] + 1, problem)
    if np.any(blends := kind == Kind.BLEND):
        _require(np.flatnonzero(image.is_split)[blends] < image.n_trees, problem)
        _require(len(image.anchors) > 0 and image.field("pool") == Pool.SUM, problem)
        _require(blends | (kind == Kind.PROTOTYPE), problem)
    _check_prototypes(image, np.flatnonzero((kind == Kind.PROTOTYPE) | (kind == Kind.OWA)), problem)


def _check_prototypes(image: Image, splits: Any, problem: str) -> None:
    list_at, n_children = image.column[splits], image.n_children[splits]
    _require(list_at < len(image.axis_lists), problem)
    n_listed = image.axis_lists[list_at] + 1
    _require(list_at + n_listed < len(image.axis_lists), problem)
    is_owa = image.kind[splits] == Kind.OWA
    sizes = n_children * (n_listed + is_owa)
    ends = image.operand[splits] + sizes
    # Splits may not share coordinates, so that the work for a row is bounded by the file's size.
    _require(np.append(ends, sizes.sum()) <= len(image.coordinates), problem)
    _require(n_children[is_owa] <= layout.MAX_OWA_CHILDREN, problem)
    negatives_before = np.concatenate([[0], np.cumsum(image.coordinates < 0)])
    _require((negatives_before[ends] == negatives_before[ends - n_children])[is_owa], problem)


def _check_work(image: Image) -> None:
    _require(
        image.most_leaves_reached * image.leaf_width <= layout.MAX_LEAF_WORK
        and (image.is_plain_sum or image.n_trees * image.n_outputs <= layout.MAX_TREE_CELLS),
        "it is past a limit of size",
    )
