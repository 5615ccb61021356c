"""Appending to the event log and erasing from it."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import compress
from pathlib import Path
from typing import Any

from cofi_rs.event_log.database import Database, EventLogError, create_private_file
from cofi_rs.event_log.reader import LogReader, Side
from cofi_rs.event_log.records import Event, ItemUpdate
from cofi_rs.files import PathLike

# A random key dirties one page of an index on disk, which every commit would write and sync. The
# newest event ids are therefore in a table in memory, and enter that index this many at a time.
_MAX_UNINDEXED_RECORDS = 100_000
_CACHE_KIBIBYTES = 32 * 1024
_FIND_EVENT_IDS = """SELECT column1 FROM ({}) WHERE column1 IN unindexed_ids
    OR EXISTS (SELECT 1 FROM events WHERE event_id = column1 AND is_indexed)"""


class LogWriter(LogReader):
    """Opens or creates a log, and locks it against other writers until `close`.

    Appends and erasures belong inside `open_transaction`, and are durable when that block ends.
    """

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._reload_unindexed_ids()

    def _open_database(self, resources: ExitStack) -> Database:
        path = Path(self.path).resolve()
        create_private_file(path)
        database = super()._open_database(resources)
        # A file that is something else gets no lock file beside it.
        if database.fetch_value("SELECT count(*) FROM sqlite_schema"):
            database.validate_schema()
        self._acquire_lock(path.with_name(f"{path.name}-lock"), resources)
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA fullfsync = ON")  # Plain fsync is not durable on macOS.
        database.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
        database.create_schema_if_empty()
        database.execute("ATTACH ':memory:' AS memory")
        database.execute("CREATE TABLE memory.unindexed_ids (id TEXT PRIMARY KEY) WITHOUT ROWID")
        return database

    def _acquire_lock(self, lock_path: Path, resources: ExitStack) -> None:
        """Lock an empty database: that is portable, and the lock ends with the process."""
        create_private_file(lock_path)
        lock = Database(lock_path, timeout=0)
        resources.callback(lock.close)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except EventLogError as error:
            if getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                raise
            raise EventLogError(f"another server is using the event log {self.path}") from None

    def open_transaction(self) -> AbstractContextManager[None]:
        return self._database.open_transaction()

    def register_model(self, checksum: str, kind: str, position: int) -> None:
        """Record that a model file, which includes the records up to `position`, is being served.

        `position` is past the end if the log was restored from a backup. New records must follow
        it, or a restart would skip them.
        """
        self.validate_kind(kind)
        with self.open_transaction():
            # SQLite writes no page if nothing changes, so a restart works on a full disk.
            self._database.execute(
                "UPDATE log SET kind = ?1, position = max(position, ?2) "
                "WHERE kind IS NOT ?1 OR position < ?2",
                [kind, position],
            )
            statement = "INSERT OR IGNORE INTO model_files SELECT ?, position FROM log"
            self._database.execute(statement, [checksum])

    def append_events(self, events: Sequence[Event]) -> list[bool]:
        """Append the events whose `event_id` is new or None. Return whether each was appended."""
        event_ids = [event.event_id for event in events if event.event_id is not None]
        seen_ids, is_new = self._find_values(_FIND_EVENT_IDS, event_ids), []
        for event in events:
            is_new.append(event.event_id not in seen_ids)
            if event.event_id is not None:
                seen_ids.add(event.event_id)
        start = self.get_end_position()
        self._append_rows(
            f"events (position, {', '.join(Event._fields)})", list(compress(events, is_new))
        )
        self._load_event_ids(start)
        if any(is_new) and start - self._get_indexed_position() >= _MAX_UNINDEXED_RECORDS:
            self._index_event_ids()
        return is_new

    def append_item_updates(self, updates: Sequence[ItemUpdate]) -> None:
        rows = [(item, json.dumps(attributes)) for item, attributes in updates]
        self._append_rows("item_updates", rows)

    def erase_ids(self, side: Side, ids: Sequence[str]) -> int:
        """Replace the records of `ids` by a keyed hash of each. Return the deleted event count.

        The deleted bytes stay in the files until `purge_deleted_rows`.
        """
        initial_change_count, rows = self._count_changes(), [(id,) for id in ids]
        self._execute_for_rows(f"DELETE FROM events WHERE {side} IN ({{}})", rows)
        event_count = self._count_changes() - initial_change_count
        if side == "item":
            self._execute_for_rows("DELETE FROM item_updates WHERE item IN ({})", rows)
        if self._count_changes() > initial_change_count:
            self._database.execute("UPDATE log SET needs_vacuum = 1")
            self._reload_unindexed_ids()
        self._append_rows("erasures", [(side, self._hash_id(id)) for id in ids])
        return event_count

    def purge_deleted_rows(self) -> None:
        """Rewrite the database and empty its write-ahead file, if an erasure deleted rows.

        `PRAGMA secure_delete` is not enough: it leaves the copies that page splits have made.
        """
        if not self._database.fetch_value("SELECT needs_vacuum FROM log"):
            return
        self._database.execute("VACUUM")
        if self._database.fetch_value("PRAGMA main.wal_checkpoint(TRUNCATE)"):
            raise EventLogError(f"another process holds a read transaction on {self.path}")
        self._database.execute("UPDATE log SET needs_vacuum = 0")

    def _get_indexed_position(self) -> int:
        return int(self._database.fetch_value("SELECT indexed_position FROM log"))

    def _load_event_ids(self, start: int) -> None:
        self._database.execute(
            "INSERT INTO unindexed_ids "
            "SELECT event_id FROM events WHERE position > ? AND event_id IS NOT NULL",
            [start],
        )

    def _reload_unindexed_ids(self) -> None:
        self._database.execute("DELETE FROM unindexed_ids")
        self._load_event_ids(self._get_indexed_position())

    def _index_event_ids(self) -> None:
        self._database.execute(
            "UPDATE events SET is_indexed = 1 WHERE position > ? AND event_id IS NOT NULL",
            [self._get_indexed_position()],
        )
        self._database.execute("UPDATE log SET indexed_position = position")
        self._reload_unindexed_ids()

    def _count_changes(self) -> int:
        return int(self._database.fetch_value("SELECT total_changes()"))

    def _append_rows(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            positions = enumerate(rows, self.get_end_position() + 1)
            numbered_rows = [(position, *row) for position, row in positions]
            self._execute_for_rows(f"INSERT INTO {table} {{}}", numbered_rows)
            self._database.execute("UPDATE log SET position = position + ?", [len(rows)])
