"""Arrays in nameless temporary files, which vanish with their last view."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrf_trainer.errors import TrainingError


class Scratch:
    """Allocates as `np.empty` does, in `folder` or else in the system's temporary one."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = os.fspath(folder or tempfile.gettempdir())
        if not os.path.isdir(self._folder) or not os.access(self._folder, os.W_OK):
            raise TrainingError(f"scratch_dir is {self._folder!r}. Name a writable folder.")
        self._free, self._taken = shutil.disk_usage(self._folder).free, 0

    def __call__(self, shape: Any, dtype: Any) -> NDArray[Any]:
        n_bytes = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if n_bytes == 0:  # an empty file cannot be mapped
            return np.empty(shape, dtype)
        # A mapped file that outgrows its disk ends the process, with no error to catch.
        self._taken += n_bytes
        if self._taken > self._free:
            raise TrainingError(
                f"SPRINT's lists need at least {self._taken:,} bytes, and {self._folder} has "
                f"{self._free:,} free. Set scratch_dir to a folder on a larger disk."
            )
        with tempfile.TemporaryFile(dir=self._folder) as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
