"""The search for one node's split: cluster its rows on a few draws of axes, and keep the best."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray

from cfrf_trainer.cfuzzy.cmeans import Floats, cluster, find_memberships, structurability

Ints = NDArray[np.int64]
Coordinates = NDArray[np.float32]

FLOAT32_BITS = 23
#: A node with more rows gets prototypes of full precision if rounded ones cannot split it.
MAX_ROUNDED_LEAF_ROWS = 16

kernel = njit(cache=True, nogil=True, error_model="numpy")


class Targets(NamedTuple):
    """A vector for each row: zeros, but for `values[row]` from position `slot[row]` on.

    So a class is a 1 in its own slot, and a number is itself in slot 0.
    """

    slot: Ints
    values: Floats
    n_slots: int


class Data(NamedTuple):
    """Everything that a tree reads of the training rows."""

    #: Shape (rows, axes).
    coordinates: Coordinates
    weight: Floats
    #: The weight in clustering, which differs from `weight` in a context.
    pull: Floats
    #: What a node should be uniform in.
    targets: Targets
    #: What is clustered along with the coordinates; one value a row.
    guides: Targets


class Search(NamedTuple):
    n_clusters: int
    fuzzifier: float
    max_rounds: int
    n_draws: int
    #: A draw takes a number of axes in this range, each number being as likely as any other.
    min_axes: int
    max_axes: int
    #: A larger node is thinned to this many rows for the search.
    max_rows: int
    guide_weight: float
    scale_guides_at_node: bool
    route_jointly: bool
    min_structurability: float
    mantissa_bits: int


class Split(NamedTuple):
    axes: Ints
    #: Shape (children, axes). No children means that no split was found.
    prototypes: Coordinates
    #: The child of each row.
    branch: Ints
    structurability: float


@kernel
def find_split(data: Data, rows: Ints, search: Search, axis_order: Ints, rng: Generator) -> Split:
    """`rows` are in order of target. `axis_order` holds every axis, and is shuffled in place."""
    is_thinned = len(rows) > search.max_rows
    sample = _thin(rows, search.max_rows, rng) if is_thinned else rows
    found = _best_draw(data, sample, search, search.mantissa_bits, axis_order, rng)
    is_coarse = search.mantissa_bits < FLOAT32_BITS and len(rows) > MAX_ROUNDED_LEAF_ROWS
    if len(found.prototypes) == 0 and (is_thinned or is_coarse):
        # Neither economy may be what keeps a large node from splitting.
        found = _best_draw(data, rows, search, np.int64(FLOAT32_BITS), axis_order, rng)
    elif is_thinned:
        branch = route(data.coordinates, rows, found.axes, found.prototypes)
        found = Split(found.axes, found.prototypes, branch, found.structurability)
    return _drop_empty(found)


@kernel
def route(coordinates: Coordinates, rows: Ints, axes: Ints, prototypes: Coordinates) -> Ints:
    """Return each row's nearest prototype, in exactly the float32 arithmetic of the engines."""
    branch = np.zeros(len(rows), np.int64)
    for position, row in enumerate(rows):
        least, nearest = np.float32(np.inf), 0
        for child in range(len(prototypes)):
            distance = np.float32(0)
            for j in range(len(axes)):
                difference = coordinates[row, axes[j]] - prototypes[child, j]
                distance += difference * difference
            nearest = child if distance < least else nearest
            least = min(least, distance)
        branch[position] = nearest
    return branch


@kernel
def gather(coordinates: Coordinates, rows: Ints, axes: Ints, n_more: int) -> Floats:
    """Return the rows as points for clustering, with room for `n_more` dimensions."""
    points = np.zeros((len(axes) + n_more, len(rows)))
    for j, axis in enumerate(axes):
        for position, row in enumerate(rows):
            points[j, position] = coordinates[row, axis]
    return points


