//! The product of a sparse row and a sparse matrix, computed in a dense accumulator.

use super::Csr;
use crate::error::Result;
use crate::memory::allocate_zeroed;

/// The `(column, value)` entries of the left operand.
pub trait LeftRow: Iterator<Item = (u32, f32)> + Clone {}
impl<T: Iterator<Item = (u32, f32)> + Clone> LeftRow for T {}

/// A sparse matrix that can be read by row.
pub trait RightOperand {
    fn column_count(&self) -> usize;
    fn iter_row(&self, row_index: usize) -> impl ExactSizeIterator<Item = (u32, f32)>;
}

impl RightOperand for Csr {
    fn column_count(&self) -> usize {
        self.column_count
    }

    #[inline]
    fn iter_row(&self, row_index: usize) -> impl ExactSizeIterator<Item = (u32, f32)> {
        self.row(row_index).iter()
    }
}

/// Computes `left * right` for many rows `left`. All values of both operands must be non-negative.
pub struct RowProduct<'a, R> {
    right: &'a R,
    /// One sum per column of `right`; all zero between calls.
    accumulator: Vec<f32>,
}

impl<'a, R: RightOperand> RowProduct<'a, R> {
    pub fn new(right: &'a R) -> Result<Self> {
        Ok(Self { right, accumulator: allocate_zeroed(right.column_count())? })
    }

    /// Calls `consume` with `left * right` as a dense row.
    pub fn with_dense_row<T>(
        &mut self,
        left: impl LeftRow,
        consume: impl FnOnce(&[f32]) -> T,
    ) -> T {
        let term_count = self.accumulate_terms(left.clone());
        let result = consume(&self.accumulator);
        if term_count > self.accumulator.len() / 16 {
            self.accumulator.fill(0.0);
        } else {
            self.visit_touched_columns(left, |_, sum| *sum = 0.0);
        }
        result
    }

    /// Returns the nonzero entries of `left * right`, in unspecified order.
    pub fn compute_nonzeros(&mut self, left: impl LeftRow) -> Vec<(u32, f32)> {
        let term_count = self.accumulate_terms(left.clone());
        let mut entries = vec![(0, 0.0); term_count.min(self.accumulator.len()) + 1];
        let mut nonzero_count = 0;
        // Branchless, because a branch on `sum` would often be mispredicted.
        let mut drain_column = |column: u32, sum: &mut f32| {
            entries[nonzero_count] = (column, *sum);
            nonzero_count += usize::from(std::mem::take(sum) > 0.0);
        };
        if term_count > self.accumulator.len() / 4 {
            (0..).zip(&mut self.accumulator).for_each(|(column, sum)| drain_column(column, sum));
        } else {
            self.visit_touched_columns(left, drain_column);
        }
        entries.truncate(nonzero_count);
        entries
    }

    /// Adds `left * right` to the accumulator, and returns the number of terms added.
    fn accumulate_terms(&mut self, left: impl LeftRow) -> usize {
        let (sums, mut term_count) = (self.accumulator.as_mut_slice(), 0);
        for (row_index, weight) in left {
            let row = self.right.iter_row(row_index as usize);
            term_count += row.len();
            row.for_each(|(column, value)| sums[column as usize] += weight * value);
        }
        term_count
    }

    /// Calls `visit(column, sum)` once per term of `left * right`, so a column may repeat.
    fn visit_touched_columns(&mut self, left: impl LeftRow, mut visit: impl FnMut(u32, &mut f32)) {
        for (row_index, _) in left {
            for (column, _) in self.right.iter_row(row_index as usize) {
                visit(column, &mut self.accumulator[column as usize]);
            }
        }
    }
}

/// Keeps the `count` entries with the largest values, which must be non-negative. On a tie, the
/// lower column is kept.
pub fn keep_largest(entries: &mut Vec<(u32, f32)>, count: usize) {
    if entries.len() > count {
        // The bit patterns of non-negative floats have the same order as their values.
        entries.select_nth_unstable_by_key(count, |&(column, value)| {
            u64::from(!value.to_bits()) << 32 | u64::from(column)
        });
        entries.truncate(count);
    }
}
