"""Numbers that take few bits in a file."""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

Doubles = NDArray[np.float64]


def keep_bits(values: ArrayLike, n_bits: int) -> Doubles:
    """Round to `n_bits` significant bits. A file leaves out the low bits that no float uses."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(np.ldexp(fraction, n_bits)), exponent - n_bits)


@njit(cache=True, nogil=True)
def round_leaves(values: Doubles, importance: Doubles, n_bits: int) -> tuple[Doubles, float]:
    """Return whole numbers of `n_bits`, and a whole weight, whose products are near `values`.

    values, importance : (leaves, width). The squared error is weighted by `importance`, so a
    large value in a leaf that few rows reach is clipped if that gives the rest finer steps.
    """
    top = 2.0 ** (n_bits - 1) - 1
    widest = np.ceil(np.abs(values).max() / top)
    best, best_weight, least_error = values, 1.0, np.inf
    for attempt in range(12):
        weight = max(1.0, np.rint(widest * 0.85**attempt))
        whole = np.minimum(np.maximum(np.rint(values / weight), -top - 1), top)
        error = (importance * (whole * weight - values) ** 2).sum()
        if error < least_error:
            best, best_weight, least_error = whole, weight, error
    return best, best_weight
