"""Encoders that turn one column of a feature table into numeric columns.

An encoder is fitted once and then applies to any rows. Its fields are JSON values.

Its *entries* are the values that it copied or derived from the fitted rows: knots, bins, tags,
words or a mean. `find_sources` reports which rows each entry came from, and `select_entries`
removes entries, so that `Model.forget` can erase those that only the removed rows contributed.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, compress
from statistics import NormalDist
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.features.cells import count_tags, parse_numbers, parse_tags, parse_texts, parse_vectors
from cofi_rs.features.table import Cells
from cofi_rs.features.words import count_words, find_shared_words

ZERO_COLUMN = -1
"""In the result of `select_entries`: a column that remains, but whose effect is reset to zero."""

_KNOT_COUNT = 65
_BIN_COUNT = 8
_MAX_DISTINCT_VALUE_BINS = 32
_LOWEST_EDGE = -float(np.finfo(float).max)
_MAX_VOCABULARY_SIZE = 20_000
_MAX_WORD_SHARE = 0.9


class CooMatrix(NamedTuple):
    """The non-zero elements of an encoded column, in coordinate format."""

    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True)
class QuantileEncoder:
    """Maps a number to the normal score of its rank, which removes units, skew and outliers."""

    knots: list[float]
    scores: list[float]
    stores_exact_values: ClassVar[bool] = True

    @classmethod
    def fit(cls, values: Array) -> QuantileEncoder:
        values = np.sort(values)
        knots = np.unique(values[np.linspace(0, len(values) - 1, _KNOT_COUNT).astype(int)])
        rank_sums = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
        quantiles = np.clip(rank_sums / (2 * len(values)), 0.005, 0.995)
        scores = np.array([NormalDist().inv_cdf(quantile) for quantile in quantiles])
        encoded = np.interp(values, knots, scores)
        return cls(knots.tolist(), ((scores - encoded.mean()) / encoded.std()).tolist())

    @property
    def width(self) -> int:
        return 1

    @property
    def entry_count(self) -> int:
        return len(self.knots)

    def encode(self, cells: Cells, label: str) -> CooMatrix:
        values = parse_numbers(cells, label)
        rows = np.flatnonzero(~np.isnan(values))
        scores = np.interp(values[rows], self.knots, self.scores)
        return CooMatrix(rows, np.zeros_like(rows), scores)

    def find_sources(self, cells: Cells, encoded: CooMatrix) -> tuple[Array, Array]:
        """Return (entry, row) pairs: each knot with the rows that have exactly its value."""
        values = np.asarray(cells)
        rows = np.flatnonzero(np.isin(values, self.knots))
        return np.searchsorted(self.knots, values[rows]), rows

    def select_entries(self, is_kept: Array) -> tuple[QuantileEncoder, list[int]]:
        """Return the encoder with only these entries, and the old index of each of its columns."""
        knots, scores = compress(self.knots, is_kept), compress(self.scores, is_kept)
        return QuantileEncoder(list(knots), list(scores)), [0]


@dataclass(frozen=True)
class BinEncoder:
    """One-hot encodes a number's bin, for non-monotonic effects and numeric category codes.

    Column j is the bin that starts at `edges[j]`, and the last column marks a missing value. A
    number below the first edge gets no column.
    """

    edges: list[float]
    stores_exact_values: ClassVar[bool] = True

    @classmethod
    def fit(cls, values: Array) -> BinEncoder:
        edges = np.unique(values)
        if len(edges) > _MAX_DISTINCT_VALUE_BINS:
            quantiles = np.arange(_BIN_COUNT) / _BIN_COUNT
            edges = np.unique(np.quantile(values, quantiles, method="lower"))
        if len(edges) == 2:  # A binary feature needs only one indicator.
            return cls([float(edges[1])])
        return cls([_LOWEST_EDGE, *edges[1:].tolist()])

    @property
    def width(self) -> int:
        return len(self.edges) + 1

    @property
    def entry_count(self) -> int:
        return self.width

    def encode(self, cells: Cells, label: str) -> CooMatrix:
        values = parse_numbers(cells, label)
        bins = np.searchsorted(self.edges, values, side="right") - 1
        bins[np.isnan(values)] = len(self.edges)
        rows = np.flatnonzero(bins >= 0)
        return CooMatrix(rows, bins[rows], np.ones(len(rows)))

    def find_sources(self, cells: Cells, encoded: CooMatrix) -> tuple[Array, Array]:
        """A bin's sources have exactly its edge as their value; without an edge, all its rows."""
        edges = np.append(self.edges, _LOWEST_EDGE)[encoded.columns]
        is_source = (edges == _LOWEST_EDGE) | (edges == np.asarray(cells)[encoded.rows])
        return encoded.columns[is_source], encoded.rows[is_source]

    def select_entries(self, is_kept: Array) -> tuple[BinEncoder, list[int]]:
        """A removed bin merges into the bin below it."""
        columns = np.flatnonzero(is_kept[:-1]).tolist()
        missing_column = len(self.edges) if is_kept[-1] else ZERO_COLUMN
        return BinEncoder(list(compress(self.edges, is_kept))), [*columns, missing_column]


