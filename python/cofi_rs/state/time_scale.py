"""Converts the time column of any data set to the float64 offsets that the core stores."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.epoch import EPOCH_UNITS, detect_epoch_unit

_ORIGIN_BITS = 16
"""The origin is rounded to this precision, so that it is no individual's timestamp."""
_MAX_SAMPLE_SIZE = 1001
_MAX_INT64 = 2**63 - 1
_MAX_FLOAT = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class TimeScale:
    """The origin and the unit of a model's event times.

    Offsets from an origin inside the data keep nanosecond timestamps apart, which float64 cannot
    do from the epoch.
    """

    origin: float
    """In epoch seconds if the times are dates, and otherwise in the data's own unit."""
    ticks_per_second: int | None
    """The unit of numbers that stand for dates. None if the times are not dates."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.origin) or self.ticks_per_second not in (None, *EPOCH_UNITS):
            raise ValueError(f"{self} is invalid")

    @property
    def has_dates(self) -> bool:
        return self.ticks_per_second is not None

    @classmethod
    def from_times(cls, times: Array | None) -> TimeScale | None:
        """Choose the scale for `times`. Without any times there is none."""
        if times is None or not len(times):
            return None
        ticks, ticks_per_second = _to_ticks(times)
        mantissa, exponent = math.frexp(_estimate_median(ticks) / (ticks_per_second or 1))
        origin = math.ldexp(math.trunc(mantissa * 2**_ORIGIN_BITS), exponent - _ORIGIN_BITS)
        return cls(origin, 1 if times.dtype.kind == "M" else ticks_per_second)

    def to_offsets(self, times: Array | None) -> Array | None:
        """Return `times` minus the origin, in seconds if they are dates.

        The result is None without times, and for datetimes on a scale of plain numbers, because the
        two cannot be compared.
        """
        if times is None or (times.dtype.kind == "M" and self.ticks_per_second is None):
            return None
        ticks, ticks_per_second = _to_ticks(times)
        divisor = (ticks_per_second or self.ticks_per_second) if self.ticks_per_second else None
        is_exact = ticks.dtype.kind == "f" or abs(_estimate_median(ticks)) < 2**52
        offsets: Array = ticks.astype(np.float64 if is_exact else np.longdouble)
        with np.errstate(over="ignore"):
            offsets -= offsets.dtype.type(self.origin) * (divisor or 1)
        if divisor not in (None, 1):
            offsets /= divisor
        offsets = offsets.astype(np.float64, copy=False)
        return np.clip(offsets, -_MAX_FLOAT, _MAX_FLOAT, out=offsets)

    def to_time(self, offset: float) -> np.datetime64 | float:
        """Invert `to_offsets`: a datetime in microseconds if the times are dates, else a number."""
        if self.ticks_per_second is None:
            return self.origin + offset
        microseconds = round(self.origin * 10**6) + round(offset * 10**6)
        return np.datetime64(max(-_MAX_INT64, min(microseconds, _MAX_INT64)), "us")


def _to_ticks(times: Array) -> tuple[Array, int | None]:
    """Return `times` as numbers, and their number per second if they are dates."""
    if times.dtype.kind == "m":
        return times / np.timedelta64(1, "s"), None
    if times.dtype.kind == "M":
        dtype: Any = np.promote_types(times.dtype, "datetime64[s]")
        unit: Any = np.datetime_data(dtype)
        tick = np.timedelta64(1, unit)
        return times.astype(dtype, copy=False).view(np.int64), int(np.timedelta64(1, "s") / tick)
    return times, detect_epoch_unit(_estimate_median(times))


def _estimate_median(values: Array) -> float:
    if not len(values):
        return 0.0
    sample = np.sort(values[:: -(-len(values) // _MAX_SAMPLE_SIZE)])
    return float(sample[len(sample) // 2])
