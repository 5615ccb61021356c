"""Factor blocks, which hold the rows of one shard, and the worker tasks that process them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array

FactorArrays: TypeAlias = tuple[Array, Array, Array]
"""The vectors, the biases (one column) and the solver state of consecutive rows."""
StepStatistics: TypeAlias = tuple[list[float], Array | None]
"""The sums of a half-step, and the Gram matrix of the solved rows if the solver needs it."""
Block: TypeAlias = tuple[FactorArrays, StepStatistics | None]
"""The rows of one shard, with the statistics of the half-step that solved them, if any."""


@dataclass(frozen=True)
class Sharding:
    """The shards of one side. Shard i has the rows from `bounds[i]` up to `bounds[i + 1]`."""

    shards: list[Any]
    """Futures of `_core.Shard`."""
    bounds: list[int]

    def split_array(self, array: Array) -> list[Array]:
        return [array[start:end] for start, end in pairwise(self.bounds)]

    def split_factors(self, factors: FactorArrays) -> list[Block]:
        return [(arrays, None) for arrays in zip(*map(self.split_array, factors), strict=True)]


def count_referenced_rows(shard: _core.Shard, fixed_bounds: list[int]) -> Array:
    """Count the rows that `shard` references in each block of the fixed side."""
    return np.diff(np.searchsorted(shard.get_global_columns(), fixed_bounds))


def find_referenced_rows(shard: _core.Shard, start: int, end: int) -> Array:
    """Return the rows in ``range(start, end)`` that `shard` references, relative to `start`."""
    columns = shard.get_global_columns()
    return columns[slice(*np.searchsorted(columns, [start, end]))] - np.uint32(start)


def slice_block(block: Block, state_columns: slice | None, row_indices: Array | None) -> Block:
    """Select rows and state columns of `block`. None selects all."""
    (vectors, bias, state), _ = block
    if state_columns is not None:
        state = np.ascontiguousarray(state[:, state_columns])
    if row_indices is not None:
        vectors, bias, state = (array.take(row_indices, 0) for array in (vectors, bias, state))
    return (vectors, bias, state), None


def solve_block(
    request_json: str,
    block: Block,
    prior_means: Array | None,
    shard: _core.Shard,
    threads: int,
    fixed_bounds: list[int],
    *fixed_blocks: Block,
) -> Block:
    """Run one half-step for the rows of `shard`, starting from `block`."""
    fixed_factors = _attach_bounds(fixed_bounds, fixed_blocks)
    factors, sums, gram_matrix = shard.run_half_step(
        request_json, block[0], fixed_factors, prior_means, threads
    )
    return factors, (sums, gram_matrix)


def multiply_shard_pattern(
    scales: Array, shard: _core.Shard, threads: int, fixed_bounds: list[int], *fixed_blocks: Block
) -> Array:
    # The copy aligns `scales`, which may start at any address after a network transfer.
    fixed_factors = _attach_bounds(fixed_bounds, fixed_blocks)
    return shard.multiply_pattern(fixed_factors, scales.copy(), threads)


def _attach_bounds(
    bounds: list[int], blocks: tuple[Block, ...]
) -> list[tuple[int, int, FactorArrays]]:
    pairs = zip(pairwise(bounds), blocks, strict=True)
    return [(start, end, factors) for (start, end), (factors, _) in pairs]
