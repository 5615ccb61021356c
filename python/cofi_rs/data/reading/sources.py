"""From a path to the `Table` for its format."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from urllib.parse import unquote

from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import build_layout_error
from cofi_rs.data.reading.delimited import DelimitedTable
from cofi_rs.data.reading.header import TableKind
from cofi_rs.data.reading.json_table import JsonTable
from cofi_rs.data.reading.parquet import ParquetTable
from cofi_rs.data.reading.sql_table import SqlTable
from cofi_rs.data.reading.text_file import TextFile
from cofi_rs.data.sql import QueryError, connect
from cofi_rs.errors import wrap_error
from cofi_rs.files import PathLike, create_temporary_directory, expand_home

MAX_GZIP_RATIO, MAX_GZIP_BYTES = 200, 256 << 20
"""A gzip file is refused once its output exceeds both."""
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
# DuckDB takes * ? [ as a pattern, and only paths that are valid UTF-8.
_LITERAL_PATH = re.compile(r"[\w ./:=-]+")
_RECIPE_BY_SIGNATURE = {b"MATLAB": "MATLAB files", b"SQLite format 3\0": "SQLite databases"}


def is_data_part(relative_path: PurePath) -> bool:
    """Return False for what Spark and Hive put beside the data, such as ``_temporary/``."""
    return not any(p.startswith(("_", ".")) and "=" not in p for p in relative_path.parts)


def list_data_parts(directory: Path) -> list[Path]:
    """Return the non-empty data files below `directory`."""
    paths = (p for p in sorted(directory.rglob("*")) if is_data_part(p.relative_to(directory)))
    return [path for path in paths if path.is_file() and path.stat().st_size]


def parse_partitions(paths: Sequence[PathLike], root: PathLike | None) -> list[dict[str, str]]:
    """Return the ``key=value`` directories of each path, below `root` or their common parent."""
    parents = [Path(path).absolute().parent for path in paths]
    depth = len(Path(root or os.path.commonpath(parents)).absolute().parts)
    pairs = (
        [unquote(p).split("=", 1) for p in parent.parts[depth:] if "=" in p] for parent in parents
    )
    return [{k: v.replace("__HIVE_DEFAULT_PARTITION__", "") for k, v in each} for each in pairs]


@contextmanager
def open_table(
    path: PathLike,
    options: ReadOptions,
    kind: TableKind,
    partition: Mapping[str, str] | None = None,
) -> Iterator[SqlTable]:
    """Open the file at `path`. A ValueError raised while it is open gets the path as a prefix."""
    name, local_path = os.fspath(path), expand_home(path).absolute()
    if "://" in name and not local_path.exists():
        raise FileNotFoundError(f"{name} is not a local file: download it first")
    with ExitStack() as cleanup:

        def create_path() -> Path:
            directory = create_temporary_directory(Path(tempfile.gettempdir()))
            return cleanup.enter_context(directory) / "table"

        try:
            local_path = _prepare_file(local_path, create_path)
            signature = _read_signature(local_path)
            cleanup.enter_context(connect())
            for prefix, recipe in _RECIPE_BY_SIGNATURE.items():
                if signature.startswith(prefix):
                    raise build_layout_error(f"{recipe} are not read directly", recipe)
            table: SqlTable
            if re.match(rb"(?s)PAR1(\x15|.*\0)", signature):
                table = ParquetTable(local_path, options, partition or {})
            elif signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                from cofi_rs.data.reading.spreadsheet import convert_sheet

                convert_sheet(local_path, csv_path := create_path(), options)
                table = DelimitedTable(TextFile(csv_path, "utf-8", create_path), options, kind, ",")
                table.row_name, table.is_point_ambiguous = "row", False
            else:
                text_file = TextFile(local_path, options.encoding, create_path)
                if re.search(r"(?i)\.(nd)?jsonl?$", name) or _JSON_START.match(text_file.head):
                    table = JsonTable(text_file, options)
                else:
                    table = DelimitedTable(text_file, options, kind, options.sep)
            yield table
        except QueryError as error:
            detail = re.sub(r""" in file "[^"]*",?""", "", str(error).partition("\n")[0])
            # DuckDB reports the line after a malformed JSON record.
            detail = re.sub(
                r"(Malformed JSON.* line )(\d+)", lambda m: f"{m[1]}{int(m[2]) - 1}", detail
            )
            raise ValueError(f"{name}: cannot parse the file: {detail}") from None
        except ValueError as error:
            raise wrap_error(f"{name}: ", error) from None


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _prepare_file(path: Path, create_path: Callable[[], Path]) -> Path:
    """Return the decompressed contents as a regular file whose path DuckDB takes literally."""
    if not path.is_file():
        with path.open("rb") as pipe, (path := create_path()).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if _read_signature(path).startswith(b"\x1f\x8b"):
        try:
            with (
                path.open("rb") as raw,
                gzip.open(raw) as source,
                (path := create_path()).open("wb") as copy,
            ):
                while copy.write(source.read(1 << 20)):
                    if copy.tell() > max(MAX_GZIP_BYTES, MAX_GZIP_RATIO * raw.tell()):
                        raise ValueError(
                            f"the gzip file expands past the limit of {MAX_GZIP_BYTES >> 20} MiB "
                            f"at over {MAX_GZIP_RATIO} times its size: unpack it first"
                        )
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"damaged gzip: {error}") from None
    if _LITERAL_PATH.fullmatch(path.as_posix()):
        return path
    (os.symlink if os.name == "posix" else shutil.copyfile)(path, alias := create_path())
    return alias
