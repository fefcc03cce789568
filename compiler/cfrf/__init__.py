"""Compile a fitted forest into a small, verified model."""

from typing import TYPE_CHECKING

import cfrf_runtime
from cfrf_formats.lazy import lazy_names

if TYPE_CHECKING:
    from cfrf.driver import export as export
    from cfrf.report import Report as Report
    from cfrf.rules.sheet import list_rules as list_rules
    from cfrf_formats.errors import ExportError as ExportError

__version__ = cfrf_runtime.__version__
__all__, __getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".driver": ["export"],
        ".report": ["Report"],
        ".rules.sheet": ["list_rules"],
        "cfrf_formats.errors": ["ExportError"],
    },
)
