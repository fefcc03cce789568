"""Diversity, bias and variance, and the figures by which the pruning papers compare ensembles.

`votes` holds each member's label for each row, with shape (members, rows). Diversity is averaged
over every pair of members. `voters`, of the same shape, limits each row to some of the members.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrf_trainer.errors import TrainingError


def disagreement(votes: ArrayLike, y: ArrayLike, voters: ArrayLike | None = None) -> float:
    """Return the share of rows on which exactly one of two members is right."""
    n_right, n_voters = _count_right(votes, y, voters)
    return _share_of_pairs(n_right * (n_voters - n_right), n_voters)


def double_fault(votes: ArrayLike, y: ArrayLike, voters: ArrayLike | None = None) -> float:
    """Return the share of rows on which two members are both wrong. Lower is more diverse."""
    n_right, n_voters = _count_right(votes, y, voters)
    return _share_of_pairs(_pairs(n_voters - n_right), n_voters)


def label_mismatch(votes: ArrayLike, voters: ArrayLike | None = None) -> float:
    """Return the share of rows to which two members give different labels."""
    counts = _count_labels(*_read_votes(votes, voters))
    n_voters = counts.sum(axis=0)
    return _share_of_pairs(_pairs(n_voters) - _pairs(counts).sum(axis=0), n_voters)


def bias_and_variance(
    votes: ArrayLike, y: ArrayLike, *, corrected: bool = True
) -> tuple[float, float]:
    """Return Kohavi and Wolpert's squared bias and variance, of models fitted on different rows.

    `corrected` removes the bias that a finite number of models adds. Without it, the two sum to
    the models' mean error.
    """
    n_right, n_models = _count_right(votes, y, None)
    if corrected and n_models[0] < 2:
        raise TrainingError("votes holds one model. The corrected bias needs at least two.")
    shares = _count_labels(*_read_votes(votes, None)) / n_models
    variance = (1 - (shares**2).sum(axis=0)) / 2
    bias = 1 - n_right / n_models - variance
    if corrected:
        bias -= variance / (n_models - 1)
    return float(bias.mean()), float(variance.mean())


def estimate_bias_and_variance(
    classifier: Any, X: Any, y: Any, *, n_models: int = 50, random_state: int | None = None
) -> tuple[float, float]:
    """Fit `n_models` copies on random halves of half the rows, and measure them on the rest."""
    from sklearn.base import clone
    from sklearn.model_selection import train_test_split

    rng = np.random.RandomState(random_state)
    X_pool, X_rest, y_pool, y_rest = train_test_split(X, y, train_size=0.5, random_state=rng)
    votes = []
    for _ in range(n_models):
        X_half, _, y_half, _ = train_test_split(X_pool, y_pool, train_size=0.5, random_state=rng)
        votes.append(clone(classifier).fit(X_half, y_half).predict(X_rest))
    return bias_and_variance(votes, y_rest)


def pruning_level(n_kept: float, n_members: int) -> float:
    """Return the share of the members that were dropped."""
    return 1 - n_kept / n_members


def relative_improvement(accuracy: float, whole_accuracy: float) -> float:
    """Return the share of the whole ensemble's error that is gone; NaN if it made none."""
    return (accuracy - whole_accuracy) / (1 - whole_accuracy) if whole_accuracy < 1 else math.nan


def accuracy_improvement(accuracy: float, whole_accuracy: float) -> float:
    """Return the gain as a share of the whole ensemble's accuracy; NaN if that is zero."""
    return (accuracy - whole_accuracy) / whole_accuracy if whole_accuracy else math.nan


def _read_votes(votes: ArrayLike, voters: ArrayLike | None) -> tuple[NDArray[Any], NDArray[Any]]:
    labels = np.asarray(votes)
    if labels.ndim != 2 or not labels.size:
        raise TrainingError(f"votes has shape {labels.shape}. It must be (members, rows).")
    return labels, np.broadcast_to(np.asarray(True if voters is None else voters), labels.shape)


def _count_right(votes: ArrayLike, y: ArrayLike, voters: ArrayLike | None) -> tuple[Any, Any]:
    labels, is_voter = _read_votes(votes, voters)
    if np.shape(y) != labels.shape[1:]:
        raise TrainingError(f"y has shape {np.shape(y)}, but votes has {labels.shape[1]:,} rows.")
    return ((labels == np.asarray(y)) & is_voter).sum(axis=0), is_voter.sum(axis=0)


def _count_labels(labels: NDArray[Any], is_voter: NDArray[Any]) -> NDArray[np.int64]:
    return np.array([((labels == label) & is_voter).sum(axis=0) for label in np.unique(labels)])


def _pairs(count: NDArray[np.int64]) -> NDArray[np.int64]:
    return count * (count - 1) // 2


def _share_of_pairs(n_pairs: NDArray[np.int64], n_voters: NDArray[np.int64]) -> float:
    has_pair = n_voters > 1
    if not has_pair.any():
        return math.nan
    return float(np.mean(n_pairs[has_pair] / _pairs(n_voters[has_pair])))
