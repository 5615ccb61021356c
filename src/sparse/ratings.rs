//! A rating matrix together with its transpose.

use std::ops::Range;

use super::counting_sort::{EntrySource, RowOrder, choose_partition_size, sort_into_rows};
use super::{Csr, Side, Sides};
use crate::error::Result;
use crate::real::Real;
use crate::runtime::Job;

/// The same entries in two matrices: one with a row per user, and one with a row per item.
pub type Ratings<T = f32> = Sides<Csr<T>>;

impl<T: Real> Ratings<T> {
    /// `matrix` has one row per index of `side`.
    pub fn from_rows(job: &Job, side: Side, matrix: Csr<T>) -> Result<Self> {
        let transposed = matrix.transpose(job)?;
        Ok(match side {
            Side::User => Self { user: matrix, item: transposed },
            Side::Item => Self { user: transposed, item: matrix },
        })
    }
}

impl<T: Real> Csr<T> {
    pub fn transpose(&self, job: &Job) -> Result<Self> {
        let row_ranges = self.partition_by_cost(0, choose_partition_size(self.entry_count()));
        let partitions: Vec<_> =
            row_ranges.into_iter().map(|rows| TransposedRows { matrix: self, rows }).collect();
        let (offsets, columns, values) =
            sort_into_rows(job, &partitions, self.column_count, RowOrder::INPUT)?;
        Ok(Self { offsets, columns, values, column_count: self.row_count() })
    }
}

/// The entries in a range of rows, with their row and column indices swapped.
struct TransposedRows<'a, T> {
    matrix: &'a Csr<T>,
    rows: Range<usize>,
}

impl<T: Real> EntrySource<u32, T> for TransposedRows<'_, T> {
    fn row_indices(&self) -> &[u32] {
        let Csr { offsets, columns, .. } = self.matrix;
        &columns[offsets[self.rows.start]..offsets[self.rows.end]]
    }

    fn load_entries(&self) -> impl Fn(usize) -> (u32, T) {
        let Csr { offsets, values, .. } = self.matrix;
        let values = &values[offsets[self.rows.start]..offsets[self.rows.end]];
        let mut columns = Vec::with_capacity(values.len());
        for index in self.rows.clone() {
            columns.extend(std::iter::repeat_n(index as u32, offsets[index + 1] - offsets[index]));
        }
        move |index| (columns[index], values[index])
    }
}
