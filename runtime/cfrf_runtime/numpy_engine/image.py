"""An image unpacked into ordinary arrays, with every implied array spelled out."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrf_runtime.layout import FIELDS, HEADER_WORDS, Array, Flag, Kind, Link

Indices = NDArray[np.int64]

HEADER = struct.Struct("<IIIHHIdq")
_WIDTH_64 = 63  # six bits cannot hold 64
_ONES_IN_BYTE = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class Image:
    """Only the constructor is safe on unchecked bytes; `checks` takes the rest in a safe order."""

    def __init__(self, data: bytes) -> None:
        if len(data) % 4 or len(data) < 4 * (HEADER_WORDS + 1):
            raise ValueError("the image is cut short")
        header = HEADER.unpack_from(data)
        self.present, self.flag_word, self.n_columns, self.n_outputs, self.leaf_width = header[:5]
        self.n_trees, self.divisor, self.entry_floor = header[5:]
        self.real = np.float64 if self.has(Flag.FLOAT64) else np.float32
        self._words = np.frombuffer(data, "<u4")
        self.count = dict.fromkeys(Array, 0)
        self.width = dict.fromkeys(Array, 0)
        self.start: dict[Array, int] = {}
        self._find_arrays()

    def _find_arrays(self) -> None:
        at, last = HEADER_WORDS, len(self._words) - 1
        for array in Array:
            if self.present >> array & 1:
                count, width = divmod(int(self._words[min(at, last)]), 64)
                if count == 0 or width == 0:
                    raise ValueError("an array is empty or cut short")
                self.count[array], self.start[array] = count, at + 1
                self.width[array] = 64 if width == _WIDTH_64 else width
                at += 1 + self.n_words(array)
        if at != last or self._words[last] != 0:
            raise ValueError("the arrays do not fill the image")

    def n_words(self, array: Array) -> int:
        return (self.count[array] * self.width[array] + 31) // 32

    def has(self, flag: Flag) -> bool:
        return bool(self.flag_word & flag)

    def field(self, name: str) -> int:
        lowest, bits = FIELDS[name]
        return int(self.flag_word >> lowest & ((1 << bits) - 1))

    def bits(self, array: Array, length: int = 0) -> NDArray[np.uint64]:
        """Unpack an array. An absent one reads as `length` zeros."""
        if not self.count[array]:
            return np.zeros(length, np.uint64)
        width = self.width[array]
        first_bits = np.arange(self.count[array]) * width + 32 * self.start[array]
        low = self._read(first_bits, min(width, 32))
        return (
            low if width <= 32 else low | self._read(first_bits + 32, width - 32) << np.uint64(32)
        )

    def _read(self, first_bits: Indices, width: int) -> NDArray[np.uint64]:
        word = first_bits >> 5
        pair = self._words[word] | self._words[word + 1].astype(np.uint64) << np.uint64(32)
        return pair >> (first_bits & 31).astype(np.uint64) & np.uint64((1 << width) - 1)

    def integers(self, array: Array, length: int = 0) -> Indices:
        return self.bits(array, length).view(np.int64)

    def indices(self, array: Array, length: int) -> Indices:
        """Unpack an array of indices. An absent one counts 0, 1, 2, ..."""
        return self.integers(array) if self.count[array] else np.arange(length)

    def floats(self, array: Array, dtype: Any = np.float32, length: int = 0) -> NDArray[Any]:
        """Unpack an array that holds the top bits of each float."""
        size = np.dtype(dtype).itemsize
        shift = np.uint64(8 * size - (self.width[array] or 1))
        return (self.bits(array, length) << shift).astype(f"u{size}").view(dtype)

    def _points(self, array: Array) -> NDArray[np.float32]:
        if self.has(Flag.WHOLE_COORDINATES):
            return self.integers(array).astype(np.float32)
        return self.floats(array)

    # Shape

    @cached_property
    def is_split(self) -> NDArray[np.bool_]:
        return self.bits(Array.IS_SPLIT) == 1

    @cached_property
    def splits_before(self) -> Indices:
        """For each node, and for the end, the number of splits that come earlier."""
        return np.concatenate([[0], np.cumsum(self.is_split)])

    @cached_property
    def splits_before_word(self) -> NDArray[np.int32]:
        """The same for every 32nd node, and for the end, counted without unpacking the nodes."""
        start = self.start.get(Array.IS_SPLIT, 0)
        words = self._words[start : start + self.n_words(Array.IS_SPLIT)].copy()
        words[-1:] &= np.uint32(0xFFFFFFFF >> (-self.n_nodes % 32))
        counts = _ONES_IN_BYTE[words.view(np.uint8)].reshape(-1, 4).sum(axis=1, dtype=np.uint8)
        return np.cumsum(np.insert(counts, 0, 0), dtype=np.int32)

    @property
    def n_nodes(self) -> int:
        return self.count[Array.IS_SPLIT]

    @property
    def n_splits(self) -> int:
        return int(self.splits_before_word[-1])

    @property
    def n_leaves(self) -> int:
        return self.n_nodes - self.n_splits

    @cached_property
    def first_child(self) -> Indices:
        """For each split, and for the end."""
        if self.count[Array.FIRST_CHILD]:
            return self.integers(Array.FIRST_CHILD)
        return self.n_trees + 2 * np.arange(self.n_splits + 1)

    @cached_property
    def n_children(self) -> Indices:
        return np.diff(self.first_child)

    # Tests, by split

    def _of_splits(self, of_tests: NDArray[Any]) -> NDArray[Any]:
        return of_tests[self.split_test]

    @property
    def n_tests(self) -> int:
        return self.count[Array.TEST_OPERAND]

    @cached_property
    def split_test(self) -> Indices:
        return self.indices(Array.SPLIT_TEST, self.n_splits)

    @cached_property
    def kind(self) -> Indices:
        return self._of_splits(self.integers(Array.TEST_KIND, self.n_tests))

    @cached_property
    def column(self) -> Indices:
        return self._of_splits(self.integers(Array.TEST_COLUMN, self.n_tests))

    @cached_property
    def operand(self) -> Indices:
        return self._of_splits(self.integers(Array.TEST_OPERAND))

    @cached_property
    def threshold(self) -> NDArray[Any]:
        return self._of_splits(self.floats(Array.TEST_OPERAND, self.real))

    @cached_property
    def missing_left(self) -> NDArray[np.float32]:
        whole = np.float32(max(1, (1 << self.width[Array.TEST_MISSING]) - 1))
        shares = self.bits(Array.TEST_MISSING, self.n_tests).astype(np.float32) / whole
        return self._of_splits(shares)

    @cached_property
    def category_bits(self) -> NDArray[np.bool_]:
        return self.bits(Array.CATEGORY_BITS) == 1

    @cached_property
    def is_crisp(self) -> bool:
        return self.width[Array.TEST_MISSING] <= 1 and not np.any(self.kind > Kind.PROTOTYPE)

    @property
    def most_leaves_reached(self) -> int:
        return int(self.n_trees if self.is_crisp else self.n_leaves)

    @property
    def is_plain_sum(self) -> bool:
        return self.is_crisp and not (self.has(Flag.VOTE | Flag.MEDIAN) or self.selects)

    # Leaves

    @cached_property
    def leaf_row(self) -> Indices:
        return self.indices(Array.LEAF_ROW, self.n_leaves)

    @cached_property
    def entry_start(self) -> Indices:
        """For each row of the leaf table, and for the end."""
        if self.count[Array.ENTRY_START]:
            return self.integers(Array.ENTRY_START)
        return np.arange(0, self.count[Array.ENTRY_VALUE] + 1, self.leaf_width)

    @cached_property
    def entry_output(self) -> Indices:
        if self.count[Array.ENTRY_OUTPUT]:
            return self.integers(Array.ENTRY_OUTPUT)
        return np.arange(self.count[Array.ENTRY_VALUE]) % self.leaf_width

    @cached_property
    def entry_value(self) -> Indices:
        return self.integers(Array.ENTRY_VALUE) + np.int64(self.entry_floor)

    @cached_property
    def tree_weight(self) -> Indices:
        if self.count[Array.TREE_WEIGHT]:
            return self.integers(Array.TREE_WEIGHT)
        return np.ones(self.n_trees, np.int64)

    @cached_property
    def tree_output(self) -> Indices:
        return self.integers(Array.TREE_OUTPUT, self.n_trees)

    @cached_property
    def bias(self) -> Indices:
        zigzag = self.bits(Array.BIAS, self.n_outputs)
        return (zigzag >> np.uint64(1)).view(np.int64) ^ -(zigzag.view(np.int64) & 1)

    @property
    def has_lone_score(self) -> bool:
        is_two_sided = self.field("link") in (Link.SIGMOID, Link.LEAD)
        return self.has(Flag.CLASSIFIER) and self.n_outputs == 1 and is_two_sided

    @property
    def n_values(self) -> int:
        return 2 if self.has_lone_score else int(self.n_outputs)

    # Columns and axes

    @cached_property
    def column_codes(self) -> Indices:
        return self.integers(Array.COLUMN_CODES, self.n_columns)

    @cached_property
    def missing_range(self) -> NDArray[Any]:
        return self.floats(Array.MISSING_RANGE, self.real).reshape(-1, 2)

    @property
    def n_axes(self) -> int:
        return self.count[Array.AXIS_COLUMN]

    @cached_property
    def axes(self) -> tuple[Indices, Indices, NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each axis's column, code (-1 for a number), centre, scale and fill."""
        return (
            self.integers(Array.AXIS_COLUMN),
            self.integers(Array.AXIS_CODE, self.n_axes) - 1,
            self.floats(Array.AXIS_CENTRE, self.real, self.n_axes),
            self.floats(Array.AXIS_SCALE, self.real, self.n_axes),
            self.floats(Array.AXIS_FILL, np.float32, self.n_axes),
        )

    @cached_property
    def axis_lists(self) -> Indices:
        return self.integers(Array.AXIS_LISTS)

    @cached_property
    def coordinates(self) -> NDArray[np.float32]:
        return self._points(Array.COORDINATES)

    @cached_property
    def anchors(self) -> NDArray[np.float32]:
        return self._points(Array.ANCHORS)

    @cached_property
    def crossover_start(self) -> Indices:
        return self.integers(Array.CROSSOVER_START)

    @cached_property
    def knots(self) -> NDArray[Any]:
        return self.floats(Array.KNOTS, self.real)

    # Choice of trees

    @property
    def selects(self) -> bool:
        return self.count[Array.TREE_CENTRE] > 0

    @cached_property
    def tree_centre(self) -> NDArray[np.float32]:
        return self.floats(Array.TREE_CENTRE)

    @cached_property
    def tree_quality(self) -> Indices:
        return self.integers(Array.TREE_QUALITY, self.n_trees)

    @cached_property
    def parameters(self) -> NDArray[np.float32]:
        """The kernel's sharpness, and the weight at or below which a branch is not followed."""
        return self.floats(Array.PARAMETERS, length=2)
