"""Score candidates as the runtime runs them, and choose among them with chance allowed for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cfrf.scoring.holdout import Holdout
from cfrf.scoring.metrics import Z_95, Metric
from cfrf.shrink.recipes import Recipe, spread_target, weigh_rows
from cfrf_formats.forest import Forest
from cfrf_formats.writers.cfrf import write_cfrf
from cfrf_runtime.answers import Answers
from cfrf_runtime.model import load, predict_encoded

#: Standard errors added to a loss: nine times in ten, the true loss is below the sum.
ALLOWANCE = 1.28
#: Added again for a model whose splits were chosen by a source that saw the scored rows.
FLATTERY = 1.0
#: Metrics that count labels, and so move by chance more than the probabilities behind them do.
_COUNTING = ("accuracy", "balanced-accuracy", "f1")


@dataclass(frozen=True, eq=False)
class Candidate:
    recipe: Recipe
    is_refitted: bool
    #: The size that it was made for.
    max_bytes: int
    forest: Forest
    n_bytes: int
    #: Its answers to the scored rows, which would take too much memory to keep for all.
    answer: Callable[[], Answers]
    score: float
    loss: float
    #: The mean squared error of its values or probabilities.
    error: float


class Judge:
    def __init__(
        self, source: Forest, held: Holdout, metric: Metric, seed: int, has_valid: bool
    ) -> None:
        self._held, self._metric, self._seed = held, metric, seed
        self._source_may_have_seen = held.scored.is_seen or not has_valid
        self._perfect = spread_target(source, held.scored.target)
        self._weights = weigh_rows(source, held.scored.target, metric.name)
        self.source_score = metric.value(held.scored.target, held.source_answers)

    def assess(
        self,
        recipe: Recipe,
        is_refitted: bool,
        max_bytes: int,
        forest: Forest,
        answers: Answers | None = None,
    ) -> Candidate:
        """Score the file itself, unless `answers` stand in for those of trees that saw the rows."""
        data, scored = write_cfrf(forest), self._held.scored

        def answer() -> Answers:
            return answers or predict_encoded(load(data), scored.rows)

        found = answer()
        score = self._metric.value(scored.target, found)
        loss, error = self._metric.sign * (self.source_score - score), self.measure_error(found)
        return Candidate(
            recipe, is_refitted, max_bytes, forest, len(data), answer, score, loss + 0.0, error
        )

    def measure_error(self, answers: Answers) -> float:
        squares = ((answers.values - self._perfect) ** 2).sum(axis=1)
        return float(np.average(squares, weights=self._weights))

    def bound_loss(self, candidate: Candidate) -> float:
        """Return the loss that `--max-loss` is held against."""
        allowance = ALLOWANCE + FLATTERY * self._is_flattered(candidate)
        return candidate.loss + allowance * self._doubt(self._held.source_answers, candidate)

    def pick_smallest(self, candidates: Sequence[Candidate], max_loss: float) -> Candidate | None:
        hopeful = sorted((c for c in candidates if c.loss <= max_loss), key=self._rank_by_size)
        return next((c for c in hopeful if self.bound_loss(c) <= max_loss), None)

    def pick_best(self, candidates: Sequence[Candidate]) -> Candidate:
        """A flattered candidate has to win by more than chance."""
        fair = [c for c in candidates if not self._is_flattered(c)]
        flattered = [c for c in candidates if self._is_flattered(c)]
        if not (fair and flattered):
            return self._pick_among_equals(candidates)
        best, rival = self._pick_among_equals(fair), self._pick_among_equals(flattered)
        return (
            rival if best.loss - rival.loss > FLATTERY * self._doubt(best.answer(), rival) else best
        )

    def shortfall(self, candidate: Candidate) -> float:
        """Return a steady measure of how bad a candidate is, for following its progress."""
        if self._metric.name in _COUNTING:
            return candidate.error
        return 100 - candidate.score if self._metric.sign > 0 else candidate.score

    def _pick_among_equals(self, candidates: Sequence[Candidate]) -> Candidate:
        """Of those that chance cannot tell from the top score, take the best probabilities."""
        top = min(candidates, key=lambda c: (c.loss, c.error, c.n_bytes))
        return next(
            c
            for c in sorted(candidates, key=lambda c: (self.shortfall(c), c.n_bytes))
            if c is top or c.loss - top.loss <= ALLOWANCE * self._doubt(top.answer(), c)
        )

    def _rank_by_size(self, candidate: Candidate) -> tuple[int, float]:
        """Candidates made for one size differ by a few bytes, which matter less than the score."""
        return round(8 * math.log2(candidate.n_bytes)), self.shortfall(candidate)

    def _is_flattered(self, candidate: Candidate) -> bool:
        return self._source_may_have_seen and candidate.recipe.method != "distill"

    def _doubt(self, reference: Answers, candidate: Candidate) -> float:
        """Return the standard error of the difference: at least one row's worth, for a count."""
        target = self._held.scored.target
        loss = self._metric.loss(target, reference, candidate.answer(), self._seed)
        least = 100 / len(target) if self._metric.name in _COUNTING else 0.0
        return max((loss.high - loss.low) / (2 * Z_95), least)
