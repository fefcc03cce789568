"""The numbers and names of the packed image. `core/cfrf.h` has the same; see docs/format.md."""

from enum import IntEnum

MAX_FILE_BYTES = 1 << 29
MAX_COUNT = (1 << 26) - 1  # of any array: nodes, leaf entries, coordinates
MAX_COLUMNS = 1 << 20  # and axes
MAX_OUTPUTS = (1 << 16) - 1
MAX_TREES = 1 << 20
MAX_DEPTH = 1 << 16

#: Coordinates are clipped to this, so that no distance overflows.
AXIS_LIMIT = float(1 << 20)
#: Distances count as at least this, so that a row on a prototype has a membership.
MIN_DISTANCE = 1e-24
#: A softmax membership below exp(-MAX_EXPONENT) of the nearest one's may be taken as zero.
MAX_EXPONENT = 30.0


class Kind(IntEnum):
    THRESHOLD = 0
    CATEGORY = 1
    PROTOTYPE = 2
    OWA = 3
    FUZZY = 4
    BLEND = 5
    LEAF = 7


class Link(IntEnum):
    """From scores to answers. Where a lone score gives p, the two classes get 1 - p and p."""

    IDENTITY = 0
    NORMALISE = 1  # s / sum(s), or equal shares if the sum is not positive
    SIGMOID = 2  # of each score by itself
    SOFTMAX = 3
    EXP = 4
    SIGNED_SQUARE = 5  # s * |s|
    LEAD = 6  # a lone score, the second class's lead over the first: p = (1 + s) / 2


class Pool(IntEnum):
    """How the leaves that a row reaches in one tree, each with a weight w, become one vector."""

    SUM = 0  # sum(w * leaf)
    UNWEIGHTED_SUM = 1
    MIN = 2  # min(w * leaf), for each output
    UNWEIGHTED_MIN = 3


class Kernel(IntEnum):
    """Membership from squared distance d, before it is normalised to sum to 1."""

    NEAREST = 0  # 1 for the first nearest, else 0
    INVERSE = 1  # d ** -sharpness: fuzzy c-means, with sharpness = 1 / (fuzzifier - 1)
    SOFTMAX = 2  # exp(-sharpness * d)
