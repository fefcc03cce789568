"""The training rows as the kernels take them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrf_trainer.kernels import Floats, Ints

Coordinates = NDArray[np.float32]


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
