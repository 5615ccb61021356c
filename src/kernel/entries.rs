//! The entries of one sparse row, in the padded layout that the kernels read.

use super::prefetch::PREFETCH_DISTANCE_ENTRIES;
use super::simd::MAX_LANES;
use crate::real::Real;
use crate::sparse::SparseRow;

/// Enough to complete the last block and to prefetch beyond it.
const PADDING_ENTRIES: usize = MAX_LANES + PREFETCH_DISTANCE_ENTRIES;

/// A column, a weight and a target for each entry, followed by padding entries of weight 0. The
/// buffers are reused across rows.
#[derive(Default)]
pub struct Entries<T = f32> {
    len: usize,
    column_bound: usize,
    columns: Vec<u32>,
    pub(super) weights: Vec<T>,
    pub(super) targets: Vec<T>,
}

impl<T: Real> Entries<T> {
    /// Replaces the contents with `row`. `map_entry(column, value)` returns `(weight, target)`.
    #[inline]
    pub fn load<V: Copy>(
        &mut self,
        row: SparseRow<V>,
        mut map_entry: impl FnMut(usize, V) -> (T, T),
    ) {
        let len = row.len();
        let padded_len = len + PADDING_ENTRIES;
        if self.columns.len() < padded_len {
            self.columns.resize(padded_len, 0);
            self.weights.resize(padded_len, T::zero());
            self.targets.resize(padded_len, T::zero());
        }
        self.len = len;
        // The columns of a `SparseRow` ascend, so the last is the maximum.
        let max_column = row.columns().last().copied();
        self.column_bound = max_column.map_or(0, |column| column as usize + 1);
        self.columns[..len].copy_from_slice(row.columns());
        self.columns[len..padded_len].fill(max_column.unwrap_or(0));
        self.weights[len..padded_len].fill(T::zero());
        self.targets[len..padded_len].fill(T::zero());
        let outputs = self.weights[..len].iter_mut().zip(&mut self.targets[..len]);
        let inputs = row.columns().iter().zip(row.values());
        for ((weight, target), (&column, &value)) in outputs.zip(inputs) {
            (*weight, *target) = map_entry(column as usize, value);
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn columns(&self) -> &[u32] {
        &self.columns[..self.len]
    }

    pub fn weights(&self) -> &[T] {
        &self.weights[..self.len]
    }

    pub fn targets(&self) -> &[T] {
        &self.targets[..self.len]
    }

    pub fn weights_and_targets_mut(&mut self) -> (&mut [T], &mut [T]) {
        (&mut self.weights[..self.len], &mut self.targets[..self.len])
    }

    /// The columns including padding; empty if there are no entries.
    #[inline(always)]
    pub(super) fn padded_columns(&self) -> &[u32] {
        &self.columns[..if self.len == 0 { 0 } else { self.len + PADDING_ENTRIES }]
    }

    /// An exclusive upper bound on [`Self::padded_columns`]. Unchecked gathers rely on it.
    #[inline(always)]
    pub(super) fn column_bound(&self) -> usize {
        self.column_bound
    }
}
