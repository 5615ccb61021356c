"""What would limit each default fit on many cores: serial time, and the size of parallel tasks.

Each fit partitions its work for 16 threads, but runs on one while the extension records its
parallel regions and their tasks.
"""

import heapq
import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from common import RatingRows, load_synthetic_split, print_result, run_jobs
from event_data import generate_events

import cofi_rs
from cofi_rs import _core

ESTIMATED_CORE_COUNT = 16
MAX_TASK_SHARE = 0.02
LISTED_COUNT = 12


class Region(NamedTuple):
    location: str
    start: float
    end: float
    task_seconds: list[float]

    def estimate_seconds(self, core_count: int) -> float:
        """Return the wall time if each task, in order, started on the first idle core."""
        finish_times = [0.0] * core_count
        for seconds in self.task_seconds:
            heapq.heapreplace(finish_times, finish_times[0] + seconds)
        return max(finish_times)


def trace_regions(function: Callable[[], Any]) -> tuple[float, list[Region]]:
    """Return the wall time of `function`, and its regions that contain no other, in order.

    The rest of a region that does contain others thus counts as serial.
    """
    _core.start_trace()
    start_time = time.perf_counter()
    function()
    seconds = time.perf_counter() - start_time
    regions, previous_end = [], -np.inf
    for record in json.loads(_core.stop_trace()):
        if intervals := record["task_intervals"]:
            start, end = intervals[0][0], intervals[-1][1]
            if start >= previous_end:
                regions.append(
                    Region(record["location"], start, end, [b - a for a, b in intervals])
                )
            previous_end = end
    return seconds, regions


def print_scaling(name: str, fit_model: Callable[[], Any]) -> None:
    """Print a summary, then the call sites and the serial intervals that lose the most time."""
    seconds, regions = trace_regions(fit_model)
    serial_seconds = seconds - sum(sum(region.task_seconds) for region in regions)
    estimate = serial_seconds + sum(r.estimate_seconds(ESTIMATED_CORE_COUNT) for r in regions)
    coarse_seconds = sum(
        sum(region.task_seconds)
        for region in regions
        if max(region.task_seconds) > MAX_TASK_SHARE * sum(region.task_seconds)
    )
    note = (
        f"serial {serial_seconds / seconds:.1%}; {len(regions)} regions, of which those with a "
        f"task above {MAX_TASK_SHARE:.0%} take {coarse_seconds / seconds:.1%}; "
        f"estimated {seconds / estimate:.1f}× on {ESTIMATED_CORE_COUNT} cores"
    )
    print_result(name, seconds, note=note)

    regions_by_location, gap_seconds = defaultdict(list), defaultdict(float)
    for region in regions:
        regions_by_location[region.location].append(region)
    for previous, region in pairwise(regions):
        gap_seconds[f"from {previous.location} to {region.location}"] += region.start - previous.end
    outer_seconds = seconds - (regions[-1].end - regions[0].start)
    gap_seconds["before the first region and after the last"] = outer_seconds
    rows = [(gap, f"serial, {label}", gap, "") for label, gap in gap_seconds.items()]
    for location, calls in regions_by_location.items():
        total = sum(sum(call.task_seconds) for call in calls)
        parallel_seconds = sum(call.estimate_seconds(ESTIMATED_CORE_COUNT) for call in calls)
        task_counts = [len(call.task_seconds) for call in calls]
        max_task_share = sum(max(call.task_seconds) for call in calls) / total
        note = (
            f"{len(calls)} regions of {min(task_counts)} to {max(task_counts)} tasks; "
            f"the longest task is {max_task_share:.1%} on average"
        )
        rows.append((parallel_seconds, location, total, note))
    for _, label, total, note in heapq.nlargest(LISTED_COUNT, rows):
        print_result(f"– {label}", total, note=note)


def add_user_with_every_item(columns: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """`columns` starts with the users and the items. The new rows copy the other columns."""
    _, first_rows = np.unique(columns[1], return_index=True)
    new_rows = [column[first_rows] for column in columns]
    new_rows[0] = np.full_like(new_rows[0], columns[0].max() + 1)
    return tuple(np.concatenate(pair) for pair in zip(columns, new_rows, strict=True))


def benchmark_model(name: str, seed: int) -> None:
    """The data always includes one user who has every item."""
    if name == "timed_events":
        events = generate_events("ml10m", seed)
        columns = tuple(events[column].to_numpy() for column in ("user", "item", "time"))
        user, item, times = add_user_with_every_item(columns)
        data = cofi_rs.Interactions.from_arrays(user, item, times=times)
    else:
        rows = RatingRows(*add_user_with_every_item(load_synthetic_split("ml10m", seed)[0]))
        values = {"ratings": rows.value, "labels": rows.value >= 4, "events": None}[name]
        data = cofi_rs.Interactions.from_arrays(rows.user, rows.item, values)
    model_class = {"ratings": cofi_rs.RatingModel, "labels": cofi_rs.BinaryModel}
    model = model_class.get(name, cofi_rs.ImplicitModel)(
        threads=ESTIMATED_CORE_COUNT, progress=False
    )
    print_scaling(f"{type(model).__name__}, {name}", partial(model.fit, data))


if __name__ == "__main__":
    names = ("ratings", "labels", "events", "timed_events")
    run_jobs(__doc__, {name: partial(benchmark_model, name) for name in names})
