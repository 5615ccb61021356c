"""Reading the event log, also while a server writes to it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Literal, TypeAlias

from cofi_rs.event_log.database import Database
from cofi_rs.event_log.records import Event, ItemUpdate
from cofi_rs.files import PathLike

Side: TypeAlias = Literal["user", "item"]

READ_BATCH_SIZE = 500_000
_HASH_BYTES = 16
# At most the sqlite3 module's statement cache size, since each length is a distinct statement.
_MAX_ROWS_PER_STATEMENT = 100


class LogReader:
    """Opens an existing log.

    No read transaction outlives a call, because one would block the checkpoint of an erasure.
    Records never change, and only erasure deletes them, so reads up to a fixed position agree.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        with ExitStack() as resources:
            self._database = self._open_database(resources)
            self._database.validate_schema()
            self.log_id: str = self._database.fetch_value("SELECT log_id FROM log")
            self._hash_key: bytes = self._database.fetch_value("SELECT hash_key FROM log")
            self._resources = resources.pop_all()

    def _open_database(self, resources: ExitStack) -> Database:
        database = Database(self.path)
        resources.callback(database.close)
        return database

    def close(self) -> None:
        self._resources.close()

    def get_end_position(self) -> int:
        return int(self._database.fetch_value("SELECT position FROM log"))

    def get_first_position(self, model_checksum: str) -> int | None:
        """Return the end position at the time when this model file was first served."""
        statement = "SELECT first_position FROM model_files WHERE checksum = ?"
        position: int | None = self._database.fetch_value(statement, [model_checksum])
        return position

    def validate_kind(self, kind: str) -> None:
        """Raise ValueError if the log holds events for another kind of model."""
        log_kind = self._database.fetch_value("SELECT log.kind FROM log, events LIMIT 1")
        if log_kind not in (None, kind):
            raise ValueError(
                f"{self.path} holds events of kind {log_kind!r}, but the model is of kind {kind!r}"
            )

    def read_events(self, start: int, end: int) -> Iterator[list[Event]]:
        """Yield the events with `start` < position <= `end`, in batches of bounded size."""
        statement = f"SELECT {', '.join(Event._fields)} FROM events"
        for rows in self._read_batches(statement, start, end):
            yield list(map(Event._make, rows))

    def read_item_updates(self, start: int, end: int) -> Iterator[list[ItemUpdate]]:
        for rows in self._read_batches("SELECT item, attributes FROM item_updates", start, end):
            yield [ItemUpdate(item, json.loads(attributes)) for item, attributes in rows]

    def find_erased_ids(self, side: Side, ids: Iterable[Any], start: int = 0) -> dict[str, int]:
        """Map those of `ids` that were erased after `start` to their last erasure's position."""
        statement = "SELECT hash, position FROM erasures WHERE side = ? AND position > ?"
        rows = self._database.execute(f"{statement} ORDER BY position", [side, start])
        if not (positions := dict(rows)):
            return {}
        hashes = ((id, self._hash_id(id)) for id in map(str, ids))
        return {id: positions[id_hash] for id, id_hash in hashes if id_hash in positions}

    def find_ids_with_events(self, side: Side, ids: Collection[str]) -> set[str]:
        statement = f"SELECT DISTINCT {side} FROM events WHERE {side} IN ({{}})"
        return self._find_values(statement, ids)

    def find_items_with_updates(self, items: Collection[str]) -> set[str]:
        return self._find_values("SELECT DISTINCT item FROM item_updates WHERE item IN ({})", items)

    def _find_values(self, statement: str, values: Iterable[str]) -> set[str]:
        """Return the first column of `statement`, in which "{}" stands for `values`."""
        return {row[0] for row in self._execute_for_rows(statement, [(value,) for value in values])}

    def _execute_for_rows(self, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """Run `statement` with "{}" replaced by a VALUES clause of `rows`, a slice at a time.

        `executemany` would release and reacquire the GIL for every row.
        """
        results = []
        for start in range(0, len(rows), _MAX_ROWS_PER_STATEMENT):
            row_slice = rows[start : start + _MAX_ROWS_PER_STATEMENT]
            placeholders = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(row_slice))
            parameters = [cell for row in row_slice for cell in row]
            results += self._database.execute(
                statement.format(f"VALUES {placeholders}"), parameters
            )
        return results

    def _read_batches(self, statement: str, start: int, end: int) -> Iterator[list[Any]]:
        statement += " WHERE position > ? AND position <= ? ORDER BY position"
        for batch_start in range(start, end, READ_BATCH_SIZE):
            bounds = batch_start, min(batch_start + READ_BATCH_SIZE, end)
            if rows := self._database.execute(statement, bounds):
                yield rows

    def _hash_id(self, id: str) -> bytes:
        return hashlib.blake2b(id.encode(), key=self._hash_key, digest_size=_HASH_BYTES).digest()