@kernel
def draw_below(n: int, rng: Generator) -> int:
    return int(rng.random() * n)


@kernel
def _thin(rows: Ints, n_kept: int, rng: Generator) -> Ints:
    """Draw a row from each of `n_kept` equal runs, and so evenly over the targets."""
    kept = np.empty(n_kept, np.int64)
    for run in range(n_kept):
        start, stop = run * len(rows) // n_kept, (run + 1) * len(rows) // n_kept
        kept[run] = rows[start + draw_below(stop - start, rng)]
    return kept


@kernel
def _best_draw(
    data: Data, rows: Ints, search: Search, bits: int, axis_order: Ints, rng: Generator
) -> Split:
    best, best_purity = Split(rows[:0], data.coordinates[:0], rows[:0], 0.0), -np.inf
    weight, pull = _take(data.weight, rows), _take(data.pull, rows)
    guides = _guide_points(data.guides, rows)
    guide_variance = _variance(guides, pull)
    for _ in range(search.n_draws):
        n_axes = search.min_axes + draw_below(search.max_axes - search.min_axes + 1, rng)
        axes = _draw_axes(data.coordinates, rows, n_axes, axis_order, rng)
        if len(axes) == 0:
            break
        points = gather(data.coordinates, rows, axes, len(guides))
        _append_guides(points, guides, guide_variance, pull, search)
        centres = _draw_points(points, search.n_clusters, rng)
        cluster(points, pull, centres, search.fuzzifier, search.max_rounds)
        prototypes = round_mantissas(centres, len(axes), bits)
        if search.route_jointly:
            branch = _strongest(find_memberships(points, centres, search.fuzzifier))
        else:
            branch = route(data.coordinates, rows, axes, prototypes)
        purity = _purity(data.targets, rows, weight, branch, search.n_clusters)
        # Draws that part the rows alike differ only by rounding, and the first stays.
        if purity * (1 - 1e-12) > best_purity:
            structure = structurability(find_memberships(points, centres, search.fuzzifier), weight)
            if max(structure, 0.0) >= search.min_structurability:
                best, best_purity = Split(axes, prototypes, branch, structure), purity
    return best


@kernel
def _append_guides(
    points: Floats, guides: Floats, guide_variance: float, pull: Floats, search: Search
) -> None:
    """Fill the last dimensions of `points` with the guides, scaled to the weight they deserve."""
    n_axes, scale = len(points) - len(guides), search.guide_weight
    if search.scale_guides_at_node:
        scale *= np.sqrt(_variance(points[:n_axes], pull) / guide_variance) if guide_variance else 0
    for j in range(len(guides)):
        for position in range(len(pull)):
            points[n_axes + j, position] = scale * guides[j, position]


@kernel
def _strongest(memberships: Floats) -> Ints:
    branch = np.zeros(memberships.shape[1], np.int64)
    for child in range(1, len(memberships)):
        for row in range(len(branch)):
            if memberships[child, row] > memberships[branch[row], row]:
                branch[row] = child
    return branch


@kernel
def _take(values: Floats, rows: Ints) -> Floats:
    taken = np.empty(len(rows))
    for position, row in enumerate(rows):
        taken[position] = values[row]
    return taken


@kernel
def _guide_points(guides: Targets, rows: Ints) -> Floats:
    """Return the rows' guides as points, with a dimension for each slot that is in use."""
    dimension = np.zeros(len(rows), np.int64)
    for position in range(1, len(rows)):
        is_new = guides.slot[rows[position]] != guides.slot[rows[position - 1]]
        dimension[position] = dimension[position - 1] + is_new
    points = np.zeros((dimension[-1] + 1, len(rows)))
    for position, row in enumerate(rows):
        points[dimension[position], position] = guides.values[row, 0]
    return points


