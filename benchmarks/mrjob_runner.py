"""Times the same MRJob classes on `tidemill run` and on mrjob's local runner.

mrjob needs Python 3.11 or older:

    python3.11 -m venv mrjob-venv && mrjob-venv/bin/pip install mrjob==0.7.4 'setuptools<80'
    python -m benchmarks.mrjob_runner --mrjob-python mrjob-venv/bin/python
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import CORES, BenchmarkError, datasets
from benchmarks.outputs import compute_fingerprint

JOB_DIRECTORY = Path(__file__).parent / "jobs" / "mrjob_classes"
# Each job's dataset, and the share of its full size to use.
INPUTS_BY_JOB = {
    "word_count": (datasets.ZIPF_TEXT, 0.016),
    "next_words": (datasets.ZIPF_TEXT, 0.008),
    "document_lengths": (datasets.DOCUMENTS, 0.06),
}


def time_command(command: list[object]) -> float:
    """Return the wall-clock seconds of `command`, including its start."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(f"{command} exited with {result.returncode}:\n{result.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mrjob-python", required=True, help="An interpreter that has mrjob.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the input sizes.")
    options = parser.parse_args()
    print("| Job | Input | Tidemill | mrjob -r local | Speedup |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="tidemill-mrjob-") as directory:
        for name, (dataset, share) in INPUTS_BY_JOB.items():
            path = dataset.materialize(Path(directory), share * options.scale, seed=0)
            job = JOB_DIRECTORY / f"{name}.py"
            outputs = [Path(directory, f"{name}-{engine}") for engine in ("tidemill", "mrjob")]
            tidemill = [sys.executable, "-m", "tidemill", "run", job, "--slots", CORES]
            mrjob = [options.mrjob_python, job, "-r", "local", "--no-conf", "--num-cores", CORES]
            tidemill_seconds, mrjob_seconds = (
                time_command([*command, path, "-o", output])
                for command, output in zip((tidemill, mrjob), outputs, strict=True)
            )
            actual, expected = (
                compute_fingerprint(
                    line
                    for part in output.glob("part-*")
                    for line in part.read_bytes().splitlines()
                )
                for output in outputs
            )
            if actual != expected:
                raise BenchmarkError(f"{name}: the output is {actual}, but mrjob's is {expected}.")
            print(
                f"| {name} | {path.stat().st_size / datasets.MEGABYTE:.1f} MB "
                f"| {tidemill_seconds:.2f} s | {mrjob_seconds:.2f} s "
                f"| {mrjob_seconds / tidemill_seconds:.1f}x |"
            )


if __name__ == "__main__":
    main()
