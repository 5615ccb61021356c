"""`Table`, the interface of every source, and the collection of its ambiguities and notes."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, TypeAlias

from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.errors import (
    MessagePart,
    Parameter,
    ParameterError,
    ParameterWarning,
    StructuredError,
    warn_at_caller,
)
from cofi_rs.validation import format_list

SAMPLE_ROW_COUNT = 500
_MAX_LISTED_COLUMNS = 20

LoadMode: TypeAlias = Literal["id", "text", "native"]
"""The first two give a dictionary column. "native" keeps the source's numbers and dates typed."""


def build_message(template: str, *parts: Any) -> ParameterError:
    """Substitute `parts` for the ``{}`` of `template`. Text from the data belongs in `parts`.

    `name=`, `name=literal` and `name={}` in backticks become a `Parameter`, which each interface
    spells in its own way.
    """
    arguments = iter(parts)

    def convert_token(token: str) -> MessagePart:
        if not token.startswith("`"):
            return next(arguments) if token == "{}" else token
        name, _, text = token.strip("`").partition("=")
        if not text:
            return Parameter(name)
        return Parameter(name, next(arguments) if text == "{}" else ast.literal_eval(text))

    return ParameterError(*map(convert_token, re.split(r"(`[^`]*`|\{\})", template)))


def build_layout_error(problem: str, recipe: str) -> ParameterError:
    return ParameterError(f'{problem}; see the recipe "{recipe}" in docs/input.md')


class CellError(ValueError):
    """The cell in `row` of a column is invalid, or ambiguous. The caller adds its location."""

    def __init__(self, row: Any, template: str, *parts: Any, is_ambiguous: bool = False):
        self.row, self.is_ambiguous = int(row), is_ambiguous
        self.problem = build_message(template, *parts)


@dataclass(frozen=True)
class ReadReport:
    """What the reader chose, left unread and dropped."""

    notes: tuple[StructuredError, ...] = ()
    dropped_rows: Counter[str] = field(default_factory=Counter)
    """The number of dropped rows for each reason."""
    titles: dict[Any, str] = field(default_factory=dict)
    may_hold_missing_codes: bool = False
    """Whether neither `missing_values` nor blank cells said how "not rated" is written."""
    is_full_matrix: bool = False
    """Whether the source had a value for every pair of user and item."""

    @property
    def lines(self) -> list[StructuredError]:
        dropped = (f"dropped {reason}: {count:,}" for reason, count in self.dropped_rows.items())
        return [*self.notes, *map(ParameterError, dropped)]


class Table(ABC):
    """Named columns that are loaded on demand."""

    names: list[Any]
    has_header = True
    list_columns: frozenset[int] = frozenset()
    """Indices of the columns that the source types as lists or records."""
    partition_columns: frozenset[int] = frozenset()
    """Indices of the columns that come from directory names."""
    is_point_ambiguous: bool | None = None
    """Whether 1.234 may mean 1234. None decides by the other cells of its column."""
    layout_hint: MessagePart
    """What to do if the id columns are not found because the table is not long."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.notes: list[StructuredError] = []
        self.ambiguities: list[ParameterError] = []
        self.dropped_rows: Counter[str] = Counter()

    @abstractmethod
    def get_sample(self, index: int) -> list[str]:
        """Return the non-empty cells among the first `SAMPLE_ROW_COUNT` of a column, as text."""

    @abstractmethod
    def load_columns(self, modes: Mapping[int, LoadMode]) -> dict[int, Column]:
        """Load the columns at the indices in `modes`."""

    @abstractmethod
    def locate_row(self, row: int) -> str:
        """Return the position of a loaded row in the source, such as "line 7"."""

    def select_columns(self, indices: Iterable[int], predicate: Callable[[str], Any]) -> list[int]:
        """Return those of `indices` in which most of the first cells satisfy `predicate`."""
        samples = ((index, self.get_sample(index)[:50]) for index in indices)
        return [i for i, cells in samples if 2 * len([*filter(predicate, cells)]) > len(cells)]

    def issue_warnings(self, prefix: str = "") -> None:
        """Issue the notes that are warnings, which must reach a caller who never prints them."""
        for note in self.notes:
            if isinstance(note, Warning):
                warn_at_caller(ParameterWarning(prefix, note))

    def add_note(self, template: str, *parts: Any) -> None:
        self.notes.append(build_message(template, *parts))

    def add_ambiguity(self, template: str, *parts: Any) -> None:
        self.ambiguities.append(build_message(template, *parts))

    def get_label(self, index: int) -> Any:
        """Return the value that selects a column: its heading if unique, or else its position."""
        name = self.names[index]
        is_unique = self.has_header and name != "" and self.names.count(name) == 1
        return name if is_unique else int(index)

    def locate_cell(self, row: int, index: int) -> str:
        return f"{self.locate_row(row)}, column {self.get_label(index)!r}"

    def describe_cell(self, row: int, index: int, text: str, problem: Any) -> ParameterError:
        details = (f"{text[:80]!r} ", problem) if text else ("the cell is empty",)
        return ParameterError(f"{self.locate_cell(row, index)}: ", *details)

    @contextmanager
    def catch_cell_error(
        self, index: int, column: Column, rows: Any = None, advice: MessagePart = ""
    ) -> Iterator[None]:
        """Record a `CellError` of `column` as an ambiguity. `rows` maps its rows to the table's."""
        try:
            yield
        except CellError as error:
            row, text = error.row if rows is None else rows[error.row], column.get_text(error.row)
            cell = self.describe_cell(row, index, text, error.problem)
            self.add_ambiguity("{}{}", cell, "" if error.is_ambiguous else advice)

    def reject_property_rows(self) -> None:
        """Raise an error if the headings show a row for each id and property."""
        names = {str(name).lower() for name in self.names}
        if "value" in names and names & {"property", "attribute", "feature", "key", "variable"}:
            raise build_layout_error("each row holds one property of an id", "Long feature tables")

    def raise_ambiguities(self, *, show_columns: bool = False) -> None:
        """Raise one error with all ambiguities, if there are any."""
        if not self.ambiguities:
            return
        parts: list[MessagePart] = list(self.ambiguities)
        if len(parts) > 1:
            parts = [f"{len(parts)} problems:", *chain(*(("\n- ", part) for part in parts))]
        if show_columns:
            parts.append(f"\nThe {len(self.names):,} columns:")
            for index in range(min(len(self.names), _MAX_LISTED_COLUMNS)):
                examples = [text[:30] for text in dict.fromkeys(self.get_sample(index))][:3]
                parts.append(f"\n  {self.get_label(index)!r}: {format_list(examples) or 'empty'}")
        raise ParameterError(*parts)
