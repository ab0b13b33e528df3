import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_accelerator_script_runs_on_a_cpu_and_compares_both_jobs():
    options = ["--side", "256", "--dtypes", "bfloat16", "--seconds", "0", "--configs"]
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/accelerator.py", *options],
        capture_output=True,
        text=True,
        check=False,
    )
    rows = [line.strip("| ").split(" | ") for line in done.stdout.splitlines()[2:]]
    assert len(rows) == 6, done.stderr
    assert 0.8 < float(rows[1][1].split()[1].rstrip(",")) < 1  # Near the CPU's float32, and not the same.
    assert rows[3][1].endswith("s/mm²") and "MitosisDetector" in rows[4][0]
    assert (rows[5][1], done.returncode) in (("yes", 0), ("NO", 1))
