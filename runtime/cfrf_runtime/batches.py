"""Encode many rows at once. `Schema.encode_cell` says what each cell means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrf_runtime.errors import RowError
from cfrf_runtime.memberships import Partitions, Spread
from cfrf_runtime.numpy_engine.descent import crisp_memberships
from cfrf_runtime.schema import Schema

_NUMERIC_KINDS = "biuf"

Spreads = dict[tuple[int, int], Spread]


class Batch(NamedTuple):
    #: float32 or float64.
    rows: NDArray[Any]
    #: The imprecise values, by row and column. `rows` holds their centroids.
    spreads: Mapping[tuple[int, int], Spread] = {}

    def memberships_for(self, schema: Schema) -> NDArray[np.float32] | None:
        """Return what a model needs beside `rows`: None if they are crisp."""
        for row, position in self.spreads:
            try:
                schema.check_takes_imprecise(position)
            except RowError as error:
                raise RowError(f"row {row}: {error}") from None
        return self.memberships(schema.partitions) if self.spreads and schema.partitions else None

    def memberships(self, partitions: Partitions) -> NDArray[np.float32]:
        """Return each row's membership of every fuzzy set, one column's sets after another."""
        real = np.float64 if partitions.is_float64 else np.float32
        starts = np.cumsum([0, *(len(knots) // 2 for knots in partitions.knots)])
        with np.errstate(all="ignore"):
            values = self.rows.astype(real)
            if partitions.missing_ranges:
                low, high = np.transpose(partitions.missing_ranges)
                values[(values >= low) & (values <= high)] = np.nan
            found = crisp_memberships(np.concatenate(partitions.knots).astype(real), starts, values)
        for (row, position), spread in self.spreads.items():
            sets = slice(starts[position] + position, starts[position + 1] + position + 1)
            found[row, sets] = partitions.of_value(position, spread)
        return np.ascontiguousarray(found)


def encode_batch(schema: Schema, X: Any) -> Batch:
    """Return encoded rows. A float32 or float64 array that needs no encoding is not copied."""
    if hasattr(X, "toarray"):  # a scipy sparse matrix
        X = X.toarray()
    if (names := _column_names(X)) is not None:
        return _encode_named(schema, X, names)
    if isinstance(X, list | tuple):
        return _encode_rows(schema, X)
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data.astype(object))
    matrix = np.asarray(X)
    if matrix.ndim != 2:
        raise RowError(
            f"rows come as a 2-D array or a data frame, not a {type(X).__name__} of shape "
            f"{matrix.shape}. For a single row, call predict_one."
        )
    schema.check_width(matrix.shape[1])
    if matrix.dtype.kind in _NUMERIC_KINDS and _needs_no_encoding(schema, matrix):
        real = np.float32 if matrix.dtype == np.float32 else np.float64
        # The C engine reads no buffer that is unaligned or names a byte order, even the native one.
        return Batch(np.require(matrix, real, "A").view(real))
    return _encode_columns(schema, list(matrix.T), len(matrix))


def _column_names(X: Any) -> list[Any] | None:
    if isinstance(X, Mapping):
        return list(X)
    if isinstance(X, np.ndarray):
        return None if X.dtype.names is None else list(X.dtype.names)
    for attribute in ("column_names", "columns"):  # pyarrow; pandas and polars
        if hasattr(X, attribute):
            return list(getattr(X, attribute))
    return None


def _needs_no_encoding(schema: Schema, matrix: NDArray[Any]) -> bool:
    if any(column.categories is not None or column.ignored for column in schema.columns):
        return False
    return all(column.allows_missing for column in schema.columns) or not np.isnan(matrix).any()


def _encode_rows(schema: Schema, rows: list[Any] | tuple[Any, ...]) -> Batch:
    encoded = np.empty((len(rows), len(schema.columns)))
    spreads: Spreads = {}
    for number, row in enumerate(rows):
        try:
            encoded[number] = values = schema.encode_cells(row)
        except RowError as error:
            hint = " For a single row, call predict_one." if np.isscalar(row) else ""
            raise RowError(f"row {number}: {error}{hint}") from None
        spreads |= {(number, position): x for position, x in _spreads_among(values)}
    return Batch(encoded, spreads)


def _spreads_among(values: Any) -> list[tuple[int, Spread]]:
    if isinstance(values, list) and Spread in map(type, values):
        return [(place, value) for place, value in enumerate(values) if isinstance(value, Spread)]
    return []


def _encode_named(schema: Schema, table: Any, names: list[Any]) -> Batch:
    places = schema.locate(names, by_name=isinstance(table, Mapping))
    columns = [None if place is None else _read_column(table, names, place) for place in places]
    shapes = {column.shape for column in columns if column is not None}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise RowError(
            f"the columns must be sequences of one length, but have shapes {sorted(shapes)}. "
            "For a single row, call predict_one."
        )
    return _encode_columns(schema, columns, shapes.pop()[0] if shapes else len(table))


def _read_column(table: Any, names: list[Any], place: int) -> NDArray[Any]:
    column = table.iloc[:, place] if hasattr(table, "iloc") else table[names[place]]
    # numpy would turn a list of text and NaN into text alone.
    return np.asarray(column, object if isinstance(column, list | tuple) else None)


def _encode_columns(schema: Schema, columns: list[Any], n_rows: int) -> Batch:
    encoded = np.full((len(columns), n_rows), np.nan)
    spreads: Spreads = {}
    for position, cells in enumerate(columns):
        if not schema.columns[position].ignored:
            encoded[position] = values = _encode_column(schema, position, cells)
            spreads |= {(row, position): x for row, x in _spreads_among(values)}
    return Batch(encoded.T, spreads)


def _encode_column(schema: Schema, position: int, cells: NDArray[Any]) -> Any:
    column = schema.columns[position]
    is_numeric = cells.dtype.kind in _NUMERIC_KINDS
    takes_any_number = column.allows_missing or not (is_numeric and np.isnan(cells).any())
    if is_numeric and column.categories is None and takes_any_number:
        return cells
    codes = schema.codes[position] or {}
    encoded: list[float] = []
    try:
        for cell in cells if cells.dtype.kind in "mM" else cells.tolist():
            code = codes.get(cell) if type(cell) in (str, int, float) else None
            encoded.append(schema.encode_cell(position, cell) if code is None else code)
    except RowError as error:
        raise RowError(f"row {len(encoded)}: {error}") from None
    return encoded
