"""Reading a table as the encoded rows of a model, whole or a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrf_formats.tables.cells import (
    Categories,
    column_key,
    label_text,
    looks_like_number,
    name_key,
    shortened,
)
from cfrf_formats.tables.conversion import Floats, convert, note_rows_without_target, to_numbers
from cfrf_formats.tables.matching import match_columns
from cfrf_formats.tables.opening import open_table
from cfrf_formats.tables.table import (
    Cells,
    Chunk,
    Expected,
    Options,
    Table,
    TableError,
    Texts,
    counted,
    listed,
)
from cfrf_runtime.columns import Column, Label

if TYPE_CHECKING:
    from cfrf_runtime.schema import Schema

_EXAMPLES = 3


class Batch(NamedTuple):
    rows: Floats
    #: Values, or positions in the classes with one past the last for any other label; NaN if blank.
    target: Floats | None
    #: See `Chunk.originals`.
    kept: list[Any]
    lines: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class ModelRows:
    rows: Floats
    #: Positions in the classes, or values. None if no target was asked for.
    target: NDArray[Any] | None
    notices: list[str]


class RowReader:
    """Iterates over a table's `Batch`es, in memory that does not grow with the table."""

    def __init__(
        self,
        table: Table,
        schema: Schema,
        target: str | int | None,
        classes: Sequence[Label] | None,
        keep: Sequence[str],
    ) -> None:
        self.table = table
        self.kept = list(dict.fromkeys(table.find(name, "--keep") for name in keep))
        self._target = None if target is None else table.find(target, "--target")
        self._width = len(schema.columns)
        positions = match_columns(
            table,
            schema.columns,
            schema.named,
            classes=classes,
            target=self._target,
            kept=self.kept,
        )
        self._inputs = {
            index: _ColumnReader(table, position, column)
            for index, (position, column) in enumerate(zip(positions, schema.columns, strict=True))
            if position is not None
        }
        self._readers = list(self._inputs.values())
        self.target_reader = None
        if self._target is not None:
            labels = Column(table.names[self._target], None if classes is None else tuple(classes))
            self.target_reader = _ColumnReader(table, self._target, labels)
            self._readers.append(self.target_reader)
        for reader in self._readers:
            if reader.categories is None:
                table.notation.learn(table.sample_of(reader.position))

    def __iter__(self) -> Iterator[Batch]:
        yield from map(self._encode, self.table.chunks)
        self.table.notices.extend(r.notice() for r in self._readers if r.n_unknown)

    def _encode(self, chunk: Chunk) -> Batch:
        numbers = [reader.position for reader in self._readers if reader.categories is None]
        texts = [reader.position for reader in self._readers if reader.categories is not None]
        cells = chunk.read(numbers, texts)
        for position in numbers:
            if isinstance(written := cells[position], Texts):
                self.table.notation.learn(written.values)
        columns = np.full((self._width, len(chunk.lines)), np.nan)
        for index, reader in self._inputs.items():
            columns[index] = reader.encode(cells[reader.position], chunk.lines)
        target = None
        if labels := self.target_reader:
            target = labels.encode(cells[labels.position], chunk.lines)
        rows = np.ascontiguousarray(columns.T)
        return Batch(rows, target, chunk.originals(self.kept), chunk.lines)


class _ColumnReader:
    """Encodes one column, and counts the values that the model does not know."""

    def __init__(self, table: Table, position: int, column: Column) -> None:
        self.position = position
        self.categories = None
        if column.categories is not None:
            self.categories = Categories(column.categories, table.notation, column.rounding)
        self.n_unknown = 0
        self._table, self._column = table, column
        self._examples: dict[str, None] = {}
        self._first_unknown_line = 0

    def encode(self, cells: Cells, lines: NDArray[np.int64]) -> Floats:
        if self.categories is not None and isinstance(cells, Texts):
            values = convert(self._table, self.position, cells, lines, self.categories.code)
            self._note_unknown(cells, values, lines)
        else:
            values = to_numbers(self._table, self.position, cells, lines)
        if not self._column.allows_missing and (is_missing := np.isnan(values)).any():
            raise self._table.cell_error(
                lines[np.argmax(is_missing)],
                self.position,
                "the value is missing, and the model was made without a way to handle that. "
                "Fill it in, or train the model with missing values.",
            )
        return values

    def _note_unknown(self, cells: Texts, codes: Floats, lines: NDArray[np.int64]) -> None:
        known = self._column.categories or ()
        rows = np.flatnonzero(codes == len(known))
        if not len(rows):
            return
        if self._column.unknown == "error":
            raise self._table.cell_error(
                lines[rows[0]],
                self.position,
                f"the model refuses {shortened(cells.values[cells.codes[rows[0]]])!r}. "
                f"It knows only {listed(known)}.",
            )
        self.n_unknown += len(rows)
        self._first_unknown_line = self._first_unknown_line or lines[rows[0]]
        for code in np.unique(cells.codes[rows])[: _EXAMPLES + 1]:
            if len(self._examples) <= _EXAMPLES:
                self._examples[shortened(cells.values[code])] = None

    def notice(self) -> str:
        examples = listed(list(self._examples)[:_EXAMPLES])
        return (
            f"Column {self._table.names[self.position]!r} has "
            f"{counted(self.n_unknown, 'unknown value')}, which the model never saw: {examples}"
            f"{' and others' if len(self._examples) > _EXAMPLES else ''}, from "
            f"{self._table.row_word} {self._first_unknown_line}."
        )


@contextmanager
def open_for_model(
    path: str | os.PathLike[str],
    schema: Schema,
    options: Options,
    *,
    target: str | int | None = None,
    classes: Sequence[Label] | None = None,
    keep: Sequence[str] = (),
) -> Iterator[RowReader]:
    used = [column for column in schema.columns if not column.ignored]
    names = [column.name for column in used] if schema.named else []
    if not names and target is not None and not looks_like_number(str(target)):
        names = [str(target)]
    labels = [label for column in used for label in column.categories or ()] + list(classes or ())
    expected = Expected(
        names=frozenset(map(column_key, names)),
        categories=frozenset(name_key(label_text(label)) for label in labels),
        may_be_one_column=len(used) == 1 and target is None,
    )
    with open_table(path, options, expected) as table:
        yield RowReader(table, schema, target, classes, keep)


def read_for_model(
    path: str | os.PathLike[str],
    schema: Schema,
    *,
    target: str | int | None = None,
    classes: Sequence[Label] | None = None,
    **options: Any,
) -> ModelRows:
    """Read a whole table, less the rows whose `target` is blank. `options` are `Options` fields."""
    with open_for_model(path, schema, Options(**options), target=target, classes=classes) as reader:
        batches = list(reader)
    table = reader.table
    if not batches:
        raise TableError(f"{table.name} has no rows.")
    rows = np.concatenate([batch.rows for batch in batches])
    if reader.target_reader is None:
        return ModelRows(rows, None, table.notices)
    if reader.target_reader.n_unknown:
        raise TableError(
            f"{table.name}: {reader.target_reader.notice()} It knows {listed(classes or ())}."
        )
    values = np.concatenate([batch.target for batch in batches if batch.target is not None])
    has_target = ~np.isnan(values)
    note_rows_without_target(table, reader.target_reader.position, has_target)
    values = values[has_target] if classes is None else values[has_target].astype(np.int64)
    return ModelRows(rows[has_target], values, table.notices)
