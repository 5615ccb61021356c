"""The separator and the quoting of delimited text. DuckDB parses the rows; this sees a sample."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from cofi_rs.data.column_detection import detect_column_role
from cofi_rs.data.parsing.numbers import is_number

SEPARATORS = ("\t", "::", ";", ",", "|", " ")
_OTHER_SEPARATOR = re.compile(r"[^ ]*(\t|::|[;,|])[^ ]*")
_QUOTED = r'"(?:[^"]++|"")*+"'
_FORMULA = r"'*([\t\r]|\s*[=@]|\s*[+-](?!\d+(\.\d+)?\Z))"
_ESCAPED_FORMULA = re.compile(f"'(?={_FORMULA})")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`, or if it looks escaped."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`, and ``="007"``, with which exports protect leading zeros."""
    if match := _TEXT_FORMULA.fullmatch(text):
        return match[1]
    return text[1:] if _ESCAPED_FORMULA.match(text) else text


class Dialect:
    def __init__(self, separator: str, *, is_quoted: bool = True) -> None:
        self.separator, self.is_quoted = separator, is_quoted
        self._sep = sep = re.escape(separator)
        self._padding = "" if separator == " " else " *+"
        self._plain = rf"[^{sep}\n]*+" if len(separator) == 1 else rf"(?:(?!{sep})[^\n])*+"
        quoted = rf"{self._padding}{_QUOTED}{self._padding}(?={sep}|\n)"
        self._cell = f"(?:{quoted}|{self._plain})" if is_quoted else self._plain

    def split_rows(self, text: str) -> Iterator[list[str]]:
        """Yield the trimmed cells of each record of `text`, which ends with a line feed."""
        cells = []
        for match in re.finditer(rf"({self._cell})({self._sep}|\n)", text):
            cell = match[1].strip()
            is_quoted = self.is_quoted and re.fullmatch(_QUOTED, cell)
            cells.append(cell[1:-1].replace('""', '"').strip() if is_quoted else cell)
            if match[2] == "\n":
                yield cells
                cells = []

    def find_records(self, text: str) -> Iterator[re.Match[str]]:
        return re.finditer(rf'[^"\n]*+\n|{self._cell}(?:{self._sep}{self._cell})*+\n', text)

    def find_stray_quote(self, text: str) -> int | None:
        """Return the offset of the first cell that opens a quote without closing it properly."""
        quoted = _QUOTED
        if self.separator not in ",;":
            # Such files rarely use quoting: this cell is two stray quotes with rows between them.
            quoted = rf'(?:"(?:[^"\n]++|"")*+"|"(?:(?!{self._sep})[^"]|"")*+")'
        cell = rf'{self._padding}(?:{quoted}{self._padding}|(?!"){self._plain})'
        match = re.match(rf'(?:[^"\n]*+\n|{cell}(?:{self._sep}|\n))*+', text)
        return match.end() if match and match.end() < len(text) else None

    def remove_padding(self, text: str) -> str:
        """Remove the spaces that DuckDB would take for cells or for the start of unquoted text."""
        if self.separator == " ":
            return re.sub(rf"(?m)({_QUOTED})|^ +| (?= |$)", r"\1", text)
        if self.is_quoted and '  "' in text:
            text = re.sub(rf"(?m)(^|{self._sep}) *+({_QUOTED})", r"\1\2", text)
        return re.sub(r"(?<! ) ++\n", "\n", text) if " \n" in text else text

    def normalize_text(self, text: str) -> tuple[Dialect, str]:
        """Return `text` as RFC 4180 has it, or with a dialect in which quotes are plain text."""
        text = self.remove_padding(text + "\n")
        if not self.is_quoted or (offset := self.find_stray_quote(text)) is None:
            return self, text
        unescaped = re.sub(r'\\[\\"]', lambda match: '""' if match[0][1] == '"' else "\\", text)
        if unescaped != text and self.find_stray_quote(unescaped) is None:
            return self, unescaped
        if self.separator in ",;":
            line = text.count("\n", 0, offset) + 1
            raise ValueError(f"line {line}: a quote is stray or never closed")
        return Dialect(self.separator, is_quoted=False), text


def score_separator(text: str, separator: str) -> float:
    """Return how much `text` looks like a table when split at `separator`."""
    dialect = Dialect(separator)
    text = dialect.remove_padding(text) if separator == " " else text
    rows = list(islice(filter(any, dialect.split_rows(text)), 50))
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width, regular_count = widths.most_common(1)[0]
    sample = [cell for cells in rows if len(cells) == width for cell in cells[:20]]
    numeric_share = sum(not cell or is_number(cell) for cell in sample) / len(sample)
    has_header = any({"user", "item"} <= set(map(detect_column_role, r[:20])) for r in rows[:10])
    score = has_header / 2 + regular_count / len(rows) + numeric_share / 2
    if separator != " ":
        return score
    # Spaces also occur inside names, as in `7,Apollo 13`, so they need more evidence.
    unsplit_count = sum(bool(_OTHER_SEPARATOR.fullmatch(c)) and not is_number(c) for c in sample)
    return score - 0.2 - min(unsplit_count / regular_count, 1) / 2
