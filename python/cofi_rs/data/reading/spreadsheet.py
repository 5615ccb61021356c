"""Workbooks, whose one sheet of data is converted to CSV so that the same rules apply."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError

from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import build_message
from cofi_rs.validation import format_list

MAX_WORKBOOK_BYTES = 2 << 30
MAX_SPARSE_SHEET_CELLS = 10_000_000
"""The limit on the area of a sheet with less than 1% of it filled. calamine allocates all of it."""
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_UNCOMPUTED_FORMULA = re.compile(
    rb'<c (r="\w+")(?![^>]*t="str")[^>]*><f[^>]*?(?:/>|>([^<]*)</f>)(?:<v ?/>|<v></v>)?</c>'
)


def convert_sheet(path: Path, csv_path: Path, options: ReadOptions) -> None:
    try:
        with CalamineWorkbook.from_filelike(_prepare_workbook(path)) as book:
            if options.sheet not in (None, *book.sheet_names):
                template = "`sheet={}` is not among {}"
                raise build_message(template, options.sheet, format_list(book.sheet_names))
            names = [options.sheet] if options.sheet else book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"not a readable spreadsheet; if it is an archive, unpack it ({error})"
        ) from None
    # A single row or column beside a table is a note.
    sheets = [s for s in sheets if min(s.height, s.width) > 1] or [s for s in sheets if s.height]
    if len(sheets) > 1:
        template = "the sheets {} all hold data: choose one with `sheet=`"
        raise build_message(template, format_list([sheet.name for sheet in sheets]))

    def format_cell(cell: Any) -> Any:
        if isinstance(cell, float):
            is_exact = cell.is_integer() and abs(cell) < 2**53
            return int(cell) if is_exact else str(cell).replace(".", options.decimal or ".")
        if isinstance(cell, CellError):
            return cell.value
        return str(cell).lower() if isinstance(cell, bool) else cell

    with csv_path.open("w", encoding="utf-8", newline="") as file:
        rows = sheets[0].to_python(skip_empty_area=False, preserve_errors=True) if sheets else []
        csv.writer(file).writerows(map(format_cell, row) for row in rows)


def _prepare_workbook(path: Path) -> io.BytesIO:
    """Check the limits, and turn xlsx formulas without a stored result into text.

    calamine would return those as empty cells.
    """
    workbook = io.BytesIO(path.read_bytes())
    if not zipfile.is_zipfile(workbook):
        return workbook
    with zipfile.ZipFile(workbook) as source:
        if sum(member.file_size for member in source.infolist()) > MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"the workbook unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GiB"
            )
        patched: dict[str, bytes] = {}
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, source.namelist()):
            xml, count = _UNCOMPUTED_FORMULA.subn(
                rb'<c \1 t="inlineStr"><is><t>=\2</t></is></c>', source.read(name)
            )
            _validate_sheet_area(xml)
            patched |= {name: xml} if count else {}
        if patched:
            with zipfile.ZipFile(workbook := io.BytesIO(), "w") as target:
                for name in source.namelist():
                    target.writestr(name, patched.get(name) or source.read(name))
    workbook.seek(0)
    return workbook


def _validate_sheet_area(xml: bytes) -> None:
    # From a million filled cells on, calamine's own limit of 100 million is the tighter one.
    if xml.count(b"</c>") < 10**6 and (cells := _FILLED_CELL.findall(xml)):
        letters = max({cell[0] for cell in cells}, key=lambda text: (len(text), text))
        width = sum((letter - ord("@")) * 26**i for i, letter in enumerate(reversed(letters)))
        if width * int(cells[-1][1]) > max(MAX_SPARSE_SHEET_CELLS, 100 * len(cells)):
            raise ValueError(
                f"a sheet has {len(cells):,} filled cells but extends to column "
                f"{letters.decode()} and row {int(cells[-1][1]):,}, past the limit of "
                f"{MAX_SPARSE_SHEET_CELLS:,} cells for a sparse sheet: delete the stray cells"
            )
