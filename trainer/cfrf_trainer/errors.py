"""Refusals by the estimators."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cfrf_runtime.errors import CfrfError


class TrainingError(CfrfError):
    """Data or parameters that no model can be fitted with."""


class InputTypeError(CfrfError, TypeError):
    """A table or a cell of a type that no model reads. scikit-learn expects a TypeError."""


@contextmanager
def refusing_as(error_type: type[CfrfError]) -> Iterator[None]:
    """Raise what scikit-learn's input checks find as cfrf's own errors, in their words."""
    try:
        yield
    except CfrfError:
        raise
    except ValueError as error:
        raise error_type(str(error)) from None
    except TypeError as error:
        raise InputTypeError(str(error)) from None
