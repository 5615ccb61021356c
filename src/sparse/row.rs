//! Sparse rows, borrowed and owned.
//!
//! Invariant: column indices strictly ascend. The kernels' unchecked gathers rely on this, so the
//! fields are private to `sparse`, and every constructor there upholds it.

use std::ops::Range;

use super::DuplicatePolicy;
use crate::real::Real;

#[derive(Clone, Copy, Default)]
pub struct SparseRow<'a, T = f32> {
    pub(super) columns: &'a [u32],
    pub(super) values: &'a [T],
}

impl<'a, T: Copy> SparseRow<'a, T> {
    /// Panics unless `columns` strictly ascends and has the length of `values`.
    pub fn new(columns: &'a [u32], values: &'a [T]) -> Self {
        assert!(columns.len() == values.len() && is_strictly_ascending(columns));
        Self { columns, values }
    }

    pub fn columns(&self) -> &'a [u32] {
        self.columns
    }

    pub fn values(&self) -> &'a [T] {
        self.values
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { columns: &self.columns[range.clone()], values: &self.values[range] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, T)> + Clone + use<'a, T> {
        self.columns.iter().copied().zip(self.values.iter().copied())
    }
}

impl<T: Real> SparseRow<'_, T> {
    /// The mean of the values, or `None` for an empty row.
    pub fn mean(&self) -> Option<f64> {
        let sum: f64 = self.values.iter().map(|value| value.widen()).sum();
        (!self.is_empty()).then(|| sum / self.len() as f64)
    }
}

/// Does not short-circuit, so that the loop vectorizes.
pub(super) fn is_strictly_ascending(columns: &[u32]) -> bool {
    columns.iter().zip(columns.iter().skip(1)).fold(true, |result, (a, b)| result & (a < b))
}

/// The owned form of [`SparseRow`].
#[derive(Clone, Default)]
pub struct SparseVector {
    columns: Vec<u32>,
    values: Vec<f32>,
}

impl SparseVector {
    /// Sorts `entries` by column. `policy` merges the entries of one column in input order.
    pub fn from_entries(mut entries: Vec<(u32, f32)>, policy: DuplicatePolicy) -> Self {
        entries.sort_by_key(|&(column, _)| column);
        entries.dedup_by(|(column, value), (previous_column, previous_value)| {
            let is_duplicate = column == previous_column;
            if is_duplicate {
                *previous_value = policy.merge(*previous_value, *value);
            }
            is_duplicate
        });
        let (columns, values) = entries.into_iter().unzip();
        Self { columns, values }
    }

    /// Returns the union of `base` and `self`. Where both have a column, `policy` merges the
    /// values, with that of `self` as the later one.
    pub fn merge_into(&self, base: SparseRow, policy: DuplicatePolicy) -> Self {
        let capacity = base.len() + self.columns.len();
        let (mut columns, mut values) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut start = 0;
        for (column, value) in self.as_row().iter() {
            let end =
                start + base.columns[start..].partition_point(|&base_column| base_column < column);
            columns.extend_from_slice(&base.columns[start..end]);
            values.extend_from_slice(&base.values[start..end]);
            let is_duplicate = base.columns.get(end) == Some(&column);
            columns.push(column);
            values.push(if is_duplicate { policy.merge(base.values[end], value) } else { value });
            start = end + usize::from(is_duplicate);
        }
        columns.extend_from_slice(&base.columns[start..]);
        values.extend_from_slice(&base.values[start..]);
        Self { columns, values }
    }

    pub fn as_row(&self) -> SparseRow<'_> {
        SparseRow { columns: &self.columns, values: &self.values }
    }
}
