"""A private DuckDB session, and the quoting of SQL literals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CONFIG = {"autoinstall_known_extensions": "0", "autoload_known_extensions": "0"}
_active_session: ContextVar[DuckDBPyConnection | None] = ContextVar("session", default=None)


class QueryError(ValueError):
    """DuckDB rejected its input."""


@contextmanager
def connect() -> Iterator[DuckDBPyConnection]:
    """Yield a UTC session that downloads, spills and prints nothing. Nested calls share it."""
    import duckdb

    if (outer_session := _active_session.get()) is not None:
        yield outer_session
        return
    with duckdb.connect(config={**_CONFIG, "temp_directory": ""}) as session:
        # In Jupyter without ipywidgets, DuckDB has disabled the bar and rejects any change of it.
        with suppress(duckdb.InvalidInputException):
            session.execute("SET enable_progress_bar = false")
        session.execute("SET TimeZone = 'UTC'")
        session.execute("SET streaming_buffer_size = '64MiB'")
        token = _active_session.set(session)
        try:
            yield session
        finally:
            _active_session.reset(token)
            # After Ctrl-C, a worker thread can still run a query, and closing would wait for it.
            session.interrupt()


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise DuckDB's errors as `QueryError`, `MemoryError` or `KeyboardInterrupt`."""
    import duckdb

    try:
        yield
    except (duckdb.Error, RuntimeError) as error:
        # An Arrow stream reports every error as a RuntimeError, so only the text is reliable.
        message = re.sub(r"^ArrowArrayStream.*?\): ", "", str(error))
        summary = message.partition("\n")[0]
        if re.search("Out of Memory|bad_alloc|Resource temporarily unavailable", summary):
            raise MemoryError("not enough memory to read the table") from None
        if summary == "Query interrupted":
            raise KeyboardInterrupt from None
        raise QueryError(message) from None


def quote_literal(text: object) -> str:
    """Return `text` as an SQL string literal. A query with bound parameters would not stream."""
    return "'" + str(text).replace("'", "''") + "'"
