"""The way in: a fitted model, or a file that holds one, becomes a `Source`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cfrf_formats.forest import Forest
from cfrf_formats.readers.decoding import Input, decode
from cfrf_formats.readers.loading import is_cfrf, load_model
from cfrf_formats.readers.reading import name_of
from cfrf_formats.source import Rows, Source
from cfrf_runtime.answers import Answers


def read_path(path: str | os.PathLike[str]) -> Source:
    """Read a pickle or joblib file, XGBoost's or LightGBM's own file, or a .cfrf file."""
    file = Path(path)
    return _read_cfrf_file(file) if is_cfrf(file) else read_model(load_model(file))


def read_model(model: Any) -> Source:
    """Read a fitted model. docs/models.md lists the kinds; any other raises ExportError."""
    from cfrf_formats.readers.estimators import read_estimator

    reading = read_estimator(model)
    forest, find = reading.forest, reading.find_leaves
    table = partial(decode, [Input.of(column) for column in forest.columns], forest.named)
    return Source(
        forest,
        name_of(model),
        partial(_predict, model, forest, table),
        find and (lambda tree, rows: find(tree, table(rows))),
        reading.count_draws,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@_quietly()
def _predict(model: Any, forest: Forest, table: Callable[[Rows], Any], rows: Rows) -> Answers:
    predicted = np.asarray(model.predict(table(rows)))
    if forest.classes is None:
        return Answers(predicted.astype(np.float64).reshape(len(rows), -1), None)
    position = {label: place for place, label in enumerate(forest.classes)}
    labels = np.array([position[label] for label in predicted.tolist()], np.int32)
    return Answers(np.asarray(model.predict_proba(table(rows)), np.float64), labels)


def _read_cfrf_file(path: Path) -> Source:
    from cfrf_formats.readers.cfrf import read_cfrf
    from cfrf_runtime import load
    from cfrf_runtime.model import predict_encoded

    model = load(path)
    return Source(read_cfrf(path.read_bytes()), "cfrf model", partial(predict_encoded, model))
