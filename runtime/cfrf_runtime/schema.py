"""From the user's rows to encoded rows. One row needs no numpy; `batches` has the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfrf_runtime.columns import Column
from cfrf_runtime.errors import RowError
from cfrf_runtime.memberships import Partitions, Spread, read_partitions
from cfrf_runtime.values import Alternatives, Trapezoid

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_ROUNDINGS: dict[str, Any] = {"none": float, "floor": math.floor, "truncate": math.trunc}


class Schema:
    """A model's columns. With `named`, rows that have names are matched by them.

    Imprecise values need the fuzzy sets in the model's `image`, which are read on first use.
    """

    def __init__(self, columns: Iterable[Column], named: bool, image: bytes | None = None) -> None:
        self._image = image
        self.columns = tuple(columns)
        self.named = named
        self.codes: tuple[dict[Any, int] | None, ...] = tuple(
            None
            if column.categories is None
            else {category: code for code, category in enumerate(column.categories)}
            for column in self.columns
        )

    def encode(self, X: Any) -> NDArray[np.float64]:
        """Encode a 2-D array, a data frame, a dict of columns or a list of rows, all crisp."""
        from cfrf_runtime.batches import encode_batch

        rows, spreads = encode_batch(self, X)
        for row, position in spreads:
            raise RowError(f"row {row}: {self._refusal(position)}")
        return rows.astype("float64", copy=False)

    def encode_row(self, row: Any) -> list[float]:
        """If any value is imprecise, every column's memberships follow the values."""
        values = self.encode_cells(row)
        imprecise = [position for position, x in enumerate(values) if isinstance(x, Spread)]
        for position in imprecise:
            self.check_takes_imprecise(position)
        return values + self.partitions.of_row(values) if imprecise and self.partitions else values

    def encode_cells(self, row: Any) -> list[float]:
        cells = self.cells_of(row)
        return [self.encode_cell(position, cell) for position, cell in enumerate(cells)]

    @cached_property
    def partitions(self) -> Partitions | None:
        return None if self._image is None else read_partitions(self._image)

    def takes_imprecise(self, position: int) -> bool:
        return self.partitions is not None and position not in self.partitions.crisp_columns

    def check_takes_imprecise(self, position: int) -> None:
        if not self.takes_imprecise(position):
            raise RowError(self._refusal(position))

    def _refusal(self, position: int) -> str:
        return (
            f"column {self.columns[position].name!r} has an imprecise value, but this model has "
            "no fuzzy sets to read it with. Give a single value, or use a fuzzy forest."
        )

    def cells_of(self, row: Any) -> Sequence[Any]:
        """Return a row's values in the order of the columns."""
        if hasattr(row, "toarray"):  # a scipy sparse array
            row = row.toarray()
        if getattr(row, "ndim", 1) != (0 if _record_fields(row) else 1):
            raise RowError(
                f"an array of shape {row.shape} is not one row. "
                "Pass a single row, or call predict for several."
            )
        if isinstance(row, str | bytes | Set) or not hasattr(row, "__len__"):
            raise RowError(
                f"a row is a list, tuple, 1-D array or dict, not a {type(row).__name__}."
            )
        names, cells = _names_and_cells(row)
        places = self.locate(names, by_name=isinstance(row, Mapping))
        return [None if place is None else cells[place] for place in places]

    def locate(self, names: Sequence[Any], by_name: bool = False) -> Sequence[int | None]:
        """Find each column among `names`. An ignored column need not be there."""
        if not by_name and not (self.named and any(isinstance(name, str) for name in names)):
            self.check_width(len(names))
            return range(len(names))
        places: dict[Any, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(name, []).append(place)
        needed = [column.name for column in self.columns if not column.ignored]
        if unmatched := set(needed) - places.keys():
            # Boosters keep names as text, and LightGBM writes their spaces as underscores.
            own = {column.name for column in self.columns}
            for place, name in enumerate(names):
                if name not in own and (kept_as := str(name).replace(" ", "_")) in unmatched:
                    places.setdefault(kept_as, []).append(place)
        if absent := [name for name in needed if name not in places]:
            raise RowError(f"no column named {listed(absent)}. Found {listed(names)}.")
        if doubled := [name for name in needed if len(places[name]) > 1]:
            raise RowError(f"more than one column is named {listed(doubled)}. Keep one of each.")
        return [None if column.ignored else places[column.name][0] for column in self.columns]

    def check_width(self, width: int) -> None:
        if width != len(self.columns):
            names = listed([column.name for column in self.columns])
            raise RowError(
                f"the model takes {len(self.columns)} values a row ({names}), but got {width}."
            )

    def encode_cell(self, position: int, cell: Any) -> float:
        """An imprecise cell becomes a `Spread`, whether or not the model can use it."""
        column, codes = self.columns[position], self.codes[position]
        if column.ignored:
            return math.nan
        if isinstance(cell, Alternatives):
            points = [(self.encode_cell(position, x), share) for x, share in cell.shares.items()]
            return Spread.of_points(points, are_codes=codes is not None)
        if isinstance(cell, Trapezoid):
            if codes is not None:
                raise RowError(f"column {column.name!r} takes a category, not the range {cell}.")
            return Spread.of_corners(cell.corners)
        if is_missing(cell):
            value = math.nan
        elif codes is not None:
            value = _encode_category(column, codes, cell)
        elif (number := _as_number(cell)) is None:
            raise RowError(f"column {column.name!r} takes a number, not {_shown(cell)}.")
        else:
            value = number
        if math.isnan(value) and not column.allows_missing:
            raise RowError(
                f"column {column.name!r} has a missing value, which the source model refuses. "
                "Fill it in, or train with an imputer."
            )
        return value


def is_missing(cell: Any) -> bool:
    """Recognise None, NaN, and pandas' NA and NaT, without importing their libraries."""
    if cell is None or type(cell).__name__ in ("NAType", "MaskedConstant"):
        return True
    return not hasattr(cell, "__len__") and bool(cell != cell)


def listed(names: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(_shown(name) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _shown(value: Any) -> str:
    text = repr(value.item() if getattr(value, "ndim", None) == 0 else value)
    return text if len(text) <= 60 else text[:57] + "..."


def _record_fields(row: Any) -> Sequence[str] | None:
    return getattr(getattr(row, "dtype", None), "names", None)


def _names_and_cells(row: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    if fields := _record_fields(row):
        return fields, [row[field] for field in fields]
    if hasattr(row, "items"):  # a dict or a pandas Series
        pairs = list(row.items())
        return [name for name, _ in pairs], [cell for _, cell in pairs]
    fields = getattr(row, "_fields", None)  # a named tuple
    return fields or range(len(row)), list(row)


def _as_number(cell: Any) -> float | None:
    # float() would take a numpy date as nanoseconds, and drop an imaginary part.
    if hasattr(cell, "dtype") and (getattr(cell.dtype, "kind", "f") in "cmM" or cell.ndim):
        return None
    try:
        return float(cell)
    except OverflowError:
        return math.inf if cell > 0 else -math.inf
    except (TypeError, ValueError):
        return None


def _encode_category(column: Column, codes: dict[Any, int], cell: Any) -> float:
    try:
        code = codes.get(cell)
    except TypeError:
        raise RowError(f"column {column.name!r} takes a category, not {_shown(cell)}.") from None
    if code is None and (number := _as_number(cell)) is not None and math.isfinite(number):
        code = codes.get(_ROUNDINGS[column.rounding](number))
    if code is None and column.rounding != "none" and _as_number(cell) is None:
        raise RowError(f"column {column.name!r} takes a category's code, not {_shown(cell)}.")
    if code is None and column.unknown == "error":
        raise RowError(
            f"column {column.name!r} has the unknown category {_shown(cell)}, which the source "
            f"model refuses. It knows {listed(list(codes))}."
        )
    return float(column.n_codes - 1 if code is None else code)
