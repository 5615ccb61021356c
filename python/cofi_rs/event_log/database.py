"""The schema of the event log, and a connection whose errors name the file."""

from __future__ import annotations

import errno
import os
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cofi_rs.files import PathLike

BUSY_TIMEOUT_SECONDS = 5.0
_APPLICATION_ID = int.from_bytes(b"cofi")
_SCHEMA_VERSION = 1
# Events, item updates and erasures share one sequence of positions, which ends at `log.position`.
_SCHEMA = (
    """CREATE TABLE log (
        log_id TEXT NOT NULL, hash_key BLOB NOT NULL, kind TEXT,
        position INTEGER NOT NULL DEFAULT 0, needs_vacuum INTEGER NOT NULL DEFAULT 0,
        indexed_position INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE events (
        position INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL,
        value REAL NOT NULL, time REAL, event_id TEXT, is_indexed INTEGER NOT NULL DEFAULT 0)""",
    "CREATE UNIQUE INDEX event_ids ON events (event_id) WHERE is_indexed",
    """CREATE TABLE item_updates (
        position INTEGER PRIMARY KEY, item TEXT NOT NULL, attributes TEXT NOT NULL)""",
    "CREATE TABLE erasures (position INTEGER PRIMARY KEY, side TEXT NOT NULL, hash BLOB NOT NULL)",
    "CREATE TABLE model_files (checksum TEXT PRIMARY KEY, first_position INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_SCHEMA_VERSION}",
)


class EventLogError(OSError):
    """The event log cannot be opened, read or written."""


class Database:
    """A connection to an existing file. Callers serialize their use of it."""

    def __init__(self, path: PathLike, timeout: float = BUSY_TIMEOUT_SECONDS) -> None:
        self.path = path
        if not Path(path).exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        uri = f"{Path(path).resolve().as_uri()}?mode=rw"
        with self._translate_errors():
            self._connection = sqlite3.connect(
                uri, timeout, isolation_level=None, check_same_thread=False, uri=True
            )

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def fetch_value(self, statement: str, parameters: Sequence[Any] = ()) -> Any:
        """Return the first cell of the result, or None if it is empty."""
        rows = self.execute(statement, parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit at the end of the block, or roll back if the block or the commit raises."""
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with self._translate_errors():
                self._connection.rollback()
            raise

    def create_schema_if_empty(self) -> None:
        if self.fetch_value("SELECT count(*) FROM sqlite_schema"):
            return
        # The write-ahead log lets `cofi fit` read while a server writes. The mode is persistent.
        self.execute("PRAGMA journal_mode = WAL")
        with self.open_transaction():
            for statement in _SCHEMA:
                self.execute(statement)
            identity = secrets.token_hex(16), secrets.token_bytes(32)
            self.execute("INSERT INTO log (log_id, hash_key) VALUES (?, ?)", identity)

    def validate_schema(self) -> None:
        if self.fetch_value("PRAGMA application_id") != _APPLICATION_ID:
            raise EventLogError(f"{self.path} is not a cofi_rs event log")
        if (version := self.fetch_value("PRAGMA user_version")) != _SCHEMA_VERSION:
            raise EventLogError(
                f"{self.path} has schema version {version}, and this release opens version "
                f"{_SCHEMA_VERSION}; upgrade cofi_rs"
            )

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise EventLogError(f"cannot use the event log {self.path}: {error}") from error


def create_private_file(path: PathLike) -> None:
    """Create `path` with mode 0600 unless it exists. SQLite gives -wal and -shm the same mode."""
    # An existing file is not opened: closing any descriptor releases the process's POSIX locks.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
