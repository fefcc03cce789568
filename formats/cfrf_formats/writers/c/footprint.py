"""What a model costs a microcontroller, once it is exported as C."""

from __future__ import annotations

from dataclasses import dataclass

from cfrf_formats.writers.c.build import Build
from cfrf_runtime.container import unpack

# Round figures above what any kind of model has measured on a Cortex-M4 with gcc 12 at -Os, libm
# and libgcc included. tests/firmware holds the engine to them.
_CODE_BYTES = {"float": 3000, "double": 10_000}
_FRAME_BYTES = 300


@dataclass(frozen=True)
class Footprint:
    #: In flash, exactly: the packed image. The labels' text is apart, and only if it is used.
    model_bytes: int
    #: In flash: an estimate from above, for a Cortex-M4.
    code_bytes: int
    #: On the stack, exactly. Nothing else is in RAM.
    scratch_bytes: int
    #: On the stack: an estimate from above, for a Cortex-M4.
    frame_bytes: int
    #: "float", or "double", which a Cortex-M4 does in software.
    arithmetic: str

    def describe(self) -> dict[str, str]:
        code = f"under {self.code_bytes // 1000} kB of code"
        slow = "; computes in double" * (self.arithmetic == "double")
        return {
            "Flash": f"{self.model_bytes:,} bytes of model; {code} (Cortex-M4 estimate){slow}",
            "RAM": f"{self.scratch_bytes:,} bytes of scratch on the stack; "
            f"under {self.frame_bytes} of call frames (estimate)",
        }


def footprint(data: bytes) -> Footprint:
    """Return the footprint of the model in a .cfrf file."""
    build = Build(unpack(data).image)
    real = build.real_type
    scratch_bytes = build.scratch_bytes + 8 * build.image.n_values * (real != build.row_type)
    return Footprint(build.words.nbytes, _CODE_BYTES[real], scratch_bytes, _FRAME_BYTES, real)
