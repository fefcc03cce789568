"""Refusals by readers, passes and writers."""

from cfrf_runtime.errors import CfrfError


class ExportError(CfrfError):
    """A model or a request that cannot be exported. Nothing was written."""
