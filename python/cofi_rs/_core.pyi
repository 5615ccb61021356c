"""The Rust extension. Apart from `IdMap`, it sees dense indices and never ids."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

__version__: str

class IdMap:
    # Methods that take Python objects return None unless all are `str` or 64-bit `int`.
    @staticmethod
    def encode_integers(column: NDArray[Any], sorted: bool) -> tuple[IdMap, NDArray[np.uint32]]: ...
    @staticmethod
    def encode_list(column: list[Any], sorted: bool) -> tuple[IdMap, NDArray[np.uint32]] | None: ...
    def __len__(self) -> int: ...
    @property
    def dtype(self) -> str: ...
    def find_one(self, id: object) -> int | None: ...
    def find_list(self, query: list[Any]) -> NDArray[np.uint32] | None: ...
    def find_integers(self, query: NDArray[Any]) -> NDArray[np.uint32]: ...
    def find_map(self, query: IdMap) -> NDArray[np.uint32]: ...
    def take(self, indices: NDArray[np.int64]) -> NDArray[Any]: ...
    def packed_texts(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
    def extended(self, other: IdMap) -> IdMap: ...
    def select(self, indices: NDArray[np.int64]) -> IdMap: ...

def read_delimited(
    path: str, separator: int, skip: int, width: int, texts: list[int], numbers: list[int]
) -> dict[int, TextEncoder | NDArray[np.float64]] | None: ...
def representatives(
    column: NDArray[np.object_],
) -> tuple[NDArray[np.uintp], NDArray[np.uint32]]: ...
def translate(codes: NDArray[np.uint32], table: NDArray[np.uint32]) -> None: ...

class TextEncoder:
    def __init__(self, rows: int = 0) -> None: ...
    def push_list(self, texts: list[str]) -> None: ...
    def push_texts(self, offsets: NDArray[np.int64], bytes: NDArray[np.uint8]) -> None: ...
    def push_views(self, views: NDArray[np.uint8], buffers: list[NDArray[np.uint8]]) -> None: ...
    def finish(
        self, sorted: bool, prefer_integers: bool = False
    ) -> tuple[IdMap, NDArray[np.uint32]]: ...

_Indices: TypeAlias = NDArray[np.uint32]
_Filter: TypeAlias = tuple[_Indices | None, _Indices | None]  # candidates, exclude
_Lists: TypeAlias = tuple[_Indices, _Indices, NDArray[np.float64]]  # lengths, members, scores
_Parameters: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]  # X, W, b
_Progress: TypeAlias = Callable[[int, int, float], object] | None
_Side: TypeAlias = Literal["user", "item"]

def simd_levels() -> list[str]: ...
def simd_level() -> str: ...
def set_simd_level(name: str) -> None: ...

class Observed:
    @staticmethod
    def from_columns(
        columns: tuple[_Indices, _Indices, NDArray[np.float64]],
        shape: tuple[int, int],
        threads: int | None,
    ) -> Observed: ...
    @staticmethod
    def from_dense(
        table: NDArray[Any], mask: NDArray[Any], rows: _Side, threads: int | None
    ) -> Observed: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def __len__(self) -> int: ...
    def find_outside_unit_range(self) -> tuple[int, int, float] | None: ...
    def means(self, side: _Side) -> NDArray[np.float64]: ...
    def cost_and_gradient(
        self,
        arguments: _Parameters,
        regularization: float,
        loss: str,
        threads: int | None,
    ) -> tuple[float, NDArray[Any], NDArray[Any]]: ...

def dense_cost_and_gradient(
    table: NDArray[Any],
    mask: NDArray[Any],
    rows: _Side,
    arguments: _Parameters,
    regularization: float,
    threads: int | None,
) -> tuple[float, NDArray[Any], NDArray[Any]]: ...

class Ratings:
    def __new__(
        cls,
        columns: tuple[_Indices, _Indices, NDArray[np.float32]],
        shape: tuple[int, int],
        repeats: str,
        threads: int | None,
    ) -> Ratings: ...
    def __len__(self) -> int: ...
    def deviation(self, threads: int | None) -> float: ...

class Features:
    def __new__(
        cls,
        offsets: NDArray[np.int64],
        columns: _Indices,
        values: NDArray[np.float32],
        groups: _Indices,
    ) -> Features: ...

class Model:
    def count(self, side: _Side) -> int: ...
    def vectors(self, side: _Side) -> NDArray[np.float32]: ...
    def biases(self, side: _Side) -> NDArray[np.float32]: ...
    def history_lengths(self, side: _Side) -> _Indices: ...
    def history(self, user: int) -> tuple[_Indices, NDArray[np.float32]]: ...
    def predict(
        self, users: _Indices, items: _Indices, threads: int | None
    ) -> NDArray[np.float64]: ...
    def deviations(
        self, users: _Indices, items: _Indices, threads: int | None
    ) -> NDArray[np.float64]: ...
    def predict_table(
        self, users: _Indices, items: _Indices, threads: int | None
    ) -> NDArray[np.float32]: ...
    def recommend(
        self,
        users: _Indices,
        n: int,
        exclude_seen: bool,
        filter: _Filter,
        novelty: float,
        threads: int | None,
    ) -> _Lists: ...
    def similar(
        self,
        side: _Side,
        queries: _Indices,
        n: int,
        metric: str,
        filter: _Filter,
        threads: int | None,
    ) -> _Lists: ...
    def explain(self, user: int, item: int) -> tuple[float, float, NDArray[np.float64]]: ...
    def with_guest(self, items: _Indices, values: NDArray[np.float32]) -> Model: ...
    def updated(
        self,
        columns: tuple[_Indices, _Indices, NDArray[np.float32]],
        counts: tuple[int, int],
        range: tuple[float, float],
        threads: int | None,
    ) -> Model: ...
    def with_features(
        self,
        side: str,
        indices: _Indices,
        features: tuple[Features, NDArray[np.float32]],
        threads: int | None,
    ) -> Model: ...
    def without_users(self, users: _Indices, threads: int | None) -> Model: ...
    def to_parts(self) -> tuple[str, dict[str, NDArray[Any]]]: ...
    @staticmethod
    def from_parts(description: str, arrays: dict[str, NDArray[Any]]) -> Model: ...

def draw_lots(
    users: _Indices, items: _Indices, seeds: list[int]
) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]: ...
def ranking_metrics(
    model: Model, users: _Indices, relevant: Ratings, k: int, threads: int | None
) -> str: ...
def has_seen(
    model: Model, users: _Indices, items: _Indices, threads: int | None
) -> NDArray[np.float64]: ...
def item_means(model: Model) -> NDArray[np.float64]: ...
def fit_bayes(
    ratings: Ratings,
    features: tuple[Features | None, Features | None],
    settings: str,
    range: tuple[float, float],
    threads: int | None,
    progress: _Progress,
) -> tuple[Model, list[float], str, tuple[NDArray[np.float32], NDArray[np.float32]]]: ...
def fit_classic(
    ratings: Ratings,
    settings: str,
    output: str,
    init: tuple[NDArray[np.float32], NDArray[np.float32]] | None,
    threads: int | None,
    progress: _Progress,
) -> tuple[Model, list[float]]: ...
def fit_implicit(
    ratings: Ratings,
    features: tuple[Features | None, Features | None],
    settings: str,
    init: tuple[NDArray[np.float32], NDArray[np.float32]] | None,
    threads: int | None,
    progress: _Progress,
) -> tuple[Model, list[float], str, tuple[NDArray[np.float32], NDArray[np.float32]]]: ...
