"""The one reader of tables: delimited text, ARFF and Parquet. See docs/tables.md."""

from cfrf_formats.tables.model_rows import read_for_model
from cfrf_formats.tables.table import TableError
from cfrf_formats.tables.training import read_for_training

__all__ = ["TableError", "read_for_model", "read_for_training"]
