"""`Interactions`: the user-item event table that every model is fitted to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cofi_rs.data.column_detection import ROLES, ColumnChoice
from cofi_rs.data.columns import Array, as_values, ensure_aligned, make_read_only, to_polars
from cofi_rs.data.ids import Ids, compact_ids
from cofi_rs.data.matrix import extract_observed_cells
from cofi_rs.data.parsing.frames import FrameTable
from cofi_rs.data.parsing.long import ParsedTable, parse_long_table
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import ReadReport
from cofi_rs.data.times import as_times
from cofi_rs.html_table import HtmlColumn, format_html_table

if TYPE_CHECKING:
    import pandas
    import polars

_PREVIEW_ROW_COUNT = 5


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Rows of user, item, value and time, in their original order and with repeats kept.

    Make one with `cofi_rs.read`, `from_frame`, `from_arrays` or `from_matrix`. It is immutable
    and shares no memory with its source.

    Attributes
    ----------
    users, items : Ids
        The distinct ids, sorted.
    user_index, item_index : ndarray of uint32
        Each row's index into `users` and `items`.
    values : ndarray
        Finite numbers: float32 where that holds them exactly, and float64 otherwise.
    times : ndarray or None
        Numbers or datetime64.
    has_values : bool
        False if no values were given, so that every row counts as 1.
    value_name : str or None
        The heading of the column of values in the file or frame that they were read from.
    report : ReadReport
        What the reader chose, left unread and dropped. ``repr`` shows it.
    """

    users: Ids
    items: Ids
    user_index: NDArray[np.uint32]
    item_index: NDArray[np.uint32]
    values: Array
    times: Array | None = None
    has_values: bool = True
    value_name: str | None = None
    report: ReadReport = field(default_factory=ReadReport)

    def __post_init__(self) -> None:
        columns = (self.user_index, self.item_index, self.values, self.times)
        lengths = {
            f"{role}s": len(make_read_only(column))
            for role, column in zip(ROLES, columns, strict=True)
            if column is not None and (role != "value" or self.has_values)
        }
        if len(set(lengths.values())) > 1:
            summary = ", ".join(f"{length:,} {role}" for role, length in lengths.items())
            raise ValueError(f"the columns must be equally long, got {summary}")
        make_read_only(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_from_pickle, tuple(vars(self).values())

    @classmethod
    def from_encoded(
        cls,
        users: tuple[Ids, Array],
        items: tuple[Ids, Array],
        values: Any = None,
        times: Any = None,
        *,
        copy: bool = True,
    ) -> Interactions:
        """Like `from_arrays`, from the results of `Ids.encode`. `copy` applies to `values`."""
        return cls(
            users[0],
            items[0],
            users[1],
            items[1],
            np.ones(len(users[1]), np.float32) if values is None else as_values(values, copy=copy),
            None if times is None else as_times(times),
            values is not None,
        )

    @classmethod
    def from_arrays(
        cls, users: Any, items: Any, values: Any = None, times: Any = None
    ) -> Interactions:
        """Interactions from columns of equal length: lists, arrays or series.

        Parameters
        ----------
        users, items : sequence
            Ids, all strings or all integers.
        values : sequence of numbers, optional
            Ratings, labels or counts. Without them every row counts as 1.
        times : sequence of numbers or dates, optional

        Examples
        --------
        >>> Interactions.from_arrays(["Ann", "Ann", "Bo"], [7, 9, 7], [5, 3, 4])
        <Interactions: 3 rows, 2 users, 2 items, values 3 to 5>
        """
        return cls.from_encoded(*_encode_users_and_items(users, items), values, times)

    @classmethod
    def from_frame(
        cls,
        df: Any,
        user: ColumnChoice = None,
        item: ColumnChoice = None,
        value: ColumnChoice = None,
        time: ColumnChoice | Sequence[str | int] = None,
        *,
        title: str | int | bool = False,
        missing_values: float | str | Sequence[float | str] | None = None,
        on_missing_id: Literal["error", "drop", "keep"] = "error",
        on_negative_value: Literal["keep", "drop", "subtract"] = "keep",
        event_weights: Mapping[Any, float] | None = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        date_format: str | None = None,
        timezone: str | None = None,
    ) -> Interactions:
        """Interactions from a pandas, polars or pyarrow table, or an Arrow stream.

        The rules and the keywords are those of `cofi_rs.read`. Columns that are left out are found
        by their usual names, such as ``userId``, ``sku``, ``rating`` and ``timestamp``.
        """
        table = FrameTable(df, ReadOptions.from_arguments(locals()))
        return create_interactions(parse_long_table(table), copy=True)

    @classmethod
    def from_matrix(
        cls,
        m: Any,
        rows: Literal["users", "items"] = "users",
        user_ids: Any = None,
        item_ids: Any = None,
        *,
        missing_values: float | Sequence[float] | None = None,
    ) -> Interactions:
        """Interactions from a table of users by items, or of items by users.

        Parameters
        ----------
        m : sparse matrix, array or dataframe
            Every stored cell of a SciPy matrix counts, zeros too. In a dense one, NaN, null and
            masked cells are unobserved. Rows and columns with no observed cell keep their ids.
        rows : {"users", "items"}
            What the rows stand for.
        user_ids, item_ids : sequence, optional
            The ids in the matrix's order. By default a dataframe's labels, or else 0, 1, 2...
        missing_values : number or list of numbers, optional
            Codes for "not rated", such as 0. [] says that there are none.
        """
        if rows not in ("users", "items"):
            raise ValueError(f"rows must be 'users' or 'items', got {rows!r}")
        row_ids = user_ids if rows == "users" else item_ids
        options = ReadOptions(missing_values=missing_values)
        cells = extract_observed_cells(m, options, has_row_ids=row_ids is not None)
        axes = [(cells.rows, cells.row_labels), (cells.columns, cells.column_labels)]
        user_axis, item_axis = axes if rows == "users" else axes[::-1]
        users = _encode_matrix_axis(*user_axis, user_ids, "user")
        items = _encode_matrix_axis(*item_axis, item_ids, "item")
        return create_interactions(
            ParsedTable(users, items, cells.values, None, None, cells.report), copy=False
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int]:
        """`(len(self),)`. scikit-learn splits an object that has a shape by indexing it."""
        return (len(self),)

    def __getitem__(self, rows: Any) -> Interactions:
        """Like `take`. It also accepts `data[rows, ...]`, which scikit-learn uses."""
        if isinstance(rows, str):
            raise TypeError(
                f"Interactions is indexed by row; for a column, use to_dict()[{rows!r}]"
            )
        if isinstance(rows, tuple):
            if len(rows) != 2 or rows[1] is not Ellipsis:
                raise IndexError(f"Interactions has one dimension, got {len(rows)} indices")
            rows = rows[0]
        return self.take(rows)

    # Disables the implicit iteration over `__getitem__`, which would build an object per row.
    __iter__ = None

    def __repr__(self) -> str:
        return "\n  ".join([f"<{self._format_summary()}", *map(str, self.report.lines)]) + ">"

    def _repr_html_(self) -> str:
        preview = self.take(slice(_PREVIEW_ROW_COUNT)).to_dict()
        columns = [
            HtmlColumn(name, list(map(str, column)), column.dtype == object)
            for name, column in preview.items()
            if name != "value" or self.has_values
        ]
        hidden_row_count = len(self) - _PREVIEW_ROW_COUNT
        ellipsis = [f"... {hidden_row_count:,} more rows"] if hidden_row_count > 0 else []
        notes = [*ellipsis, *map(str, self.report.lines)]
        return format_html_table(columns, notes, self._format_summary())

    def _format_summary(self) -> str:
        parts = [f"{len(self):,} rows", f"{len(self.users):,} users", f"{len(self.items):,} items"]
        if self.has_values and len(self):
            parts.append(f"values {self.values.min():g} to {self.values.max():g}")
        if self.times is not None:
            parts.append("with times")
        return f"Interactions: {', '.join(parts)}"

    @property
    def titles(self) -> dict[Any, str]:
        """The latest title of each item, if the data was read with `title`."""
        return dict(self.report.titles)

    def take(self, rows: ArrayLike | slice) -> Interactions:
        """Select `rows` (indices, a boolean mask or a slice), dropping ids that no longer occur."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows) if np.size(rows) else slice(0)
            if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.shape == (len(self),):
                rows = np.flatnonzero(rows)  # Convert the mask once for all columns.
        users, user_index = compact_ids(self.users, self.user_index[rows])
        items, item_index = compact_ids(self.items, self.item_index[rows])
        values = np.ascontiguousarray(self.values[rows])
        times = None if self.times is None else self.times[rows]
        columns = user_index, item_index, values, times
        report = replace(self.report, notes=(), dropped_rows=Counter())
        return Interactions(users, items, *columns, self.has_values, self.value_name, report)

    def to_dict(self) -> dict[str, Array]:
        """The columns user, item, value and, if there are times, time, as new NumPy arrays."""
        columns = {
            "user": self.users.take(self.user_index),
            "item": self.items.take(self.item_index),
            "value": self.values.copy(),
        }
        return columns if self.times is None else {**columns, "time": self.times.copy()}

    def to_pandas(self) -> pandas.DataFrame:
        """The columns user, item, value and, if there are times, time."""
        import pandas

        return pandas.DataFrame(self.to_dict(), copy=False)

    def to_polars(self) -> polars.DataFrame:
        """The columns user, item, value and, if there are times, time."""
        columns = self.to_dict()
        if self.times is not None and self.times.dtype.kind in "mM":
            # The coarsest time unit of polars is ms.
            time_dtype = np.promote_types(self.times.dtype, f"{self.times.dtype.kind}8[ms]")
            columns["time"] = self.times.astype(time_dtype)
        return to_polars(columns)


def create_interactions(table: ParsedTable, *, copy: bool) -> Interactions:
    """Wrap a parsed table. `copy` is needed if its values may be the caller's array."""
    data = Interactions.from_encoded(table.users, table.items, table.values, table.times, copy=copy)
    return replace(data, value_name=table.value_name, report=table.report)


def compute_pair_keys(data: Interactions) -> Array:
    """Return `user_index << 32 | item_index` for each row, a unique key per (user, item) pair."""
    return data.user_index.astype(np.uint64) << np.uint64(32) | data.item_index


def _restore_from_pickle(*fields: Any) -> Interactions:
    aligned_fields: list[Any] = [
        ensure_aligned(value) if isinstance(value, np.ndarray) else value for value in fields
    ]
    return Interactions(*aligned_fields)


def _encode_users_and_items(users: Any, items: Any) -> tuple[tuple[Ids, Array], tuple[Ids, Array]]:
    """Encode both id columns, concurrently if they are long: each is hashed on one thread."""
    is_numeric = getattr(getattr(users, "dtype", None), "kind", "O") in "iuf"
    if not hasattr(users, "to_numpy") or len(users) < (2**20 if is_numeric else 2**15):
        return Ids.encode(users, "user"), Ids.encode(items, "item")
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as executor:
        encoded_items = executor.submit(Ids.encode, items, "item")
        return Ids.encode(users, "user"), encoded_items.result()


def _encode_matrix_axis(
    positions: Array, labels: Any, provided_ids: Any, name: str
) -> tuple[Ids, Array]:
    axis_ids = Ids(labels if provided_ids is None else provided_ids, name)
    if len(axis_ids) != len(labels):
        raise ValueError(
            f"{name}_ids holds {len(axis_ids):,} ids, but the matrix has {len(labels):,} {name}s"
        )
    ids, sorted_indices = Ids.encode(axis_ids.values, name)
    return ids, sorted_indices[positions]
