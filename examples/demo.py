"""The main job on scikit-learn's bundled digits: train, export, shrink, load and score."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import joblib
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import cfrf_runtime

REPORT = Path(__file__).resolve().parents[1] / "build" / "demo-report.html"
COMMANDS = [
    "cfrf-export model.pkl",
    "cfrf-export model.pkl -o small.cfrf --data train.csv --target target --max-size 8kB"
    " --report report.html",
    "cfrf-score small.cfrf test.csv --target target -o scored.csv",
]


def run(command: str, folder: Path) -> None:
    print(f"\n$ {command}", flush=True)
    program, *arguments = command.split()
    if subprocess.call([Path(sysconfig.get_path("scripts")) / program, *arguments], cwd=folder):
        sys.exit(1)


def microseconds_a_row(predict, rows) -> float:
    start = time.perf_counter()
    for row in rows:
        predict(row)
    return (time.perf_counter() - start) / len(rows) * 1e6


def main(folder: Path) -> None:
    train, test = train_test_split(load_digits(as_frame=True).frame, random_state=0)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    y_train, y_test = train.pop("target"), test.pop("target")
    forest = RandomForestClassifier(random_state=0).fit(train, y_train)
    joblib.dump(forest, folder / "model.pkl")
    print(f"Trained a random forest on {len(train):,} images of digits, and saved model.pkl.")
    for command in COMMANDS:
        run(command, folder)

    def show(name: str, model, microseconds: float) -> None:
        size, accuracy = (folder / name).stat().st_size, (model.predict(test) == y_test).mean()
        print(f"{name:<12}{size:>12,}{accuracy:>10.1%}{microseconds:>13,.1f}")

    print(
        f"\nOn {len(test)} images that no model saw:\n{'':<12}{'Bytes':>12}  Accuracy  One row, µs"
    )
    show("model.pkl", forest, microseconds_a_row(forest.predict, [test[:1]] * 20))
    for name in ("model.cfrf", "small.cfrf"):
        model = cfrf_runtime.load(folder / name)
        show(name, model, microseconds_a_row(model.predict_one, test.to_numpy().tolist() * 10))

    REPORT.parent.mkdir(exist_ok=True)
    shutil.copyfile(folder / "report.html", REPORT)
    print(f"\nTo see how small.cfrf was chosen, open {REPORT}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
