//! The Gram matrix Σ y yᵀ of one side: a sufficient statistic for the unobserved pairs of every
//! row of the opposite side.
//!
//! Every update runs this code, so it allocates no faer `Mat`: glibc cannot reuse the block of an
//! aligned request for an equal one, and the heap would grow by one matrix for each update.

use std::sync::OnceLock;

use super::confidence::RowWeights;
use crate::dense::{self, PaddedMatrix};
use crate::error::Result;
use crate::runtime::Job;
use crate::solver::Factors;

pub struct GramMatrix {
    pub matrix: PaddedMatrix,
    square_root_rows: OnceLock<Factors>,
}

impl GramMatrix {
    pub fn new(matrix: PaddedMatrix) -> Self {
        Self { matrix, square_root_rows: OnceLock::new() }
    }

    pub fn from_fn(size: usize, get_entry: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let mut matrix = PaddedMatrix::zeros(size, size)?;
        for row in 0..size {
            let entries = matrix.row_mut(row)[..size].iter_mut().enumerate();
            entries.for_each(|(column, entry)| *entry = get_entry(row, column) as f32);
        }
        Ok(Self::new(matrix))
    }

    /// The matrix with the terms of `old_rows` subtracted and those of `new_rows` added.
    pub fn replace_rows(&self, job: &Job, old_rows: &Factors, new_rows: &Factors) -> Result<Self> {
        let (removed, added) = (sum_active_rows(job, old_rows)?, sum_active_rows(job, new_rows)?);
        Self::from_fn(self.matrix.row_count(), |i, j| {
            f64::from(self.matrix.row(i)[j]) + added(i, j) - removed(i, j)
        })
    }

    /// The rows of a matrix R with RᵀR = Σ y yᵀ, with `state_width` columns of state. As entries
    /// with the target 0, they bring the whole Gram matrix into a row's problem.
    pub fn get_square_root_rows(&self, state_width: usize) -> Result<&Factors> {
        if let Some(rows) = self.square_root_rows.get() {
            return Ok(rows);
        }
        let size = self.matrix.row_count();
        let mut rows = Factors::zeros(size, size, state_width)?;
        write_cholesky_factor(&self.matrix, &mut rows.vectors);
        Ok(self.square_root_rows.get_or_init(|| rows))
    }
}

/// Writes R with RᵀR = `gram` into the zeroed `factor`, by Cholesky with diagonal pivoting. `gram`
/// may be singular, or slightly indefinite from rounding; the last rows then remain zero.
fn write_cholesky_factor(gram: &PaddedMatrix, factor: &mut PaddedMatrix) {
    /// A smaller fraction of a diagonal entry is within the rounding error of f32.
    const MIN_RESIDUAL_FRACTION: f64 = 1e-7;
    /// Smaller entries are flushed to zero: their products could be subnormal, which is slow.
    const MIN_MAGNITUDE: f64 = 1e-12;
    let size = gram.row_count();
    let get_row = |row: usize| gram.row(row)[..size].iter().map(|&value| f64::from(value));
    let mut residuals: Vec<f64> = (0..size).map(|j| gram.row(j)[j].max(0.0).into()).collect();
    let mut rows: Vec<Vec<f64>> = Vec::new();
    for index in 0..size {
        let is_significant =
            |&j: &usize| residuals[j] > MIN_RESIDUAL_FRACTION * f64::from(gram.row(j)[j].abs());
        let candidates = (0..size).filter(is_significant);
        let Some(pivot) = candidates.max_by(|&a, &b| residuals[a].total_cmp(&residuals[b])) else {
            return;
        };
        let mut row: Vec<f64> = get_row(pivot).collect();
        for previous in &rows {
            let scale = previous[pivot];
            row.iter_mut().zip(previous).for_each(|(entry, other)| *entry -= scale * other);
        }
        let pivot_root = residuals[pivot].sqrt();
        for ((entry, residual), output) in
            row.iter_mut().zip(&mut residuals).zip(factor.row_mut(index))
        {
            // The bound holds for a semidefinite matrix, and keeps rounding errors from growing.
            *entry = (entry.abs() / pivot_root).min(residual.sqrt()).copysign(*entry);
            *residual = (*residual - *entry * *entry).max(0.0);
            *output = if entry.abs() < MIN_MAGNITUDE { 0.0 } else { *entry as f32 };
        }
        residuals[pivot] = 0.0;
        rows.push(row);
    }
}

/// The rows that have a history. Cold-start rows are predictions, and are part of no Gram matrix.
pub fn find_active_rows(rows: &Factors) -> Vec<usize> {
    let is_active = |&row: &usize| RowWeights::from_state(rows.state.row(row)).weight > 0.0;
    (0..rows.row_count()).filter(is_active).collect()
}

/// Σ y yᵀ over the active rows.
fn sum_active_rows(job: &Job, rows: &Factors) -> Result<impl Fn(usize, usize) -> f64> {
    let active = rows.collect_rows(find_active_rows(rows).into_iter().map(|row| rows.row(row)))?;
    dense::compute_product_entries(job, &active.vectors, &active.vectors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn square_root_rows_reproduce_matrix_of_any_rank() {
        let get_value = |row: usize, j: usize| ((row * row + 3 * row * j + j * j) as f64).sin();
        for rank in [0, 1, 5, 40] {
            let get_entry = |i, j| (0..rank).map(|r| get_value(r, i) * get_value(r, j)).sum();
            let gram = GramMatrix::from_fn(20, get_entry).unwrap();
            let rows = &gram.get_square_root_rows(0).unwrap().vectors;
            let product = dense::multiply_transposed(&Job::default(), rows, rows).unwrap();
            for (i, j) in (0..400).map(|index| (index / 20, index % 20)) {
                assert!((product[(i, j)] - get_entry(i, j)).abs() < 1e-4);
            }
        }
    }
}
