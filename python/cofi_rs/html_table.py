"""HTML tables for notebooks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

# Jupyter would otherwise typeset the text between two dollar signs as mathematics.
_CONTAINER_CLASSES = "tex2jax_ignore mathjax_ignore"


class HtmlColumn(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_text: bool
    """Text is left-aligned, and numbers are right-aligned."""


def format_html_table(columns: Sequence[HtmlColumn], notes: Iterable[str], title: str = "") -> str:
    """Return a table with `title` above it and `notes` below it. All text is escaped."""

    def format_row(tag: str, cells: Iterable[str]) -> str:
        alignments = ("left" if column.is_text else "right" for column in columns)
        elements = (
            f'<{tag} style="text-align: {alignment}">{_escape_text(cell)}</{tag}>'
            for cell, alignment in zip(cells, alignments, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    header = format_row("th", (column.heading for column in columns))
    rows = zip(*(column.cells for column in columns), strict=True)
    body = "".join(format_row("td", row) for row in rows)
    parts = [
        f"<div><strong>{_escape_text(title)}</strong></div>" if title else "",
        f'<table style="margin: 0.3em 0"><thead>{header}</thead><tbody>{body}</tbody></table>',
        *(f"<div><small>{_escape_text(note)}</small></div>" for note in notes),
    ]
    return f'<div class="{_CONTAINER_CLASSES}">{"".join(parts)}</div>'


def _escape_text(text: str) -> str:
    # A lone surrogate cannot be encoded in the notebook's UTF-8.
    return escape(text.encode("utf-8", "backslashreplace").decode("utf-8"))
