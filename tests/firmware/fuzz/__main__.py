"""Fuzz the C engine: `python -m tests.firmware.fuzz FOLDER -max_total_time=1200`.

FOLDER keeps the corpus between runs, and any input that fails. Other arguments are libFuzzer's.
"""

import subprocess
import sys
from pathlib import Path

from tests.firmware.fuzz import build

sys.exit(subprocess.run([*build(Path(sys.argv[1])), *sys.argv[2:]]).returncode)
