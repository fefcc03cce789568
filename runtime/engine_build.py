"""How the C engine is built, for both distributions. Without a compiler, the install goes on."""

import sys
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

# Vector instructions are chosen at run time, and no multiply-add may be fused.
GCC_FLAGS = ["-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-DCFRF_CONTRACTION_IS_OFF"]
MSVC_FLAGS = ["/O2", "/std:c11", "/fp:precise"]


class BuildEngine(build_ext):
    def build_extension(self, extension: Extension) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS if is_msvc else GCC_FLAGS
        extension.libraries = [] if is_msvc else ["m"]
        extension.extra_link_args = ["-s"] if sys.platform == "linux" else []
        super().build_extension(extension)


def engine_options(package: str) -> dict[str, object]:
    """Return the arguments of `setup()`, given the path to `cfrf_runtime`."""

    def files(pattern: str) -> list[str]:
        return sorted(path.as_posix() for path in Path(package).glob(pattern))

    engine = Extension(
        "cfrf_runtime._engine", files("*/*.c"), depends=files("*/*.h"), optional=True
    )
    return {"ext_modules": [engine], "cmdclass": {"build_ext": BuildEngine}}
