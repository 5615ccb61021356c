"""Values that are not plain amounts: event names, returns, and codes for "not rated"."""

from __future__ import annotations

import re

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import CellError, ReadReport, build_message
from cofi_rs.errors import ApiName, ParameterError, ParameterWarning, warn_at_caller

_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?")
_MIN_ROWS_FOR_CODES = 20
_CODES = (-1, -9, -99, -999, -9999, 99, 999, 9999)


def find_missing_codes(values: Array, options: ReadOptions) -> Array:
    """Return the indices of `values` that equal a number in `options.missing_values`."""
    texts = map(str, options.missing_codes)
    codes = np.array([text for text in texts if _PLAIN_NUMBER.fullmatch(text)], float)
    # A float32 value equals a code such as 0.1 only after the same rounding.
    codes = codes.astype(values.dtype) if values.dtype.kind == "f" else codes
    return np.flatnonzero(np.isin(values, codes) if len(codes) else [])


def map_event_weights(column: Column, options: ReadOptions) -> Array:
    """Return the weight of each cell of a dictionary column of event names."""
    weights = np.array([options.weight_by_event.get(text, np.nan) for text in column.texts], float)
    if len(rows := column.find_rows(np.isnan(weights))):
        codes, counts = np.unique(column.get_codes()[rows], return_counts=True)
        pairs = list(zip(column.cells.take(codes).tolist(), counts, strict=True))[:12]
        events = ", ".join(f"{event[:40]!r} ({count:,} rows)" for event, count in pairs)
        raise CellError(rows[0], "has no weight: give `event_weights=` to {}", events)
    return weights


def subtract_returns(pair_keys: Array, values: Array, times: Array | None) -> Array:
    """Take each negative value off the positive values of its pair, and return what remains.

    A return cancels the latest purchases before it, then the earliest after it. With running totals
    S, a pair retains L_i = max(0, min(S_i, S_i+1, ...)) of its first i rows, so row i retains
    L_i - L_i-1.
    """
    rows = np.flatnonzero(np.isin(pair_keys, pair_keys[values < 0]))
    rows = rows[np.lexsort((rows if times is None else times[rows], pair_keys[rows]))]
    _, starts, pairs = np.unique(pair_keys[rows], return_index=True, return_inverse=True)
    totals = np.cumsum(values[rows], dtype=np.float64)
    totals -= (totals - values[rows])[starts][pairs]
    # Complex numbers compare lexicographically, which restarts the minimum at each pair.
    retained = np.minimum.accumulate((pairs + 1j * totals)[::-1])[::-1].imag.clip(0)
    differences = np.diff(retained, prepend=0)
    differences[starts] = retained[starts]
    remaining = values.astype(np.float64)
    remaining[rows] = differences.round(6)  # Removes the rounding error of fractional amounts.
    return remaining


def check_missing_codes(values: Array) -> ParameterError | None:
    """Return an error if the ratings `values` seem to include a code for "not rated"."""
    if len(values) < _MIN_ROWS_FOR_CODES or (low := values.min()) == (high := values.max()):
        return None
    code = low if low <= 0 else high
    if high in _CODES and high > 0 and values[values != high].max() < high / 3:
        code = high
    if code != 0 and code not in _CODES:
        return None
    others = values[values != code]
    count, next_low = len(values) - len(others), others.min()
    share = count / len(values)
    if code > 0:
        is_code = share > 0.01 and others.max() < code / 3
    elif code < 0:
        is_code = high >= 3 and next_low >= max(0, code + 1) and (others % 0.5 == 0).all()
    else:
        is_spike = share > 0.2 and count >= 50 and count > 5 * np.count_nonzero(others == next_low)
        is_code = (share > 0.5 or is_spike) and high > 1
    problem = f"{count:,} of {len(values):,} values are {code:g}, which may mean 'not rated': "
    advice = "read the data with `missing_values={}` to drop them, or with `missing_values=[]`"
    return build_message(f"{problem}{advice} to keep them", int(code)) if is_code else None


def validate_explicit_values(values: Array, report: ReadReport) -> None:
    """Check ratings or labels whose reader was not told how "not rated" is written."""
    if report.may_hold_missing_codes and (ambiguity := check_missing_codes(values)):
        raise ambiguity


def warn_if_implicit_feedback(values: Array, report: ReadReport) -> None:
    """Warn if the ratings or labels of a whole training set look like implicit feedback."""
    if not report.may_hold_missing_codes or len(values) < _MIN_ROWS_FOR_CODES:
        return
    if (values == 1).all():
        template = "every value is 1, so there is nothing to predict: use {} for implicit feedback"
    elif report.is_full_matrix and np.isin(values, (0, 1)).all():
        template = "every pair has a 0 or a 1, so no item is left to recommend: for implicit "
        template += "feedback use `missing_values=0` and {}"
    else:
        return
    warn_at_caller(ParameterWarning(build_message(template, ApiName("ImplicitModel"))))
