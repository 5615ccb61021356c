"""Casts that type a text column during the scan.

Timestamps and long numbers rarely repeat, so a dictionary of them is slow and large. A cast gives
NULL unless `parsing` would read the cell alike: DuckDB alone would accept 1_5 or 24-01-31.
"""

from __future__ import annotations

import re

from cofi_rs.data.parsing.dates import ISO_PATTERN
from cofi_rs.data.parsing.options import ReadOptions

_INTEGER = "if(try_cast(cell AS BIGINT)::VARCHAR = cell, try_cast(cell AS BIGINT), NULL)"
_FLOAT = r"if(regexp_full_match(cell, '-?\d+(\.\d+)?(e[+-]?\d+)?'), try_cast(cell AS DOUBLE), NULL)"
_ISO_TIMESTAMP = rf"""CASE WHEN cell LIKE '____-__-_____:__:__' THEN try_cast(cell AS TIMESTAMP)
    WHEN regexp_full_match(cell, '{ISO_PATTERN}(Z|[+-]\d\d(:?\d\d)?)?')
    THEN make_timestamp(epoch_us(try_cast(cell AS TIMESTAMPTZ))) END"""


def list_casts(sample: str, options: ReadOptions) -> list[str]:
    """Return an SQL expression of ``cell`` for each reading of a column that holds `sample`."""
    if re.fullmatch(r"\d{3,}", sample):
        return [_INTEGER]
    if re.fullmatch(r"-?(\d+\.\d{4,}|\d{4,}\.\d+)", sample) and options.decimal != ",":
        return [_FLOAT]
    if re.fullmatch(rf"(?=.*:){ISO_PATTERN}(Z|[+-][\d:]+)?", sample):
        return [_ISO_TIMESTAMP]
    if not (match := re.fullmatch(r"\d\d?([-./])\d\d?\1\d{4} \d\d?:\d\d(:\d\d)?( [AP]M)?", sample)):
        return []
    is_dayfirst = options.dayfirst if options.dayfirst is not None else match[1] == "." or None
    orders = {True: ["%d/%m"], False: ["%m/%d"], None: ["%d/%m", "%m/%d"]}[is_dayfirst]
    clock = ("%I:%M{} %p" if match[3] else "%H:%M{}").format(":%S" if match[2] else "")
    casts = (f"try_strptime(cell, '{order}/%Y {clock}')".replace("/", match[1]) for order in orders)
    return [f"if(year({cast}) > 999, {cast}, NULL)" for cast in casts]  # %Y accepts 2 digits.
