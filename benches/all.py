"""Run every benchmark but other_build.py, each in its own process, and then chart the operations.

It takes about two hours. Each script also runs alone, with selected jobs; see its --help.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import chart

import cofi_rs

BENCHES_DIRECTORY = Path(__file__).parent
SCRIPTS = (
    "classic",
    "default_solver",
    "implicit_model",
    "temporal",
    "serving",
    "list_rules",
    "evaluation",
    "reading",
    "command_line",
    "http_load",
    "live_events",
    "cluster",
    "scale",
    "interfaces",
    "many_cores",
    "operations",
)
PUBLIC_DATA_RUNS = (
    ("relevance",),
    ("dislikes",),
    ("retrieval",),
    ("refits", "stability"),
    ("refits", "nights"),
)
"""They use no synthetic data, and so take no seed."""
AVX2_RUNS = (("classic", "als", "compute_error"), ("operations", "ml1m-32"))


def run_script(script: str, *arguments: str) -> list[str]:
    """Run `script`, stream its output to stdout, and return the output lines."""
    print(f"\n## {' '.join([script, *arguments])}\n", flush=True)
    command, lines = [sys.executable, BENCHES_DIRECTORY / f"{script}.py", *arguments], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(f"{script}.py exited with status {process.returncode}")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="1", help="seed of the synthetic data; tuning used 0")
    parser.add_argument("--chart", default="speed.png")
    arguments = parser.parse_args()
    runs = [(script,) for script in SCRIPTS]
    if cofi_rs.simd_level() == "avx512":
        runs += [(*run, "--simd", "avx2") for run in AVX2_RUNS]
    outputs = [(run[0], run_script(*run, "--seed", arguments.seed)) for run in runs]
    for run in PUBLIC_DATA_RUNS:
        run_script(*run)
    operation_lines = [
        line for script, lines in outputs if script == "operations" for line in lines
    ]
    chart.summarize_results(operation_lines, arguments.chart)
