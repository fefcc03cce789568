"""Numbers that take few bits in a file."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from cfrf.shrink.arrays import Doubles

_NARROWINGS = 0.85 ** np.arange(12)[:, None, None]


def keep_bits(values: ArrayLike, n_bits: int) -> Doubles:
    """Round to `n_bits` significant bits. A file leaves out the low bits that no float uses."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(np.ldexp(fraction, n_bits)), exponent - n_bits)


def round_leaves(values: Doubles, importance: Doubles, n_bits: int) -> tuple[Doubles, float]:
    """Return whole numbers of `n_bits`, and a whole weight, whose products are near `values`.

    values, importance : (leaves, width). The squared error is weighted by `importance`, so a
    large value in a leaf that few rows reach is clipped if that gives the rest finer steps.
    """
    top = 2 ** (n_bits - 1) - 1
    weights = np.maximum(np.rint(np.ceil(np.abs(values).max() / top) * _NARROWINGS), 1)
    whole = np.minimum(np.maximum(np.rint(values / weights), -top - 1), top)
    best = (importance * (whole * weights - values) ** 2).sum(axis=(1, 2)).argmin()
    return whole[best].copy(), float(weights.flat[best])
