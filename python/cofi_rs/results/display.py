"""How a result is shown in a terminal and in a notebook."""

from __future__ import annotations

from typing import NamedTuple

from cofi_rs.html_table import HtmlColumn, format_html_table
from cofi_rs.results.text import DisplayColumn, format_cells, format_printable, format_table


class DisplayTable(NamedTuple):
    """The visible part of a result."""

    columns: list[DisplayColumn]
    notes: list[str]


class Displayable:
    """A result whose text form and HTML form show the same table."""

    def _build_display_table(self) -> DisplayTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        columns, notes = self._build_display_table()
        return "\n".join([*format_table(columns), *notes])

    def _repr_html_(self) -> str:
        columns, notes = self._build_display_table()
        html_columns = []
        for heading, values in columns:
            cells, is_text = format_cells(values)
            html_columns.append(HtmlColumn(format_printable(heading), cells, is_text))
        return format_html_table(html_columns, notes)