@kernel
def _variance(points: Floats, weight: Floats) -> float:
    """Return the sum of the dimensions' variances."""
    variance = 0.0
    for dimension in range(len(points)):
        total = moment = squares = 0.0
        for row in range(len(weight)):
            offset = points[dimension, row] - points[dimension, 0]
            total += weight[row]
            moment += weight[row] * offset
            squares += weight[row] * offset * offset
        variance += max(0.0, squares / total - (moment / total) ** 2)
    return variance


@kernel
def _draw_axes(
    coordinates: Coordinates, rows: Ints, n_wanted: int, order: Ints, rng: Generator
) -> Ints:
    """Draw up to `n_wanted` of the axes along which the rows differ."""
    axes, n_found = np.empty(n_wanted, np.int64), 0
    for n_tried in range(len(order)):
        drawn = n_tried + draw_below(len(order) - n_tried, rng)
        axis = order[drawn]
        order[drawn], order[n_tried] = order[n_tried], axis
        for row in rows:
            if coordinates[row, axis] != coordinates[rows[0], axis]:
                axes[n_found] = axis
                n_found += 1
                break
        if n_found == n_wanted:
            break
    return axes[:n_found]


@kernel
def _draw_points(points: Floats, n_wanted: int, rng: Generator) -> Floats:
    """Return random points as first prototypes, all different if there are enough."""
    n_dimensions, n_rows = points.shape
    prototypes = np.empty((n_wanted, n_dimensions))
    for i in range(n_wanted):
        start = draw_below(n_rows, rng)
        for step in range(n_rows):
            for dimension in range(n_dimensions):
                prototypes[i, dimension] = points[dimension, (start + step) % n_rows]
            if not _repeats_earlier(prototypes, i):
                break
    return prototypes


@kernel
def _repeats_earlier(prototypes: Floats, i: int) -> bool:
    for earlier in range(i):
        n_equal = 0
        for dimension in range(prototypes.shape[1]):
            n_equal += prototypes[earlier, dimension] == prototypes[i, dimension]
        if n_equal == prototypes.shape[1]:
            return True
    return False


@kernel
def round_mantissas(values: Floats, n_columns: int, bits: int) -> Coordinates:
    """Return the first columns of `values` as float32, of which the file drops the unused bits."""
    rounded = np.empty((len(values), n_columns), np.float32)
    # Veltkamp's splitting: the spread copy's rounding error takes the low bits away.
    spread = float(1 << (52 - bits)) + 1
    for i in range(len(values)):
        for j in range(n_columns):
            wide = spread * values[i, j]
            rounded[i, j] = wide - (wide - values[i, j])
    return rounded


@kernel
def _purity(targets: Targets, rows: Ints, weight: Floats, branch: Ints, n_children: int) -> float:
    """Return the fall in Gini impurity or squared error, plus a constant; -inf for one child."""
    slot, values, n_slots = targets
    sums = np.zeros((n_children, n_slots + 1))
    for position, row in enumerate(rows):
        sums[branch[position], n_slots] += weight[position]
        for j in range(values.shape[1]):
            sums[branch[position], slot[row] + j] += weight[position] * values[row, j]
    purity, n_filled = 0.0, 0
    for child in range(n_children):
        if sums[child, n_slots] > 0:
            n_filled += 1
            for j in range(n_slots):
                purity += sums[child, j] / sums[child, n_slots] * sums[child, j]
    return purity if n_filled > 1 else -np.inf


@kernel
def _drop_empty(split: Split) -> Split:
    """Drop the children that get no rows, in place."""
    axes, prototypes, branch, structure = split
    number, n_kept = np.zeros(len(prototypes), np.int64), 0
    for child in branch:
        number[child] = 1
    for child in range(len(prototypes)):
        if number[child]:
            for j in range(len(axes)):
                prototypes[n_kept, j] = prototypes[child, j]
            number[child] = n_kept
            n_kept += 1
    for position, child in enumerate(branch):
        branch[position] = number[child]
    return Split(axes, prototypes[:n_kept], branch, structure)
