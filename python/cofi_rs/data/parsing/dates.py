"""Times: numbers in any unit, or dates in the common notations, converted to UTC."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.column import Column, fetch_columns
from cofi_rs.data.parsing.numbers import is_number, parse_numbers
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import CellError
from cofi_rs.data.sql import QueryError, quote_literal

ISO_PATTERN = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_ISO_UTC = re.compile(f"({ISO_PATTERN})Z?")
_CLOCK = re.compile(
    r"(?<!\d)(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?:\s?([ap])\.?m\b\.?)?", re.I
)
_DATE_TIME = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?(?P<date>[^:]{5,24}?)"
    r"(?:(?:,? +(?:at )?|T|:)0:00(?: *(?P<zone>[^\d ].*?))??(?: (?P<year>\d{4}))?)?"
)
_MONTHS = "january february march april may june july august september october november december"
# Abbreviations that several regions use, such as BST, CST and IST, are deliberately absent.
_HOURS_BY_ZONE = {"Z": 0, "UTC": 0, "GMT": 0, "WEST": 1, "CEST": 2, "EEST": 3, "MSK": 3, "KST": 9}
_HOURS_BY_ZONE |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7, "HST": -10, "JST": 9}
_HOURS_BY_ZONE |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_REGION_ZONES = ("WET", "CET", "EET", "PST")


def is_clock(text: str) -> bool:
    return bool(_CLOCK.match(text))


def is_date(text: str) -> bool:
    date = _split_zone(_split_clock(text)[0])[0]
    return bool(date) and any(_parse_date(date, order) for order in ("dmy", "mdy"))


def parse_times(column: Column, options: ReadOptions) -> Array:
    """Return a time for each row: a number if the first row is one, and otherwise a datetime64."""
    if not column.is_text:
        times = np.ma.getdata(column.cells)
        for row in column.find_rows(~np.isfinite(times) | np.ma.getmask(column.cells))[:1]:
            raise CellError(row, "is not a time")
        return _narrow_times(times)
    if options.date_format is None and is_number(column.get_text(0)):
        return _parse_numeric_times(column, options.decimal)
    is_iso = _ISO_UTC.fullmatch(column.get_text(0))
    if is_iso and options.date_format is options.timezone is None:
        with suppress(ValueError):  # NumPy is several times faster than the general rules below.
            times = column.convert_texts(lambda t: (m := _ISO_UTC.fullmatch(t)) and m[1], "M8[us]")
            if not len(column.find_rows(np.isnat(times))):
                return column.expand_to_rows(times)
    # Without their clocks, millions of distinct cells are a few thousand days.
    day_codes: dict[str, int] = {}

    def encode_cell(text: str) -> tuple[int, int]:
        day, nanoseconds = _split_clock(text)
        return day_codes.setdefault(day, len(day_codes)), nanoseconds

    codes, nanoseconds = map(column.expand_to_rows, column.convert_texts(encode_cell, "2i8").T)
    fields = zip(*map(_split_zone, day_codes), strict=True)
    dates, zones = (Column.from_texts(list(texts)).take_rows(codes) for texts in fields)
    days = _parse_dates(dates, options)
    for row in np.flatnonzero((nanoseconds < 0) | (nanoseconds > 86400 * 10**9))[:1]:
        raise CellError(row, "has an invalid time of day")
    times = _convert_to_utc(days + (nanoseconds // 1000).view("m8[us]"), zones, options.timezone)
    return times + (nanoseconds % 1000).view("m8[ns]") if (nanoseconds % 1000).any() else times


def _parse_numeric_times(column: Column, decimal: str | None) -> Array:
    times = _narrow_times(column.expand_to_rows(parse_numbers(column, decimal, False)))
    if times.dtype.kind == "f" or times.max() < 2**53:
        return times
    # A float64 rounds epoch nanoseconds.
    integers = column.convert_texts(
        lambda t: int(t[-19:]) % 2**63 if t.isdecimal() else 0, np.int64
    )
    return np.where(exact_times := column.expand_to_rows(integers), exact_times, times)


def _split_clock(text: str) -> tuple[str, int]:
    """Return `text` with its time of day set to 0:00, and that time in nanoseconds."""
    if not (clock := _CLOCK.search(text)):
        return text, 0
    return f"{text[: clock.start()]}0:00{text[clock.end() :]}", _count_nanoseconds(
        *clock.groups("")
    )


@lru_cache(1 << 17)
def _count_nanoseconds(hour: str, minute: str, second: str, fraction: str, meridiem: str) -> int:
    """Return -1 for an hour such as 13 PM."""
    if meridiem and int(hour) > 12:
        return -1
    hours = int(hour) % 12 + 12 * (meridiem in "pP") if meridiem else int(hour)
    seconds = 3600 * hours + 60 * int(minute) + int(second or 0)
    return seconds * 10**9 + int(fraction[:9].ljust(9, "0"))


def _split_zone(text: str) -> tuple[str, str]:
    """Return the date and the time zone of a result of `_split_clock`, or empty strings."""
    match = _DATE_TIME.fullmatch(text)
    return (f"{match['date']} {match['year'] or ''}", match["zone"] or "") if match else ("", "")


def _narrow_times(times: Array) -> Array:
    """Convert floats to integers, and nanoseconds to microseconds, where that is lossless."""
    if times.dtype.kind == "f" and abs(times).max(initial=0) < 2**63:
        narrow_times = times.astype(np.int64)
    elif times.dtype == "M8[ns]":
        narrow_times = times.astype("M8[us]")
    else:
        return times
    return narrow_times if np.array_equal(narrow_times, times) else times


def _parse_date(text: str, order: str) -> datetime | None:
    """`order` is a strptime format, or the order of ambiguous fields: "dmy", "mdy" or "ymd"."""
    if "%" in order:
        for date_format in (order, re.sub("[ T]%[HI].*", "", order)):
            with suppress(ValueError):
                return datetime.strptime(text.strip(), date_format).replace(tzinfo=None)
        return None
    words = re.findall(r"\d+|[a-z]{3,}", text.lower())
    if len(words) != 3 or not re.fullmatch(r"(?i)(\d+(st|nd|rd|th)?|[a-z]{3,}|[-/., ])*+", text):
        return None
    if words[0].isalpha() or words[1].isalpha():
        order = "mdy" if words[0].isalpha() else "dmy"
    fields = dict(zip("ymd" if re.match(r"\d{4}", words[0]) else order, words, strict=True))
    months = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(fields["m"]))
    with suppress(ValueError, KeyError, OverflowError):
        year = int(fields["y"])
        century = {2: 2000 if year < 69 else 1900, 4: 0}[len(fields["y"])]
        return datetime(century + year, next(months, 0) or int(fields["m"]), int(fields["d"]))
    return None


def _parse_dates(column: Column, options: ReadOptions) -> Array:
    """Parse the date part of each row, in the one field order that fits all rows."""
    texts, is_used = column.texts, np.bincount(column.get_codes(), minlength=len(column.cells)) > 0
    orders = {True: ["dmy"], False: ["mdy"], None: ["dmy", "mdy", "ymd"]}[options.dayfirst]
    interpretations = {
        order: np.array([_parse_date(text, order) for text in texts], "M8[us]")
        for order in ([options.date_format] if options.date_format else orders)
    }
    year_first = interpretations.pop("ymd", None)
    if options.dayfirst is None and all(
        re.match(r"\d\d?\.", text) for text in np.compress(is_used, texts)
    ):
        interpretations.pop("mdy", None)  # No locale writes the month first with dots.
    dates, *others = sorted(
        interpretations.values(), key=lambda d: len(column.find_rows(np.isnat(d)))
    )
    for row in column.find_rows(np.isnat(dates))[:1]:
        raise CellError(row, "is not a date like the rest: pass its format as `date_format=`")
    choices = "`dayfirst=True` or `dayfirst=False`"
    if year_first is not None and not np.isnat(year_first[is_used]).any():
        # Most dates such as 31/01/24 are also valid year first, but would then span decades.
        is_plausible = np.ptp(year_first[is_used]) < np.ptp(dates[is_used])
        for row in column.find_rows(year_first != dates)[:1]:
            mark = re.findall(r"\D", texts[column.get_codes()[row]])[0]
            if is_plausible or mark == "-":
                template = "could have the year first or last: pass `date_format={}` for the first"
                date_format = mark.join(["%y", "%m", "%d"])
                raise CellError(
                    row, f"{template}, or else {choices}", date_format, is_ambiguous=True
                )
    for other in others:
        if not np.isnat(other[is_used]).any():
            for row in column.find_rows(other != dates)[:1]:
                template = "could have the day or the month first: pass " + choices
                raise CellError(row, template, is_ambiguous=True)
    return column.expand_to_rows(dates)


def _convert_to_utc(times: Array, zones: Column, timezone: str | None) -> Array:
    """Subtract each row's UTC offset in place. `timezone` serves absent and ambiguous zones."""
    for zone in zones.cells.take(np.unique(zones.get_codes())).tolist():
        rows = zones.find_texts([zone])
        if offset := re.match(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?\b", zone):
            minutes = int(offset[1] + "1") * (60 * int(offset[2]) + int(offset[3] or 0))
            times[rows] -= np.timedelta64(minutes, "m")
        elif zone.upper() in _HOURS_BY_ZONE:
            times[rows] -= np.timedelta64(_HOURS_BY_ZONE[zone.upper()], "h")
        elif zone and not re.fullmatch(r"[A-Z]{2,5}|\w+/[\w/+-]+", zone):
            raise CellError(rows[0], "has an invalid time zone")
        elif region := zone if "/" in zone or zone in _REGION_ZONES else timezone:
            sql = f"timezone({quote_literal(region)}, make_timestamp(t))::TIMESTAMP"
            cells = {"t": times[rows].view(np.int64)}
            try:
                times[rows] = fetch_columns(f"SELECT {sql} FROM cells", cells)[0].cells
            except QueryError:
                raise ValueError(f"{region!r} is not a time zone such as 'Europe/London'") from None
        elif zone:
            template = "has an ambiguous time zone: name the region, as in `timezone={}`"
            raise CellError(rows[0], template, "Europe/London", is_ambiguous=True)
    return times
