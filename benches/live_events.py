"""Load-test the write path of `cofi serve --event-log` on the synthetic ml10m, with times.

Needs the [serve] extra and Linux. Events are the held-out rows, so popular items get most of them.
Each phase offers a fixed rate on loopback, while another process requests 200 lists a second.
"""

import argparse
import asyncio
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uvloop
from common import RatingRows, format_duration, load_synthetic_split

import cofi_rs

READS_PER_SECOND = 200
START_TIME, TIME_SPAN = 1_600_000_000, 10**8


class Phase(NamedTuple):
    name: str
    batch_size: int
    events_per_second: int
    connection_count: int
    event_count: int


PHASES = (
    Phase("one client, one event at a time", 1, 20, 1, 100),
    Phase("single events", 1, 1_500, 32, 11_900),
    Phase("batches of 1,000", 1_000, 21_000, 16, 988_000),
)


@contextmanager
def run_server(directory: Path) -> Iterator[tuple[int, int]]:
    """Yield the port and the process id of a server, which ends with SIGKILL."""
    arguments = ["serve", "model.cofi", "--event-log", "events.db", "--port", "0"]
    command = [sys.executable, "-m", "cofi_rs", *arguments]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            if not (match := re.search(r"127\.0\.0\.1:(\d+)", line)):
                sys.exit(f"the server did not start: {line}")
            yield int(match[1]), server.pid
        finally:
            server.send_signal(signal.SIGKILL)


def fetch_metric(port: int, name: str) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        return float(re.search(rf"^{name} (.+)$", response.read().decode(), re.MULTILINE)[1])


def send_requests(
    port: int, requests: list[bytes], rate: float, connection_count: int
) -> tuple[float, list[float]]:
    """Return the achieved rate and each latency, which counts from the request's scheduled time."""
    latencies, indices, start_time = [], count(), time.perf_counter()

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (index := next(indices)) < len(requests):
            scheduled_time = start_time + index / rate
            await asyncio.sleep(scheduled_time - time.perf_counter())
            writer.write(requests[index])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                sys.exit(f"a request failed: {body!r}")
            latencies.append(time.perf_counter() - scheduled_time)
        writer.close()

    async def run_connections() -> None:
        await asyncio.gather(*(run_connection() for _ in range(connection_count)))

    uvloop.run(run_connections())
    return len(requests) / (time.perf_counter() - start_time), latencies


def format_event_requests(rows: RatingRows, batch_size: int) -> list[bytes]:
    events = [
        {"user": user, "item": item, "value": value, "event_id": f"{user}-{item}-{index}"}
        for index, user, item, value in zip(count(), *(column.tolist() for column in rows))
    ]
    bodies = (
        json.dumps({"events": events[start : start + batch_size]}).encode()
        for start in range(0, len(events), batch_size)
    )
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return [b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies]


def run_phase(port: int, phase: Phase, rows: RatingRows) -> None:
    writes = format_event_requests(rows, phase.batch_size)
    read_count = READS_PER_SECOND * len(rows.user) // phase.events_per_second
    reads = [
        b"GET /recommend?user=%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % user
        for user in np.resize(rows.user, read_count).tolist()
    ]
    initial_cpu_seconds = fetch_metric(port, "process_cpu_seconds_total")
    with ProcessPoolExecutor(1) as pool:
        read_result = pool.submit(send_requests, port, reads, READS_PER_SECOND, 16)
        rate = phase.events_per_second / phase.batch_size
        rate, write_latencies = send_requests(port, writes, rate, phase.connection_count)
    end_time = time.perf_counter()
    while fetch_metric(port, "cofi_model_unmerged_events"):
        time.sleep(0.02)
    merge_seconds = time.perf_counter() - end_time
    cpu_seconds = fetch_metric(port, "process_cpu_seconds_total") - initial_cpu_seconds
    latencies = [
        *np.quantile(write_latencies, [0.5, 0.99]),
        np.quantile(read_result.result()[1], 0.99),
    ]
    cells = [phase.name, f"{phase.events_per_second:,}", f"{rate * phase.batch_size:,.0f}"]
    cells += [
        *map(format_duration, [*latencies, merge_seconds, cpu_seconds / len(rows.user)]),
        format_memory(port),
    ]
    print("|", " | ".join(cells), "|", flush=True)


def format_memory(port: int) -> str:
    return f"{fetch_metric(port, 'process_resident_memory_bytes') / 1e6:,.0f} MB"


def read_peak_bytes(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


def benchmark_writes(directory: Path, events: RatingRows, scale: float) -> None:
    with run_server(directory) as (port, process_id):
        print(f"Memory at startup: {format_memory(port)}\n")
        print(
            "| load | offered events/s | achieved | event to list, median | p99 | /recommend p99 "
            "| last merge | server CPU per event | memory |\n|---|---|---|---|---|---|---|---|---|"
        )
        end = 0
        for phase in PHASES:
            start, end = end, end + int(scale * phase.event_count)
            run_phase(port, phase, events.select_rows(np.arange(start, end) % len(events.user)))
        print(f"\nPeak memory: {read_peak_bytes(process_id) / 1e6:,.0f} MB")
    start_time = time.perf_counter()
    with run_server(directory) as (port, _):
        duration = format_duration(time.perf_counter() - start_time)
        cpu_duration = format_duration(fetch_metric(port, "process_cpu_seconds_total"))
        memory = format_memory(port)
    print(f"\nRestart with {end:,} events: {duration}, {cpu_duration} of CPU, {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="the share of the events to send")
    parser.add_argument("--model", type=Path, help="fit this file once, and reuse it")
    options = parser.parse_args()
    train, test = (rows.with_unit_values() for rows in load_synthetic_split("ml10m", options.seed))
    with tempfile.TemporaryDirectory() as directory:
        model_path = (options.model or Path(directory, "fitted.cofi")).resolve()
        if not model_path.exists():
            times = np.linspace(START_TIME, START_TIME + TIME_SPAN, len(train.user))
            data = cofi_rs.Interactions.from_arrays(*train, times)
            cofi_rs.ImplicitModel().fit(data).save(model_path)
        Path(directory, "model.cofi").symlink_to(model_path)
        benchmark_writes(Path(directory), test, options.scale)
