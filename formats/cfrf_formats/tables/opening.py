"""From a path, or standard input, to a `Table`. The content tells the format, not the file name."""

from __future__ import annotations

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from cfrf_formats.tables.arff import is_arff, open_arff
from cfrf_formats.tables.delimited import open_delimited
from cfrf_formats.tables.parquet import open_parquet
from cfrf_formats.tables.records import Lines
from cfrf_formats.tables.table import Expected, Options, Table, TableError

STANDARD_STREAM = "-"
_GZIP, _PARQUET, _ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"


@contextmanager
def open_table(
    path: str | os.PathLike[str], options: Options, expected: Expected
) -> Iterator[Table]:
    is_stdin = os.fspath(path) == STANDARD_STREAM
    name = "standard input" if is_stdin else os.fspath(path)
    size = Path(path).stat().st_size if not is_stdin and Path(path).is_file() else 0
    with nullcontext(sys.stdin.buffer) if is_stdin else open(path, "rb") as file:
        try:
            yield _open_stream(file, size, name, options, expected)
        except UnicodeDecodeError as error:
            raise TableError(
                f"{name} is not {options.encoding or 'UTF-8'} text: it holds the bytes "
                f"{error.object[max(error.start - 10, 0) : error.end + 10]!r}. Name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise TableError(f"{name} is a damaged gzip file ({error}). Copy it again.") from None


def _open_stream(file: Any, size: int, name: str, options: Options, expected: Expected) -> Table:
    stream: Any = file if size else io.BufferedReader(file)
    if stream.peek(2).startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=stream)
    start = stream.peek(5)
    if start.startswith(_ZIP):
        raise TableError(f"{name} is a workbook or a zip archive. Save or unpack it as CSV.")
    if start.startswith(_PARQUET) and start[4:5] < b"\x20":  # a header may start with PAR1 too
        is_seekable = size and stream is file
        return open_parquet(file if is_seekable else io.BytesIO(stream.read()), name, options)
    table = _open_text(stream, name, options, expected)
    if size:
        table.share_read = lambda: file.tell() / size
    return table


def _open_text(stream: Any, name: str, options: Options, expected: Expected) -> Table:
    try:
        source = Lines(io.TextIOWrapper(stream, options.encoding or "utf-8-sig"), name)
    except LookupError:
        raise TableError(
            f"--encoding {options.encoding} is unknown. Usual ones are cp1252 and utf-16."
        ) from None
    first = source.block()
    if is_arff(first):
        return open_arff(source, first, options)
    return open_delimited(source, first, options, expected)
