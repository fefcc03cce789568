"""A seeded table of numbers, text and booleans, with gaps, and a noisy target."""

import numpy as np
import pandas as pd

TOWNS = ["Bern", "Kyiv", "Lima", "Oslo", "Pune", "Riga"]


def mixed_table(n_rows, seed, has_classes=True):
    rng = np.random.default_rng(seed)
    town, age, owns = rng.integers(6, size=n_rows), rng.uniform(18, 80, n_rows), rng.random(n_rows)
    score = 2 * (town % 3) + age / 15 + 1.5 * (owns < 0.4) + rng.normal(0, 0.7, n_rows)
    X = pd.DataFrame(
        {
            "town": pd.Series(np.array(TOWNS)[town]).mask(rng.random(n_rows) < 0.05),
            "age": np.where(rng.random(n_rows) < 0.08, np.nan, age),
            "owns": owns < 0.4,
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "noise": rng.normal(size=n_rows),
        }
    )
    return X, np.array(["low", "mid", "top"])[
        np.digitize(score, [4.8, 7])
    ] if has_classes else score
