"""The fuzzy random forest beside scikit-learn's: on clean, blanked and widened data, and timed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    microseconds_per_call,
    onnx_session,
    parser,
    peer_onnx,
    print_table,
    read_set,
    seconds,
    split_set,
)
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold

from cfrf_formats.writers.cfrf import write_cfrf
from cfrf_runtime import Interval, OneOf, load
from cfrf_trainer import FuzzyForestClassifier
from cfrf_trainer.fuzzy.combinations import COMBINATIONS

SETS = [
    "iris",
    "wine",
    "pima",
    "ionosphere",
    "vehicle",
    "glass",
    "heart-statlog",
    "breast-cancer-wisconsin",
    "hepatitis",
    "vote",
]
N_TREES = 100
#: Each spoils the cells, deals the folds and seeds the forests.
SEEDS = (0, 1, 2)
#: An interval is this many of its column's standard deviations wide, at least and at most.
WIDTHS = (0.5, 2.0)

#: The table for the fuzzy forest, and the crisp one for scikit-learn's.
Pair = tuple[pd.DataFrame, pd.DataFrame]


def clean(X: pd.DataFrame, rng: np.random.Generator) -> Pair:
    return X, as_numbers(X)


def blanked(share: float, X: pd.DataFrame, rng: np.random.Generator) -> Pair:
    return clean(X.mask(rng.random(X.shape) < share), rng)


def widened(share: float, X: pd.DataFrame, rng: np.random.Generator) -> Pair:
    """A number lies anywhere in its interval. A category is joined by one other."""
    imprecise, crisp = X.astype(object), as_numbers(X)
    for name in X:
        rows = np.flatnonzero((rng.random(len(X)) < share) & X[name].notna())
        if pd.api.types.is_numeric_dtype(X[name]):
            width = rng.uniform(*WIDTHS, len(rows)) * X[name].std()
            low = X[name].to_numpy()[rows] - rng.random(len(rows)) * width
            cells: list[Any] = list(map(Interval, low, low + width))
            crisp.loc[rows, name] = low + width / 2
        else:
            known = sorted(X[name].dropna().unique())
            own = crisp[name].to_numpy()[rows].astype(int)
            other = (own + rng.integers(1, len(known), len(rows))) % len(known)
            cells = [OneOf(known[a], known[b]) for a, b in zip(own, other, strict=True)]
            crisp.loc[rows, name] = (own + other) / 2
        imprecise.loc[rows, name] = pd.Series(cells, rows, object)
    return imprecise, crisp


def as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    def numbers(cells: pd.Series) -> pd.Series:
        is_number = pd.api.types.is_numeric_dtype(cells)
        return cells if is_number else cells.astype("category").cat.codes.where(cells.notna())

    return X.apply(numbers).astype(float)


CONDITIONS: dict[str, Callable[[pd.DataFrame, np.random.Generator], Pair]] = {
    "Clean": clean,
    "10% blank": partial(blanked, 0.1),
    "30% blank": partial(blanked, 0.3),
    "10% widened": partial(widened, 0.1),
    "30% widened": partial(widened, 0.3),
}


def cross_validate(
    model: Any, X: pd.DataFrame, y: pd.Series, seed: int, *variants: dict[str, Any]
) -> Any:
    """Return the accuracy in percent under each variant: parameters that need no refit."""
    n_right = np.zeros(len(variants))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
        model.set_params(random_state=seed).fit(X.iloc[train], y.iloc[train])
        for i, variant in enumerate(variants):
            n_right[i] += np.sum(model.set_params(**variant).predict(X.iloc[test]) == y.iloc[test])
    return 100 * n_right / len(y)


def score_both(X: pd.DataFrame, y: pd.Series, seed: int) -> list[list[float]]:
    """Return the two forests' accuracies under each condition."""
    models = FuzzyForestClassifier(N_TREES), RandomForestClassifier(N_TREES)
    return [
        [
            cross_validate(model, table, y, seed, {})[0]
            for model, table in zip(models, spoil(X, np.random.default_rng(seed)), strict=True)
        ]
        for spoil in CONDITIONS.values()
    ]


def compare_accuracy(folder: Path) -> None:
    scores = np.array([[score_both(*read_set(folder, name), s) for s in SEEDS] for name in SETS])
    rows = {
        **dict(zip(SETS, scores.mean(axis=1), strict=True)),
        "**Mean**": scores.mean(axis=(0, 1)),
        **{f"Seed {seed} alone": row for seed, row in zip(SEEDS, scores.mean(axis=0), strict=True)},
    }
    print("Accuracy in percent: fuzzy forest / random forest\n")
    print_table(
        ["Data", *CONDITIONS],
        ([name, *(f"{ours:.1f} / {peer:.1f}" for ours, peer in row)] for name, row in rows.items()),
    )


def compare_combinations(folder: Path) -> None:
    variants = [{"combination": name} for name in COMBINATIONS]
    model = FuzzyForestClassifier(N_TREES)
    scores = [cross_validate(model, *read_set(folder, name), SEEDS[0], *variants) for name in SETS]
    print_table(["", *COMBINATIONS], [["Clean", *(f"{x:.1f}" for x in np.mean(scores, axis=0))]])


def compare_times(folder: Path) -> None:
    X, y = read_set(folder, "satimage")
    FuzzyForestClassifier(1).fit(X, y)  # compiles the kernels
    fits = [
        seconds(partial(kind(N_TREES, random_state=0).fit, X, y), repeats=3)
        for kind in (FuzzyForestClassifier, RandomForestClassifier)
    ]
    X, X_test, y, _ = split_set(folder, "vehicle")
    X, rows = X.to_numpy(np.float32), np.ascontiguousarray(X_test, np.float32)
    model = load(write_cfrf(FuzzyForestClassifier(N_TREES, random_state=0).fit(X, y).to_forest()))
    peer = onnx_session(peer_onnx(RandomForestClassifier(N_TREES, random_state=0).fit(X, y)))
    calls = [
        microseconds_per_call(model.predict_one, list(rows)),
        microseconds_per_call(partial(peer.run, ["label"]), [{"X": row[None]} for row in rows]),
    ]
    timings = {"Fit on satimage, s": fits, "One row of vehicle, µs (peer: onnxruntime)": calls}
    print_table(
        ["", "Fuzzy forest", "Random forest", "Ratio"],
        ([name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for name, (a, b) in timings.items()),
    )


PARTS = {"accuracy": compare_accuracy, "combinations": compare_combinations, "time": compare_times}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS, help="run one part")
    given = arguments.parse_args()
    for part in [given.only] if given.only else PARTS:
        PARTS[part](given.data)


if __name__ == "__main__":
    main()
