"""What the user asks of an export, and what a step that shrinks the model hands back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from cfrf.data import Data
from cfrf.report import Comparison
from cfrf_formats.errors import ExportError
from cfrf_formats.forest import Forest
from cfrf_formats.source import Source
from cfrf_formats.writers.cfrf import write_cfrf
from cfrf_runtime.model import load, predict_encoded
from cfrf_trainer.parameters import whole


@dataclass(frozen=True, eq=False)
class Request:
    """The fields after the rows are the keywords of `cfrf.export`."""

    data: Data | None = None
    valid: Data | None = None
    method: str | None = None
    trees: int | None = None
    accuracy_decile: int | None = None
    distance_decile: int | None = None
    exact_deciles: bool = False
    metric: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not whole(0).allows(self.seed):
            raise ExportError(f"seed is {self.seed!r}. It must be {whole(0).description}.")

    @property
    def prunes_ensemble(self) -> bool:
        settings = (self.method, self.trees, self.accuracy_decile, self.distance_decile)
        return self.exact_deciles or any(setting is not None for setting in settings)


@dataclass(frozen=True, eq=False)
class Shrunk:
    #: The model to write, with the answers that the written file must give.
    source: Source
    comparison: Comparison


def as_source(forest: Forest, description: str) -> Source:
    """Return a forest that has no original, with the runtime's answers as its own."""
    return Source(forest, description, partial(predict_encoded, load(write_cfrf(forest))))
