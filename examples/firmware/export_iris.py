"""Fit a small forest, and write it and three rows for the two C examples: see the Makefile."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

import cfrf

folder = Path(sys.argv[1])
iris = load_iris(as_frame=True)
forest = RandomForestClassifier(10, random_state=0).fit(iris.data, iris.target_names[iris.target])

print(cfrf.export(forest, folder / "model.c", X=iris.data))
cfrf.export(forest, folder / "model.cfrf", X=iris.data)

one_of_each_species = iris.data.to_numpy()[::50]
one_of_each_species.astype("<f4").tofile(folder / "rows.bin")
np.savetxt(folder / "rows.csv", one_of_each_species, fmt="%g", delimiter=",")
