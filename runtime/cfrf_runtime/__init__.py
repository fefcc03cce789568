"""Load a `.cfrf` model and predict with it."""

from cfrf_runtime.errors import ModelError, RowError
from cfrf_runtime.model import Model, load

__all__ = ["Model", "ModelError", "RowError", "load"]
__version__ = "0.1.0"
