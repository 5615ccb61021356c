"""`Column`, the in-memory form of one column of any source, and its transfer from DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cofi_rs._core import TextEncoder
from cofi_rs.data.columns import Array
from cofi_rs.data.encoding import push_arrow_text
from cofi_rs.data.ids import UNKNOWN, Ids
from cofi_rs.data.sql import connect, translate_errors

_concatenate: Any = np.ma.concatenate
_DTYPE_BY_ARROW_FORMAT = {"l": "int64", "g": "float64", "tsu:": "M8[us]", "tsn:": "M8[ns]"}
_TEXTS_PER_CHUNK = 1 << 16


@dataclass(frozen=True)
class Column:
    """Row `r` holds `cells[codes[r]]`, so a rule runs once per distinct cell.

    `cells` is an `Ids` of distinct cells, in which a null is the empty string. For a source's own
    numbers and dates it is an array with an entry per row, masked where null, and `codes` is None.
    """

    cells: Any
    codes: Array | None = None
    is_declared_text: bool = False
    """Whether the source typed the column as text, so that "7" is not an integer id."""
    has_unused_cells: bool = False

    @classmethod
    def from_texts(cls, texts: list[str]) -> Column:
        encoder = TextEncoder()
        encoder.push_list(texts)
        return cls.from_encoder(encoder)

    @classmethod
    def from_encoder(cls, encoder: TextEncoder) -> Column:
        id_map, codes = encoder.finish(True)
        return cls(Ids.from_map(id_map, "cell"), codes)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    @property
    def texts(self) -> list[str]:
        """The distinct cells of a dictionary column."""
        return list(map(str, self.cells.values.tolist()))

    def iterate_texts(self) -> Iterator[str]:
        """Yield the trimmed distinct cells, without holding all of them as Python objects."""
        for start in range(0, len(self.cells), _TEXTS_PER_CHUNK):
            indices = np.arange(start, min(start + _TEXTS_PER_CHUNK, len(self.cells)))
            yield from map(str.strip, map(str, self.cells.take(indices).tolist()))

    def convert_texts(self, convert: Callable[[str], Any], dtype: Any) -> Array:
        """Return `convert` of each distinct cell."""
        return np.fromiter(map(convert, self.iterate_texts()), dtype, len(self.cells))

    def expand_to_rows(self, cell_values: Array) -> Array:
        """Convert an array with an entry per cell to one with an entry per row."""
        return cell_values if self.codes is None else cell_values[self.codes]

    def take_rows(self, rows: Array) -> Column:
        if not self.is_text:
            return Column(self.cells[rows])
        return replace(self, codes=self.get_codes()[rows], has_unused_cells=True)

    def replace_texts(self, texts: list[str]) -> Column:
        """Replace the dictionary's cells by `texts`, merging those that become equal."""
        merged = Column.from_texts(texts)
        return replace(self, cells=merged.cells, codes=self.expand_to_rows(merged.get_codes()))

    def get_codes(self) -> Array:
        assert self.codes is not None
        return self.codes

    def find_rows(self, cell_mask: Array) -> Array:
        """Return the indices of the rows whose cell is in `cell_mask`."""
        return np.flatnonzero(self.expand_to_rows(cell_mask) if cell_mask.any() else [])

    def find_texts(self, texts: Sequence[str]) -> Array:
        """Return the indices of the rows of a dictionary column that hold one of `texts`."""
        indices, cell_mask = self.cells.find(list(texts)), np.zeros(len(self.cells), bool)
        cell_mask[indices[indices != UNKNOWN]] = True
        return self.find_rows(cell_mask)

    def get_text(self, row: int) -> str:
        if self.is_text:
            return str(self.cells.take(self.get_codes()[[row]])[0]).strip()
        return "" if self.cells[row] is np.ma.masked else str(self.cells[row])


def fetch_columns(query: str, cells: dict[str, Array] | None = None) -> list[Column]:
    """Stream the result of `query`, encoding its text while DuckDB scans ahead.

    The query sees `cells` as a table of that name.
    """
    import nanoarrow

    with connect() as session, translate_errors():
        if cells is not None:
            session.register("cells", cells)
        with nanoarrow.c_array_stream(session.sql(query)) as stream:
            dtypes = [_DTYPE_BY_ARROW_FORMAT.get(c.format) for c in stream.get_schema().children]
            parts: list[Any] = [[np.empty(0, d)] if d else TextEncoder() for d in dtypes]
            for batch in stream:
                for part, dtype, view in zip(parts, dtypes, batch.view().children, strict=True):
                    if dtype:
                        part.append(_copy_chunk(view, dtype))
                    else:
                        push_arrow_text(part, view)
    return [Column(_concatenate(p)) if type(p) is list else Column.from_encoder(p) for p in parts]


def _copy_chunk(view: Any, dtype: str) -> Any:
    """Copy one Arrow array of DuckDB (whose offset is 0), so that its batch can be freed."""
    is_null: Any = np.ma.nomask
    if view.null_count:
        validity = np.frombuffer(view.buffer(0), np.uint8)
        is_null = np.unpackbits(validity, count=len(view), bitorder="little") == 0
    return np.ma.array(np.frombuffer(view.buffer(1), dtype, len(view)), mask=is_null, copy=True)
