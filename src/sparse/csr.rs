//! A matrix in compressed sparse row (CSR) format. Each row upholds the [`SparseRow`] invariant.

use std::ops::Range;

use super::row::{SparseRow, is_strictly_ascending};
use crate::error::{Result, ensure};
use crate::real::Real;
use crate::runtime::partition_by_cost;

pub struct Csr<T = f32> {
    /// Row r has the entries `offsets[r]..offsets[r + 1]` of `columns` and `values`.
    pub(super) offsets: Vec<usize>,
    pub(super) columns: Vec<u32>,
    pub(super) values: Vec<T>,
    pub(super) column_count: usize,
}

impl<T: Real> Csr<T> {
    /// Validates the arrays, which may be untrusted.
    pub fn new(
        offsets: Vec<usize>,
        columns: Vec<u32>,
        values: Vec<T>,
        column_count: usize,
    ) -> Result<Self> {
        let entry_count = columns.len();
        ensure!(
            values.len() == entry_count,
            "a sparse matrix has {entry_count} column indices but {} values",
            values.len()
        );
        ensure!(
            offsets.first() == Some(&0)
                && offsets.is_sorted()
                && offsets.last() == Some(&entry_count),
            "the offsets of a sparse matrix must ascend from 0 to its entry count, {entry_count}"
        );
        let matrix = Self { offsets, columns, values, column_count };
        for (row_index, row) in matrix.iter().enumerate() {
            let is_in_bounds =
                row.columns.last().is_none_or(|&last| (last as usize) < column_count);
            ensure!(
                is_strictly_ascending(row.columns) && is_in_bounds,
                "the column indices in row {row_index} of a sparse matrix must strictly ascend and \
                 be less than {column_count}"
            );
            let is_finite =
                row.values.iter().fold(true, |result, value| result & value.is_finite());
            ensure!(is_finite, "row {row_index} of a sparse matrix has a non-finite value");
        }
        Ok(matrix)
    }

    /// Returns `(offsets, columns, values)`.
    pub fn into_parts(self) -> (Vec<usize>, Vec<u32>, Vec<T>) {
        (self.offsets, self.columns, self.values)
    }

    pub fn row_count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn column_count(&self) -> usize {
        self.column_count
    }

    pub fn entry_count(&self) -> usize {
        self.columns.len()
    }

    /// The number of entries in each row.
    pub fn row_lengths(&self) -> Vec<u32> {
        self.offsets.windows(2).map(|bounds| (bounds[1] - bounds[0]) as u32).collect()
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    #[inline]
    pub fn row(&self, index: usize) -> SparseRow<'_, T> {
        self.row_with_values(&self.values, index)
    }

    /// Returns a row whose values come from `values`, an array parallel to [`Self::values`].
    #[inline]
    pub fn row_with_values<'a>(&'a self, values: &'a [T], index: usize) -> SparseRow<'a, T> {
        let entries = self.offsets[index]..self.offsets[index + 1];
        SparseRow { columns: &self.columns[entries.clone()], values: &values[entries] }
    }

    #[inline]
    pub fn row_values_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.values[self.offsets[index]..self.offsets[index + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = SparseRow<'_, T>> + Clone {
        (0..self.row_count()).map(|index| self.row(index))
    }

    /// Splits the rows into ranges of about equal cost, independent of the thread count.
    pub fn partition_rows(&self) -> Vec<Range<usize>> {
        const ROW_COST: usize = 16;
        let total_cost = self.entry_count() + ROW_COST * self.row_count();
        self.partition_by_cost(ROW_COST, (total_cost / 32).clamp(2 << 10, 32 << 10))
    }

    /// Ends a range as soon as it reaches `target_cost`. Each row costs `row_cost` plus its length.
    pub(super) fn partition_by_cost(
        &self,
        row_cost: usize,
        target_cost: usize,
    ) -> Vec<Range<usize>> {
        let costs = self.offsets.windows(2).map(|bounds| bounds[1] - bounds[0] + row_cost);
        partition_by_cost(costs, target_cost)
    }
}