@dataclass(frozen=True)
class TagEncoder:
    """Multi-hot encodes a category, a list or ``A|B|C``, with each row scaled to unit norm."""

    tags: list[str]
    splits_commas: ClassVar[bool] = False
    stores_exact_values: ClassVar[bool] = False

    @classmethod
    def fit(cls, cells: Cells, label: str) -> TagEncoder:
        counts = count_tags(cells, label, cls.splits_commas)
        # A tag of a single row, such as a title, carries no information about other rows.
        return cls(sorted(tag for tag, count in counts.items() if count > 1))

    @property
    def width(self) -> int:
        return len(self.tags)

    @property
    def entry_count(self) -> int:
        return self.width

    def encode(self, cells: Cells, label: str) -> CooMatrix:
        column_by_tag = {tag: column for column, tag in enumerate(self.tags)}
        row_columns = [
            sorted(column_by_tag[tag] for tag in tags if tag in column_by_tag)
            for tags in parse_tags(cells, label, self.splits_commas)
        ]
        counts = np.fromiter(map(len, row_columns), np.int64, len(row_columns))
        rows = np.repeat(np.arange(len(row_columns)), counts)
        columns = np.fromiter(chain.from_iterable(row_columns), np.int64)
        return CooMatrix(rows, columns, counts[rows] ** -0.5)

    def find_sources(self, cells: Cells, encoded: CooMatrix) -> tuple[Array, Array]:
        return encoded.columns, encoded.rows

    def select_entries(self, is_kept: Array) -> tuple[TagEncoder, list[int]]:
        return type(self)(list(compress(self.tags, is_kept))), np.flatnonzero(is_kept).tolist()


class CommaTagEncoder(TagEncoder):
    """A `TagEncoder` for which a comma separates tags, as a bar does."""

    splits_commas = True


@dataclass(frozen=True)
class EmbeddingEncoder:
    """Centers vectors of equal length, and scales them to a total variance of 1."""

    mean: list[float]
    scale: float
    stores_exact_values: ClassVar[bool] = False

    @classmethod
    def fit(cls, cells: Cells, label: str, length: int) -> EmbeddingEncoder:
        _, vectors = parse_vectors(cells, label, length)
        return cls(vectors.mean(axis=0).tolist(), float(np.sqrt(vectors.var(axis=0).sum())) or 1.0)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def entry_count(self) -> int:
        return 1

    def encode(self, cells: Cells, label: str) -> CooMatrix:
        rows, vectors = parse_vectors(cells, label, self.width)
        values = np.clip((vectors - self.mean) / self.scale, -100, 100)
        columns = np.tile(np.arange(self.width), len(rows))
        return CooMatrix(rows.repeat(self.width), columns, values.ravel())

    def find_sources(self, cells: Cells, encoded: CooMatrix) -> tuple[Array, Array]:
        rows = encoded.rows[:: self.width]
        return np.zeros_like(rows), rows

    def select_entries(self, is_kept: Array) -> tuple[EmbeddingEncoder, list[int]]:
        return self, list(range(self.width))


@dataclass(frozen=True)
class TextEncoder:
    """Encodes text as TF-IDF, with the term frequency 1 + ln(count) and unit norm."""

    words: list[str]
    weights: list[float]
    """The inverse document frequency of each word."""
    word_indices: list[int]
    """The position of each word among the words of all text columns in the fit."""
    stores_exact_values: ClassVar[bool] = False

    @classmethod
    def fit(cls, cells: Cells, first_word_index: int) -> TextEncoder:
        texts = parse_texts(cells)
        text_count = sum(map(bool, texts))
        words, counts = find_shared_words(texts, _MAX_WORD_SHARE * text_count, _MAX_VOCABULARY_SIZE)
        indices = range(first_word_index, first_word_index + len(words))
        return cls(words, np.log(text_count / counts).round(4).tolist(), list(indices))

    @property
    def width(self) -> int:
        return len(self.words)

    @property
    def entry_count(self) -> int:
        return self.width

    def encode(self, cells: Cells, label: str) -> CooMatrix:
        if not self.width == len(self.weights) == len(self.word_indices):
            raise ValueError(f"{label} needs a weight and an index for each word")
        if not any(texts := parse_texts(cells)):
            return CooMatrix(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        rows, columns, counts = count_words(texts, self.words)
        values = (1 + np.log(counts)) * np.array(self.weights)[columns]
        return CooMatrix(rows, columns, values / np.sqrt(np.bincount(rows, values**2))[rows])

    def find_sources(self, cells: Cells, encoded: CooMatrix) -> tuple[Array, Array]:
        return encoded.columns, encoded.rows

    def select_entries(self, is_kept: Array) -> tuple[TextEncoder, list[int]]:
        encoder = TextEncoder(
            list(compress(self.words, is_kept)),
            list(compress(self.weights, is_kept)),
            list(compress(self.word_indices, is_kept)),
        )
        return encoder, np.flatnonzero(is_kept).tolist()


ColumnEncoder: TypeAlias = (
    QuantileEncoder | BinEncoder | TagEncoder | EmbeddingEncoder | TextEncoder
)
ENCODER_CLASSES: dict[str, type[ColumnEncoder]] = {
    "quantile": QuantileEncoder,
    "bins": BinEncoder,
    "tags": TagEncoder,
    "comma_tags": CommaTagEncoder,
    "embedding": EmbeddingEncoder,
    "text": TextEncoder,
}
"""By the `kind` that the model file stores."""
