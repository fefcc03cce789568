"""Where the plane between two prototypes goes."""

from __future__ import annotations

import numpy as np

from cfrf_trainer.cfuzzy.data import Data
from cfrf_trainer.kernels import Floats, Ints, kernel


@kernel
def slide(
    points: Floats, centres: Floats, n_axes: int, data: Data, rows: Ints, least: float
) -> Floats:
    """Move two centres along the line through them, until the plane between them is at its best.

    The midpoint is a poor place for it when one cluster is larger or wider than the other.
    """
    along, length = np.zeros(len(rows)), 0.0
    for j in range(n_axes):
        step, middle = centres[1, j] - centres[0, j], (centres[1, j] + centres[0, j]) / 2
        length += step * step
        for position in range(len(rows)):
            along[position] += step * (points[j, position] - middle)
    shift, moved = _best_cut(along, data, rows, least) / length if length else 0.0, centres.copy()
    for i in range(2):
        for j in range(n_axes):
            moved[i, j] += shift * (centres[1, j] - centres[0, j])
    return moved


@kernel
def _best_cut(along: Floats, data: Data, rows: Ints, least: float) -> float:
    """Return the threshold on `along` with the purest sides, midway between two rows; else 0."""
    slot, values, n_slots = data.targets
    weight, sums, total = data.weight, np.zeros((2, n_slots)), 0.0
    for row in rows:
        sums[1, slot[row]] += weight[row] * values[row, 0]
        total += weight[row]
    order, passed, cut, best_purity = np.argsort(along), 0.0, 0.0, -np.inf
    for rank in range(len(rows) - 1):
        row, here, ahead = rows[order[rank]], along[order[rank]], along[order[rank + 1]]
        sums[0, slot[row]] += weight[row] * values[row, 0]
        sums[1, slot[row]] -= weight[row] * values[row, 0]
        passed += weight[row]
        if here < ahead and min(passed, total - passed) >= max(least, 1e-9) * total:
            behind_squares = ahead_squares = 0.0
            for j in range(n_slots):
                behind_squares += sums[0, j] ** 2
                ahead_squares += sums[1, j] ** 2
            purity = behind_squares / passed + ahead_squares / (total - passed)
            if purity > best_purity:
                cut, best_purity = (here + ahead) / 2, purity
    return cut
