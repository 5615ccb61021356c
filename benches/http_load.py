"""Load-test `cofi serve` with wrk on loopback, using the default models of the synthetic ml10m.

Needs the [serve] extra and wrk. The baseline is a FastAPI application with one empty route.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import format_duration, load_synthetic_split
from event_data import generate_events
from list_rules import create_metadata

import cofi_rs

CONNECTION_COUNT = 16
DURATION_SECONDS = 2
ROUND_COUNT = 3
BATCH_SIZE = 1000
LIST_OPTIONS = {
    "next_period": {},
    "next_event": {"horizon": "next_event"},
    "70% in stock": {"where": '{"in_stock": true}'},
    "one category": {"where": '{"category": 3}'},
    "diversity=0.3": {"diversity": "0.3"},
}

BASELINE_SERVER = """
import fastapi, uvicorn

app = fastapi.FastAPI()

@app.get("/recommend")
async def return_empty_response():
    return fastapi.Response()

uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
"""
WRK_SUMMARY_SCRIPT = """
function done(summary, latency)
  local errors = summary.errors
  print(string.format("\\n[%f, %f, %f, %f, %d]", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e6, latency:percentile(99) / 1e6, latency.max / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


class LoadResult(NamedTuple):
    requests_per_second: float
    median_latency: float
    p99_latency: float
    max_latency: float
    failure_count: int


@contextmanager
def run_server(*python_arguments: str) -> Iterator[str]:
    """Start a server process and yield the URL that it logs to stderr."""
    command = [sys.executable, *python_arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (url_match := re.search(r"http://127\.0\.0\.1:\d+", log)):
                if not (line := server.stderr.readline()):
                    sys.exit(f"the server exited before it logged a URL:\n{log}")
                log += line
            yield url_match[0]
        finally:
            server.terminate()


def start_wrk(
    url: str,
    script_path: Path,
    connection_count: int = CONNECTION_COUNT,
    seconds: int = DURATION_SECONDS,
) -> subprocess.Popen:
    command = ["wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s", "-s", script_path, url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def wait_for_result(wrk: subprocess.Popen) -> LoadResult:
    return LoadResult(*json.loads(wrk.communicate()[0].splitlines()[-1]))


def write_single_user_script(directory: Path, users: list[int], **parameters: str) -> Path:
    """Return the Lua script for requests of random users, each with these query `parameters`."""
    path, query = directory / "single_user.lua", urllib.parse.urlencode({**parameters, "user": ""})
    path.write_text(
        f"""users = {{{",".join(map(str, users))}}}
        function request()
          return wrk.format("GET", "/recommend?{query}" .. users[math.random(#users)])
        end{WRK_SUMMARY_SCRIPT}"""
    )
    return path


def write_batch_script(directory: Path, users: list[int]) -> Path:
    batch_path = directory / "batch.lua"
    batch_path.write_text(
        f"""wrk.method = "POST"
        wrk.headers["Content-Type"] = "application/json"
        wrk.body = '{json.dumps({"users": users[:BATCH_SIZE]})}'{WRK_SUMMARY_SCRIPT}"""
    )
    return batch_path


def fetch_model_generation(url: str) -> int:
    with urllib.request.urlopen(f"{url}/health") as response:
        return json.load(response)["generation"]


def print_load_results(job: str, *results: LoadResult) -> None:
    """Print the medians over `results`, with their maximum latency and total failure count."""
    rate, median_latency, p99_latency, *_ = map(statistics.median, zip(*results, strict=True))
    max_latency = max(result.max_latency for result in results)
    latencies = map(format_duration, (median_latency, p99_latency, max_latency))
    failure_count = sum(result.failure_count for result in results)
    print("|", " | ".join([job, f"{rate:,.0f}", *latencies, str(failure_count)]), "|", flush=True)


def benchmark_server(directory: Path, model: cofi_rs.Model) -> None:
    model_path, replacement_path = directory / "served.cofi", directory / "replacement.cofi"
    model.save(model_path)
    model.save(replacement_path)
    single_user_script = write_single_user_script(directory, model.user_ids_.tolist())
    batch_script = write_batch_script(directory, model.user_ids_.tolist())
    print("| request | per second | median | p99 | max | failures |\n|---|---|---|---|---|---|")
    with (
        run_server("-c", BASELINE_SERVER) as baseline_url,
        run_server("-m", "cofi_rs", "serve", str(model_path), "--port", "0") as url,
    ):
        initial_generation = fetch_model_generation(url)
        baseline_results, results = [], []
        for _ in range(ROUND_COUNT):
            baseline_results.append(wait_for_result(start_wrk(baseline_url, single_user_script)))
            results.append(wait_for_result(start_wrk(url, single_user_script)))
        print_load_results("empty FastAPI route", *baseline_results)
        print_load_results("top 10 for one user", *results)

        batch_wrk = start_wrk(f"{url}/recommend", batch_script, connection_count=4)
        wrk = start_wrk(url, single_user_script)
        print_load_results("one user, with concurrent batches", wait_for_result(wrk))
        print_load_results("the concurrent batches", wait_for_result(batch_wrk))

        wrk = start_wrk(url, single_user_script, seconds=DURATION_SECONDS + 1)
        time.sleep(0.5)
        replacement_path.replace(model_path)
        print_load_results("one user, while the model file is replaced", wait_for_result(wrk))
        if fetch_model_generation(url) != initial_generation + 1:
            sys.exit("the server did not reload the replaced model file before wrk finished")


def benchmark_list_options(directory: Path, model: cofi_rs.Model, seed: int) -> None:
    model_path = directory / "timed.cofi"
    model.update_item_metadata(create_metadata(model, np.random.default_rng(seed))).save(model_path)
    with run_server("-m", "cofi_rs", "serve", str(model_path), "--port", "0") as url:
        for name, parameters in LIST_OPTIONS.items():
            script = write_single_user_script(directory, model.user_ids_.tolist(), **parameters)
            print_load_results(f"timed model, {name}", wait_for_result(start_wrk(url, script)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    ratings = load_synthetic_split("ml10m", seed)[0].to_interactions()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_server(Path(directory), cofi_rs.RatingModel().fit(ratings))
        timed_model = cofi_rs.ImplicitModel().fit(generate_events("ml10m", seed))
        benchmark_list_options(Path(directory), timed_model, seed)
