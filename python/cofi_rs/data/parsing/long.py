"""Long tables, which have one interaction per row."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from cofi_rs.data.column_detection import detect_value_kind
from cofi_rs.data.columns import Array, as_values
from cofi_rs.data.ids import Ids
from cofi_rs.data.parsing import identifiers, values
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.dates import parse_times
from cofi_rs.data.parsing.numbers import is_value, parse_numbers
from cofi_rs.data.parsing.roles import detect_roles
from cofi_rs.data.parsing.table import LoadMode, ReadReport, Table, build_message

_ID_ROLES = ("user", "item")


class ParsedTable(NamedTuple):
    users: tuple[Ids, Array]
    items: tuple[Ids, Array]
    values: Array | None
    times: Array | None
    value_name: str | None
    report: ReadReport


def parse_long_table(table: Table) -> ParsedTable:
    """Parse `table`, or raise one error with all of its ambiguities."""
    return _LongTableParser(table).parse_table()


class _LongTableParser:
    def __init__(self, table: Table) -> None:
        self.table, self.options, self.roles = table, table.options, detect_roles(table)
        self.has_role_ambiguities = bool(table.ambiguities)
        for index in (self.roles[role] for role in _ID_ROLES if role in self.roles):
            if table.get_sample(index) and index in table.list_columns:
                label = repr(table.get_label(index))
                raise build_message("column {} {}", label, identifiers.LIST_PROBLEM)
        loaded = table.load_columns(
            {index: self.choose_mode(role) for role, index in self.roles.items()}
        )
        self.columns = {role: loaded[index] for role, index in self.roles.items()}
        if not self.columns.keys() & _ID_ROLES:
            table.raise_ambiguities(show_columns=True)
        self.row_count = len(self.columns["user" if "user" in self.roles else "item"].get_codes())
        self.rows: Array | None = None
        """The table's index of each remaining row, once any has been dropped."""

    def choose_mode(self, role: str) -> LoadMode:
        options = self.options
        if role == "value":
            has_text_codes = any(isinstance(code, str) for code in options.missing_codes)
            return "text" if has_text_codes or options.event_weights is not None else "native"
        if role == "time":
            is_text = "clock" in self.roles or options.date_format or options.timezone
            return "text" if is_text else "native"
        return "id" if role in _ID_ROLES else "text"

    def drop_rows(self, rows: Array, reason: str) -> None:
        if len(rows):
            kept_rows = np.delete(np.arange(self.row_count), rows)
            self.columns = {
                role: column.take_rows(kept_rows) for role, column in self.columns.items()
            }
            self.rows = kept_rows if self.rows is None else self.rows[kept_rows]
            self.row_count = len(kept_rows)
            self.table.dropped_rows[reason] += len(rows)

    def catch_cell_error(self, role: str, advice: str = "") -> Any:
        index, column = self.roles[role], self.columns[role]
        return self.table.catch_cell_error(index, column, self.rows, build_message(advice))

    def parse_table(self) -> ParsedTable:
        table, id_roles = self.table, [role for role in _ID_ROLES if role in self.roles]
        for role in id_roles:
            self.drop_missing_ids(role)
        if "value" in self.roles:
            self.parse_values()
        elif self.options.event_weights is not None and not table.ambiguities:
            table.add_ambiguity("`event_weights=` needs `value=`")
        if "time" in self.roles and self.row_count:
            self.parse_times()
        for role in id_roles:
            with self.catch_cell_error(role):
                identifiers.validate_ids(self.columns[role])
        if table.ambiguities:
            self.add_fit_ambiguities()
        table.raise_ambiguities(show_columns=self.has_role_ambiguities)
        if "value" in self.roles:
            self.handle_negative_values()
        users, items = (identifiers.parse_ids(self.columns[role], role) for role in _ID_ROLES)
        titles = self.collect_titles(*items) if "title" in self.roles else {}
        value_column, time_column = self.columns.get("value"), self.columns.get("time")
        value_name = "event weight" if self.options.event_weights else None
        if table.has_header and "value" in self.roles:
            value_name = value_name or str(table.names[self.roles["value"]])
        is_unstated = self.options.missing_values is None and self.options.event_weights is None
        return ParsedTable(
            users,
            items,
            value_column.cells if value_column else None,
            time_column.cells if time_column and self.row_count else None,
            value_name,
            ReadReport(tuple(table.notes), table.dropped_rows, titles, is_unstated),
        )

    def drop_missing_ids(self, role: str) -> None:
        """Rows without an id are dropped even if that is ambiguous, to find further ambiguities."""
        column, policy = self.columns[role], self.options.on_missing_id
        placeholders = identifiers.find_placeholders(column, policy)
        if not len(rows := column.find_texts(["", *placeholders])):
            return
        counts = {text: len(column.find_texts([text])) for text in ["", *placeholders]}
        labels = {repr(text) if text else "empty": count for text, count in counts.items() if count}
        if policy != "drop":
            row = rows[0] if self.rows is None else self.rows[rows[0]]
            self.table.add_ambiguity(
                f"{{}}: no {role} id in {len(rows):,} of {self.row_count:,} rows ({{}}): pass "
                "`on_missing_id='drop'` to leave them out"
                + ("" if counts[""] else ", or `on_missing_id='keep'` if those are ids"),
                self.table.locate_cell(row, self.roles[role]),
                ", ".join(f"{label} in {count:,}" for label, count in labels.items()),
            )
        self.drop_rows(rows, f"rows with no {role} id ({', '.join(labels)})")

    def parse_values(self) -> None:
        """Replace the value column by an array of numbers, without the rows that are not rated."""
        options, index, reason = self.options, self.roles["value"], "rows with a missing value"
        if text_codes := [code for code in options.missing_codes if isinstance(code, str)]:
            self.drop_rows(self.columns["value"].find_texts(text_codes), reason)
        column, sample = self.columns["value"], self.table.get_sample(index)
        advice = "; if it means 'not rated', pass it as `missing_values=` ('' for an empty cell)"
        if sample and not any(map(is_value, sample)):
            advice = "; pass `event_weights=` to give each event a weight, or `value=False` to "
            advice += "count every row as 1"
        with self.catch_cell_error("value", advice if options.event_weights is None else ""):
            if options.event_weights is not None:
                numbers = values.map_event_weights(column, options)
            else:
                numbers = parse_numbers(column, options.decimal, self.table.is_point_ambiguous)
            if column.is_text:  # Unused cells may be invalid.
                numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
            self.columns["value"] = Column(column.expand_to_rows(as_values(numbers)))
            self.drop_rows(values.find_missing_codes(self.columns["value"].cells, options), reason)
            return
        del self.columns["value"]

    def parse_times(self) -> None:
        if "clock" in self.roles:
            dates, clocks = self.columns["time"], self.columns.pop("clock")
            keys = dates.get_codes().astype(np.int64) * len(clocks.cells) + clocks.get_codes()
            keys, codes = np.unique(keys, return_inverse=True)
            days = [re.sub(r"[ T]00:00(:00(\.0+)?)?$", "", text) for text in dates.texts]
            date_codes, clock_codes = np.divmod(keys, len(clocks.cells))
            texts = np.array(days, object)[date_codes] + " " + clocks.cells.values[clock_codes]
            self.columns["time"] = Column.from_texts(texts.tolist()).take_rows(codes)
        with self.catch_cell_error("time", "; `time=False` ignores the column"):
            self.columns["time"] = Column(parse_times(self.columns["time"], self.options))

    def add_fit_ambiguities(self) -> None:
        """Add what `fit` would report next, so that one error names every option."""
        if "value" not in self.columns:
            return
        numbers = self.columns["value"].cells
        kind = detect_value_kind(self.table.names[self.roles["value"]])
        count = np.count_nonzero(numbers < 0)
        if kind == "count" and count and self.options.on_negative_value == "keep":
            self.table.add_ambiguity(
                f"column {{}} is negative in {count:,} of the {len(numbers):,} rows with ids: pass "
                "`on_negative_value='subtract'` for returns, or `on_negative_value='drop'`",
                repr(self.table.get_label(self.roles["value"])),
            )
        if kind == "rating" and self.options.missing_values is None:
            ambiguity = values.check_missing_codes(numbers)
            self.table.ambiguities += [ambiguity] if ambiguity else []

    def handle_negative_values(self) -> None:
        policy, numbers = self.options.on_negative_value, self.columns["value"].cells
        if policy == "keep" or not (is_negative := numbers < 0).any():
            return
        if policy == "subtract":
            users, items = (identifiers.parse_ids(self.columns[r], r)[1] for r in _ID_ROLES)
            times = self.columns["time"].cells if "time" in self.columns else None
            pair_keys = users.astype(np.int64) << 32 | items
            remaining = values.subtract_returns(pair_keys, numbers, times)
            self.columns["value"] = Column(remaining)
            is_returned = (remaining == 0) & (numbers > 0)
            self.drop_rows(np.flatnonzero(is_returned), "rows that were returned in full")
            is_negative = is_negative[~is_returned]
        suffix = ", after subtracting them" if policy == "subtract" else ""
        self.drop_rows(np.flatnonzero(is_negative), f"rows with a negative value{suffix}")

    def collect_titles(self, items: Ids, item_codes: Array) -> dict[Any, str]:
        """Return the latest non-empty title of each item, by time and then by row."""
        column, label = self.columns["title"], self.table.get_label(self.roles["title"])
        rows = np.delete(np.arange(self.row_count), column.find_texts([""]))
        if "time" in self.columns and len(rows):
            rows = rows[np.argsort(self.columns["time"].cells[rows], kind="stable")]
        item_codes, title_codes = item_codes[rows][::-1], column.get_codes()[rows][::-1]
        titled_items, latest_rows = np.unique(item_codes, return_index=True)
        pair_count = len(np.unique(item_codes.astype(np.int64) << 32 | title_codes))
        change_count = pair_count - len(titled_items)
        if self.options.title is True and 2 * change_count > len(rows) - len(titled_items):
            template = "column {} is not used as titles: it varies within items"
            self.table.add_note(template, repr(label))
            return {}
        suffix = f", the latest of each item ({change_count:,} earlier ones differ)"
        self.table.add_note("titles: `title={}`" + (suffix if change_count else ""), label)
        titles = column.cells.take(title_codes[latest_rows]).tolist()
        return dict(zip(items.take(titled_items).tolist(), titles, strict=True))
