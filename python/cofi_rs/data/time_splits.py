"""Row masks of the splits that follow the order of time."""

from __future__ import annotations

import datetime
from numbers import Integral
from typing import Any

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.epoch import detect_epoch_unit
from cofi_rs.data.interactions import Interactions
from cofi_rs.data.times import as_times
from cofi_rs.errors import Parameter, ParameterError

_UNIT_CODES = {1: "s", 10**3: "ms", 10**6: "us", 10**9: "ns"}


def require_times(data: Interactions, by: str) -> Array:
    if data.times is None:
        raise ParameterError(
            Parameter("by", by),
            " needs times: name their column with ",
            Parameter("time"),
            " when reading the data",
        )
    return data.times


def find_cutoff_times(times: Array, test_row_counts: list[int]) -> Array:
    """For each count, return the time that has the nearest number of rows at or after it.

    The earliest time is never a cutoff, so each cutoff leaves rows on both sides.
    """
    sorted_times = np.sort(_view_as_numbers(times))
    if sorted_times[0] == sorted_times[-1]:
        raise ParameterError(
            Parameter("by", "time"),
            f" requires at least 2 distinct timestamps, but all {len(times):,} rows have the same",
        )
    # The nearest cutoff is at one end of the run of equal times that holds the target position.
    targets = np.array([max(len(times) - count, 0) for count in test_row_counts])
    target_times = sorted_times.take(targets, mode="clip")
    starts = sorted_times.searchsorted(target_times, "left")
    ends = sorted_times.searchsorted(target_times, "right")
    is_start = (ends == len(times)) | ((starts > 0) & (targets - starts <= ends - targets))
    cutoff_times: Array = sorted_times[np.where(is_start, starts, ends)].view(times.dtype)
    return cutoff_times


def _view_as_numbers(times: Array) -> Array:
    """NumPy sorts integers several times as fast as dates."""
    return times.view(np.int64) if times.dtype.kind in "mM" else times


def convert_cutoff_time(cutoff_time: Any, times: Array) -> Any:
    """Return `cutoff_time` as a scalar that compares with `times`."""
    parameter = Parameter("cutoff_time", cutoff_time)
    try:
        if isinstance(cutoff_time, (datetime.timedelta, np.timedelta64)):
            cutoff = np.timedelta64(cutoff_time)
        else:
            (cutoff,) = as_times([cutoff_time])
    except (TypeError, ValueError):
        raise ParameterError(
            parameter, " must be a number or an unambiguous date, such as '2024-11-25'"
        ) from None
    cutoff_unit, time_unit = _detect_date_unit(np.array([cutoff])), _detect_date_unit(times)
    if cutoff_unit and time_unit:
        if cutoff_unit == time_unit and "M" not in (cutoff.dtype.kind, times.dtype.kind):
            return cutoff
        date = cutoff if cutoff.dtype.kind == "M" else _to_date(cutoff, cutoff_unit)
        if times.dtype.kind == "M":
            return date
        return date.astype(f"datetime64[{_UNIT_CODES[time_unit]}]").astype(np.int64)
    if cutoff.dtype.kind == times.dtype.kind or {cutoff.dtype.kind, times.dtype.kind} <= set("iuf"):
        return cutoff
    raise ParameterError(
        parameter, f" cannot be compared with the times, from {times.min()} to {times.max()}"
    )


def _detect_date_unit(times: Array) -> int | None:
    """Return the ticks per second of epoch numbers, 1 for datetimes, and otherwise None."""
    if times.dtype.kind in "mM":
        return 1 if times.dtype.kind == "M" else None
    return detect_epoch_unit(float(np.median(times)))


def _to_date(number: Any, ticks_per_second: int) -> np.datetime64:
    date: np.datetime64 = np.int64(number).astype(f"datetime64[{_UNIT_CODES[ticks_per_second]}]")
    return date


def select_last_per_user(data: Interactions, test: float) -> Array:
    """Mask the last `test` rows, or that share of the rows, of each user. Ties keep row order."""
    times, users = _view_as_numbers(require_times(data, "last_per_user")), data.user_index
    row_counts = np.bincount(users)
    if isinstance(test, Integral):
        quotas = np.where(row_counts > test, int(test), 0)
    else:
        quotas = np.minimum(np.maximum(np.rint(row_counts * test), 1), row_counts - 1).astype(int)
    rows = _find_late_rows(users, times, row_counts.cumsum() - np.maximum(quotas, 1))
    rows = rows[np.lexsort((times[rows], users[rows]))]
    first_test_positions = np.bincount(users[rows], minlength=len(quotas)).cumsum() - quotas
    is_test = np.zeros(len(data), bool)
    is_test[rows] = np.arange(len(rows)) >= first_test_positions[users[rows]]
    return is_test


def _find_late_rows(users: Array, times: Array, positions: Array) -> Array:
    """Return, ascending, the rows that may be as late as the one at their user's `positions` entry.

    Positions are in (user, time) order. Rounding the times lets both share one integer key, which
    sorts many times as fast as two keys.
    """
    with np.errstate(over="ignore"):
        offsets = np.subtract(times, times.min(), dtype=np.float64).astype(np.float32)
    # The bits of floats ascend with their absolute values.
    keys = users.astype(np.uint64) << 32 | np.abs(offsets).view(np.uint32)
    return np.flatnonzero(keys >= np.sort(keys)[positions][users])
