"""The experiment of Gadomer and Sosnowski (2021): each pruner, at each number of clusters.

Of five folds, three train, one prunes and one tests, in turn. The paper reports the best number of
clusters on the test folds, which flatters; the mean over all five is given too.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import parser, print_table, read_set
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold

from cfrf_trainer import CFuzzyForestClassifier, CFuzzyForestRegressor

CLASS_SETS = (
    "balance-scale", "hepatitis", "indian-liver", "semeion", "climate-crashes", "dermatology",
)  # fmt: skip
VALUE_SETS = ("auto-imports", "boston-housing")
CLUSTERS = (2, 3, 5, 8, 13)

#: Plain fuzzy c-means on all columns, and a random choice of the leaf to split.
PUBLISHED = {
    "fuzzifier": 2, "max_rounds": 100, "n_draws": 1, "max_features": None, "target_weight": 1,
    "target_scaling": "global", "prototypes": "plain", "max_splits": 50, "node_choice": "full",
}  # fmt: skip


def rotations(y: pd.Series, is_class: bool) -> Iterator[tuple[np.ndarray, ...]]:
    splitter = (StratifiedKFold if is_class else KFold)(5, shuffle=True, random_state=0)
    folds = [test for _, test in splitter.split(y, y)]
    for turn in range(5):
        test, prune, *train = folds[turn:] + folds[:turn]
        yield np.concatenate(train), prune, test


def measure(data: Path, name: str, settings: dict[str, Any], n_trees: int) -> pd.DataFrame:
    """Return the mean score and nodes per tree, by pruner and number of clusters."""
    X, y = read_set(data, name)
    is_class, records = name in CLASS_SETS, []
    ours = CFuzzyForestClassifier if is_class else CFuzzyForestRegressor
    peer = RandomForestClassifier if is_class else RandomForestRegressor
    pruners = (None, "rep", "pep", "mep", "cvp", "ccp") if is_class else (None, "rep", "cvp", "ccp")
    settings = settings if is_class else {**settings, "n_contexts": 2}
    metric, dummies = accuracy_score if is_class else r2_score, pd.get_dummies(X)
    for seed, (train, prune, test) in enumerate(rotations(y, is_class)):
        forest = peer(n_trees, random_state=seed).fit(dummies.iloc[train], y.iloc[train])
        nodes = np.mean([tree.tree_.node_count for tree in forest])
        records.append(("Random forest", 0, forest.score(dummies.iloc[test], y.iloc[test]), nodes))
        for n_clusters in CLUSTERS:
            for pruner in pruners:
                model = ours(n_trees, n_clusters=n_clusters, pruning=pruner, random_state=seed)
                model.set_params(**settings)
                held = (X.iloc[prune], y.iloc[prune]) if pruner in ("rep", "cvp", "ccp") else None
                model.fit(X.iloc[train], y.iloc[train], pruning_set=held)
                score = metric(y.iloc[test], model.predict(X.iloc[test]))
                nodes = np.mean([tree.n_nodes for tree in model.to_forest().trees])
                records.append(((pruner or "none").upper(), n_clusters, score, nodes))
    table = pd.DataFrame(records, columns=["pruner", "clusters", "score", "nodes"])
    table["score"] *= 100
    return table.groupby(["pruner", "clusters"], sort=False).mean()


def report(results: dict[str, pd.DataFrame], metric: str) -> None:
    for title, column, summary in [
        (f"{metric}, best c", "score", "max"),
        (f"{metric}, mean over c", "score", "mean"),
        ("Nodes per tree, mean over c", "nodes", "mean"),
    ]:
        by_set = {
            name: result[column].groupby("pruner", sort=False).agg(summary)
            for name, result in results.items()
        }
        table = pd.DataFrame(by_set).T
        table.loc["Mean"] = table.mean()
        lines = ([name, *(f"{cell:.1f}" for cell in row)] for name, row in table.iterrows())
        print_table([title, *table.columns], lines)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--trees", type=int, default=50, help="the paper grows 50")
    arguments.add_argument("--settings", choices=["published", "default"], default="published")
    given = arguments.parse_args()
    warnings.filterwarnings("ignore", message="The root's prototypes have nearly merged")
    settings = PUBLISHED if given.settings == "published" else {}
    for names, metric in [(CLASS_SETS, "Accuracy %"), (VALUE_SETS, "100 × R²")]:
        report({name: measure(given.data, name, settings, given.trees) for name in names}, metric)


if __name__ == "__main__":
    main()
