import subprocess
import sys
from pathlib import Path

from sklearn.tree import DecisionTreeClassifier

import cfrf

EXAMPLE = Path(__file__).parents[2] / "examples" / "sensor_loop.py"


def test_the_loop_swaps_its_model_and_outlives_bad_input(tmp_path):
    path = tmp_path / "model.cfrf"

    def publish(labels):
        cfrf.export(DecisionTreeClassifier().fit([[0], [10]], labels), path)

    def ask(line):
        print(line, file=loop.stdin, flush=True)
        return loop.stdout.readline().strip()

    publish(["cold", "hot"])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, EXAMPLE, path], text=True, **pipes) as loop:
        assert [ask("[1]"), ask('{"x0": 9}')] == ["cold", "hot"]
        assert ask("[1, 2]").startswith("bad reading")
        publish(["idle", "busy"])
        assert ask("[9]") == "busy"
        path.write_bytes(path.read_bytes()[:-5])
        assert ask("[9]") == "busy"
        assert "Keeping the running model" in loop.communicate()[1]
