"""Compile a fitted forest into a small, verified model."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfrf.driver import export
    from cfrf.report import Report
    from cfrf.rules.sheet import list_rules
    from cfrf_formats.errors import ExportError

__all__ = ["ExportError", "Report", "export", "list_rules"]

# Imported on first use, so that scoring does not pay for what exporting needs.
_HOMES = {
    "ExportError": "cfrf_formats.errors",
    "Report": "cfrf.report",
    "export": "cfrf.driver",
    "list_rules": "cfrf.rules.sheet",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
