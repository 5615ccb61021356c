"""Wide tables, which have a row per item and a column per user, or the reverse."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from cofi_rs.data.column_detection import (
    ROLES,
    detect_column_role,
    normalize_column_name,
    resolve_column_index,
)
from cofi_rs.data.columns import Array, is_single
from cofi_rs.data.ids import Ids
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.identifiers import parse_ids, validate_ids
from cofi_rs.data.parsing.long import ParsedTable
from cofi_rs.data.parsing.numbers import is_number, is_value, parse_numbers
from cofi_rs.data.parsing.options import LAYOUTS
from cofi_rs.data.parsing.table import CellError, ReadReport, build_layout_error, build_message
from cofi_rs.data.parsing.values import find_missing_codes
from cofi_rs.data.reading.sql_table import SqlTable
from cofi_rs.errors import MessagePart, Parameter, ParameterError
from cofi_rs.validation import format_list

_SUMMARY_LABELS = frozenset(["total", "totals", "grandtotal", "sum", "average", "avg", "mean"])
_UNRATED = frozenset(["", "?", "-", "na", "n/a", "nan", "null", "none"])


def parse_wide_table(table: SqlTable) -> ParsedTable:
    options = table.options
    row_role, column_role = LAYOUTS[str(options.layout)]
    for name in (*ROLES, "event_weights"):
        choice = getattr(options, name)
        if name != row_role and choice is not None and choice is not False:
            template = "{} has no meaning with `layout={}`"
            raise build_message(template, Parameter(name, choice), options.layout)
    if options.on_negative_value != "keep":
        raise build_message("`on_negative_value=` applies only to a long table")
    label_index, cells = _find_label_column(table, row_role), table.load_cells()
    grid = cells.get_codes().reshape(-1, len(table.names))
    labels = list(map(str, range(len(grid))))
    if label_index is not None:
        rows = table.find_data_rows({label_index: replace(cells, codes=grid[:, label_index])})
        grid = grid if rows is None else grid[rows]
        labels = cells.cells.take(grid[:, label_index]).tolist()
    headings = ["" if index == label_index else name for index, name in enumerate(table.names)]
    ignored = _resolve_ignored(table, labels, headings)

    codes = options.missing_codes
    is_unrated = cells.convert_texts(lambda t: t.lower() in _UNRATED or t in codes, bool)[grid]
    # A column that is mostly text and has no number, such as a genre, cannot hold ratings.
    has_number = np.asarray(cells.convert_texts(is_value, bool)[grid].any(0))
    if has_number[np.array(headings) != ""].any():
        is_text = (2 * is_unrated.sum(0) < len(grid)) & ~has_number
        ignored |= set(np.compress(is_text, headings).tolist()) - {""}
    if ignored:
        table.add_note("unread rows and columns: {}", format_list(sorted(ignored)))
    is_row_read = np.array([label not in ignored for label in labels])
    is_column_read = [i != label_index and name not in ignored for i, name in enumerate(headings)]
    rows, columns = np.nonzero(is_row_read[:, None] & is_column_read & ~is_unrated)
    ratings = replace(cells, codes=grid[rows, columns])

    def describe_rating(index: int, problem: MessagePart) -> ParameterError:
        return table.describe_cell(rows[index], columns[index], ratings.get_text(index), problem)

    try:
        numbers = parse_numbers(ratings, options.decimal, table.is_point_ambiguous)
    except CellError as error:
        template = "{}; `ignore=` leaves out a row or column, and `missing_values=` names a code "
        table.add_ambiguity(template + "for 'not rated'", describe_rating(error.row, error.problem))
    for names, positions, role in ((labels, rows, row_role), (headings, columns, column_role)):
        for index in np.flatnonzero(np.array([not name for name in names])[positions])[:1]:
            problem = f"belongs to no {role}: its label is empty"
            table.ambiguities.append(describe_rating(index, problem))
        for name, count in Counter(n for n in names if n and n not in ignored).most_common(1):
            if count > 1:
                problem = f"{count} {'rows' if role == row_role else 'columns'} are named {name!r}"
                table.ambiguities.append(build_layout_error(problem, "Repeated names"))
    table.raise_ambiguities()

    values = ratings.expand_to_rows(numbers)
    is_rated = np.ones(len(values), bool)
    is_rated[find_missing_codes(values, options)] = False
    if not is_rated.all():
        table.dropped_rows["cells with a missing value"] = len(values) - int(is_rated.sum())
    table.add_note("wide table: `layout={}`", options.layout)
    is_declared_text = label_index in table.declared_text_columns
    axes = {
        row_role: _encode_axis(labels, rows[is_rated], ignored, row_role, is_declared_text),
        column_role: _encode_axis(headings, columns[is_rated], ignored, column_role, False),
    }
    is_full = len(values) == len(axes["user"][0]) * len(axes["item"][0])
    is_unstated = is_full and options.missing_values is None
    report = ReadReport(tuple(table.notes), table.dropped_rows, {}, is_unstated, is_full)
    return ParsedTable(axes["user"], axes["item"], values[is_rated], None, None, report)


def _find_label_column(table: SqlTable, role: str) -> int | None:
    """Return the index of the column that holds the rows' ids. A bare matrix has none."""
    if (choice := getattr(table.options, role)) is not None:
        return resolve_column_index(choice, table.names, role)

    def holds_ratings(index: int) -> bool:
        return all(is_number(text) or text.lower() in _UNRATED for text in table.get_sample(index))

    if not table.has_header:
        return None if holds_ratings(0) else 0
    if {"user", "item"} <= set(map(detect_column_role, table.names[:4])):
        raise build_message("the header names a user and an item column: leave out `layout=`")
    first = next((i for i, name in enumerate(table.names) if name or table.get_sample(i)), 0)
    if table.names[first] and not detect_column_role(table.names[first]) and holds_ratings(first):
        indices = (
            i for i, n in enumerate(table.names) if not is_number(n) and detect_column_role(n)
        )
        return next((index for index in indices if not holds_ratings(index)), first)
    return first


