"""Text files, which DuckDB reads in place if they are UTF-8 and from a converted copy otherwise."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cofi_rs.data.parsing.table import build_message
from cofi_rs.errors import ParameterWarning, StructuredError

MAX_LINE_BYTES = 8 << 20

_HEAD_LENGTH = 1 << 17


def validate_line_lengths(text: str) -> None:
    # Every line past the limit contains one of these offsets.
    for start in range(0, len(text), MAX_LINE_BYTES // 2):
        end = text.find("\n", start)
        if (len(text) if end < 0 else end) - text.rfind("\n", 0, start) > MAX_LINE_BYTES:
            line = text.count("\n", 0, start) + 1
            raise ValueError(f"line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


class TextFile:
    """`path` is the UTF-8 file to scan, and `head` its first lines, which end in line feeds."""

    def __init__(self, path: Path, encoding: str | None, create_path: Callable[[], Path]) -> None:
        self.path, self._encoding, self._create_path = path, encoding, create_path
        self.notes: list[StructuredError] = []
        self._read_head()
        # NUL suggests UTF-16 or binary data, and U+FFFD replaced bytes that are not UTF-8.
        if re.search("[\0\ufffd]", self.head) or not re.match("(?i)utf.?8", encoding or "utf8"):
            self.replace_text(self.read_text())

    def _read_head(self) -> None:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(_HEAD_LENGTH)
            self.head = start + "".join(file.readline(MAX_LINE_BYTES) for _ in range(2))

    def read_text(self) -> str:
        """Decode the whole file, with line feeds as line ends."""
        import chardet

        data = self.path.read_bytes()
        settings: Any = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "max_bytes": len(data) + 1}
        encoding = self._encoding or chardet.detect(data, **settings)["encoding"]
        if encoding is None:
            raise build_message("not a table in a known format: if it is text, pass `encoding=`")
        try:
            text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            template = "line {} is not valid {}: correct it, or pass another `encoding=`"
            raise build_message(template, str(line), encoding) from None
        if self._encoding is None and not re.match("(?i)utf|ascii", encoding):
            template = (
                "not UTF-8; read as {}, which is a guess: pass `encoding={}` or the right one"
            )
            self.notes.append(ParameterWarning(build_message(template, encoding, encoding)))
        return text

    def replace_text(self, text: str) -> None:
        """Replace the file by a temporary copy that holds `text`."""
        self.path, self._encoding = self._create_path(), "utf-8"
        self.path.write_text(text, "utf-8", newline="")
        self._read_head()
