"""cfrf-score against a pandas and onnxruntime script, as whole processes on one thread.

Both score letter's rows, repeated, with one forest of 100 full trees. Their labels are compared.
Needs a Unix, and about 400 MB in the temporary folder.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from common import parser, peer_onnx, print_table, split_set
from sklearn.ensemble import RandomForestClassifier

import cfrf

PEER = """
import sys
import onnxruntime, pandas
model, rows, output = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
[labels] = session.run(["label"], {"X": pandas.read_csv(rows, dtype="float32").to_numpy()})
pandas.DataFrame({"prediction": labels}).to_csv(output, index=False)
"""

# A child's peak memory starts from its parent's, so a small process stands between the two.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[object], repeats: int) -> Cost:
    metered = [sys.executable, "-c", METER, *map(str, command)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = [subprocess.check_output(metered, env=one_thread).split() for _ in range(repeats)]
    seconds, peak = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def write_rows(path: Path, X: pd.DataFrame, n_rows: int) -> Path:
    body = X.to_csv(index=False, header=False)
    with path.open("w") as file:
        file.write(X[:0].to_csv(index=False))
        for _ in range(n_rows // len(X)):
            file.write(body)
        file.write(X[: n_rows % len(X)].to_csv(index=False, header=False))
    return path


def compare(folder: Path, X: pd.DataFrame, n_rows: int, repeats: int) -> None:
    rows = write_rows(folder / "rows.csv", X, n_rows)
    ours, theirs = folder / "ours.csv", folder / "theirs.csv"
    score = [Path(sysconfig.get_path("scripts"), "cfrf-score"), folder / "model.cfrf", rows]
    score += ["--jobs", "1", "-o", ours]
    peer = measure([sys.executable, "-c", PEER, folder / "model.onnx", rows, theirs], repeats)
    own = measure(score, repeats)
    agreement = (pd.read_csv(ours) == pd.read_csv(theirs))["prediction"].mean()
    write_rows(rows, X, 10 * n_rows)
    costs = [
        ("pandas + onnxruntime", n_rows, peer),
        ("cfrf-score", n_rows, own),
        ("cfrf-score", 10 * n_rows, measure(score, 1)),
    ]
    print_table(
        ["", "Rows", "Seconds", "Peak MB"],
        [(name, f"{n:,}", f"{c.seconds:.2f}", f"{c.megabytes:.0f}") for name, n, c in costs],
    )
    print(
        f"cfrf-score is {peer.seconds / own.seconds:.1f}× as fast. {agreement:.2%} of labels agree."
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=1_000_000)
    options.add_argument("--repeats", type=int, default=3)
    arguments = options.parse_args()
    X_train, X_test, y_train, _ = split_set(arguments.data, "letter")
    fitted = RandomForestClassifier(100, random_state=0).fit(X_train, y_train)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cfrf.export(fitted, folder / "model.cfrf")
        (folder / "model.onnx").write_bytes(peer_onnx(fitted))
        compare(folder, X_test, arguments.rows, arguments.repeats)


if __name__ == "__main__":
    main()
