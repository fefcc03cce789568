"""Which cars are acceptable? Grow the classical trees, compare pruners, print rules, and export.

    python examples/car_evaluation.py car.csv [FOLDER]

The file is Bohanec and Zupan's Car Evaluation set from the UCI Machine Learning Repository: six
columns of words and then the verdict, with or without a header.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_validate, train_test_split

import cfrf
import cfrf_runtime
from cfrf_trainer import C45Classifier, CARTClassifier, CHAIDClassifier, ID3Classifier

COLUMNS = ["buying", "maint", "doors", "persons", "lug_boot", "safety"]
GROWERS = {
    "ID3": ID3Classifier,
    "C4.5": C45Classifier,
    "CART": CARTClassifier,
    "CHAID": CHAIDClassifier,
}
PRUNERS = [None, "rep", "pep", "mep", "cvp", "ccp", "ebp", "mdl"]


def read_cars(path):
    cars = pd.read_csv(path, header=None, dtype=str)
    if cars.shape[1] != len(COLUMNS) + 1:
        raise ValueError(f"it has {cars.shape[1]} columns, and the car data has 7")
    cars.columns = [*COLUMNS, "verdict"]
    if cars.verdict[0] not in set(cars.verdict[1:]):  # a header
        cars = cars[1:]
    return cars[COLUMNS], cars.verdict


def compare(X, y):
    """Return the cross-validated accuracy and leaves of each grower with each pruner."""
    folds, results = StratifiedKFold(5, shuffle=True, random_state=0), {}
    for name, grower in GROWERS.items():
        for pruning in PRUNERS:
            tree = grower(pruning=pruning, random_state=0)
            scores = cross_validate(tree, X, y, cv=folds, return_estimator=True)
            leaves = [fitted.get_n_leaves() for fitted in scores["estimator"]]
            results[name, pruning or "none"] = (
                scores["test_score"].mean(),
                sum(leaves) / len(leaves),
            )
    return pd.DataFrame(results, index=["accuracy", "leaves"]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the Car Evaluation set, as CSV")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build"), help="for exports")
    options = parser.parse_args()
    try:
        X, y = read_cars(options.data)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.data}: {error}")
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

    results = compare(X, y)
    cells = results.apply(lambda row: f"{row.accuracy:.1%} / {row.leaves:3.0f}", axis=1)
    print(f"Accuracy / leaves, by cross-validation on {len(y):,} cars\n")
    print(cells.unstack(0, sort=False).to_string())

    name, pruning = results[results.accuracy >= results.accuracy.max() - 0.01].leaves.idxmin()
    tree = GROWERS[name](pruning=None if pruning == "none" else pruning, random_state=0).fit(X, y)
    print(f"\nThe smallest within a point of the best is {name}, with the pruner {pruning!r}.")
    print(f"It gets {tree.score(X_test, y_test):.1%} of {len(y_test)} other cars right.\n")
    print(cfrf.list_rules(tree, X, y, prune=True))

    print("\nThe tree itself, exported and verified:")
    options.folder.mkdir(parents=True, exist_ok=True)
    for suffix in (".cfrf", ".onnx", ".c"):
        report = cfrf.export(tree, options.folder / f"car{suffix}", valid=(X_test, y_test))
        print(f"  {report.path}: {report.n_bytes:,} bytes")
    car = X_test.iloc[0].to_dict()
    print(f"\n{car} is {cfrf_runtime.load(options.folder / 'car.cfrf').predict_one(car)!r}.")


if __name__ == "__main__":
    main()