def _resolve_ignored(table: SqlTable, labels: list[str], headings: list[str]) -> set[str]:
    """Return the labels to leave out. Without `ignore`, report those that may be summaries."""
    if (ignore := table.options.ignore) is not None:
        ignored = set(map(str, [ignore] if is_single(ignore) else ignore))
        if absent := sorted(ignored.difference(labels, table.names)):
            template = "`ignore=` names {}, which labels no row or column"
            raise build_message(template, format_list(absent))
        return ignored
    headings = list(filter(None, headings))
    last_labels = labels[-1:] + headings[-1:]
    ambiguous_labels = [
        label for label in last_labels if normalize_column_name(label) in _SUMMARY_LABELS
    ]
    # A few named columns among numbered ones describe the rows, as a count does.
    named = [name for name in headings if not is_number(name)]
    ambiguous_labels += named if 5 * len(named) <= len(headings) else []
    if ambiguous_labels := list(dict.fromkeys(ambiguous_labels)):
        template = "{} may not hold ratings: pass `ignore={}` to leave that out, or `ignore=[]` to "
        choice = ambiguous_labels if ambiguous_labels[1:] else ambiguous_labels[0]
        table.add_ambiguity(template + "read it", format_list(ambiguous_labels), choice)
    return set(ambiguous_labels)


def _encode_axis(
    labels: list[str], positions: Array, ignored: set[str], role: str, is_declared_text: bool
) -> tuple[Ids, Array]:
    """Every label becomes an id, even one with no rating."""
    is_kept = [bool(label) and label not in ignored for label in labels]
    column = Column.from_texts([label for label, flag in zip(labels, is_kept, strict=True) if flag])
    column = replace(column, is_declared_text=is_declared_text)
    try:
        validate_ids(column)
    except CellError as error:
        label = column.get_text(error.row)
        raise ParameterError(f"the label {label!r} ", error.problem) from None
    ids, codes = parse_ids(column, role)
    return ids, codes[(np.cumsum(is_kept) - 1)[positions]]
