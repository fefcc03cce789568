"""A short, seeded run of the fuzzer under ASan and UBSan."""

import subprocess
from pathlib import Path

from tests.firmware.fuzz import build
from tests.firmware.tools import lacking, need, run


def test_the_fuzzer_finds_nothing(tmp_path):
    need("clang")
    libraries = Path(run(["clang", "--print-resource-dir"]).strip())
    if not any(libraries.rglob("libclang_rt.fuzzer*")):
        lacking("libFuzzer: on Debian, install libclang-rt-dev")
    command = [*build(tmp_path, "-O0"), "-seed=1", "-runs=10000"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Done 10000 runs" in done.stderr
