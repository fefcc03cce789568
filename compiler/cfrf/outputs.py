"""The formats that a forest can be written in, and how each is read back and run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cfrf_formats.errors import ExportError
from cfrf_formats.forest import Forest, Tree
from cfrf_formats.readers.cfrf import read_cfrf
from cfrf_formats.source import Rows
from cfrf_formats.writers.cfrf import write_cfrf
from cfrf_runtime.answers import Answers
from cfrf_runtime.model import load, predict_encoded

TOLERANCE = 1e-6


class Format(NamedTuple):
    write: Callable[[Forest], bytes]
    #: The written model's answers to encoded rows.
    run: Callable[[bytes, Forest, Rows], Answers]
    #: The trees as the bytes hold them, node for node; None if they cannot be told.
    read_trees: Callable[[bytes, Forest], Sequence[Tree] | None]
    #: How far an answer may be from the source's: a probability, or a share of the target's range.
    tolerance: Callable[[Forest], float]


def _cfrf() -> Format:
    return Format(
        write=write_cfrf,
        run=lambda data, _, rows: predict_encoded(load(data), rows),
        read_trees=lambda data, _: read_cfrf(data).trees,
        tolerance=lambda _: TOLERANCE,
    )


def _onnx() -> Format:
    from cfrf.verify.onnx_trees import read_onnx_trees
    from cfrf_formats.onnx_session import run_onnx
    from cfrf_formats.writers.onnx import onnx_tolerance, write_onnx

    return Format(write_onnx, run_onnx, read_onnx_trees, onnx_tolerance)


# Functions, so that each format's libraries load only when it is asked for.
FORMATS = {".cfrf": _cfrf, ".onnx": _onnx}


def format_of(path: Path) -> Format:
    if (suffix := path.suffix.lower()) not in FORMATS:
        *others, last = FORMATS
        raise ExportError(
            f"cannot tell which format to write from the name {path}. "
            f"End it with {', '.join(others)} or {last}."
        )
    return FORMATS[suffix]()


def check_destination(out: Path, inputs: Sequence[Path | None], report: Path | None = None) -> None:
    """Refuse, before any work is done, a name of no known format or one that an input has."""
    format_of(out)
    if report and report.resolve() == out.resolve():
        raise ExportError(f"the model and the report cannot both be {out}. Name another --report.")
    for written, flag in ((out, "-o"), (report, "--report")):
        for path in inputs:
            if path and written and path.exists() and written.exists() and written.samefile(path):
                raise ExportError(
                    f"writing {written} would overwrite the input. Name another file with {flag}."
                )
