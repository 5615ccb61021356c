//! A half-step: solving every row of one side while the other side's factors stay fixed.

use super::{Factors, RowMut};
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::{
    GatherTable, RowSystem, SolveMethod, TableView, prefetch_vector_ahead, prefetch_vectors,
};
use crate::runtime::Job;
use crate::sparse::{Csr, Side, SparseRow};

/// Fixed vectors up to this total size are assumed to stay in the cache, and are not prefetched.
const CACHE_BYTES: usize = 1 << 20;
const PREFETCH_DISTANCE_ROWS: usize = 4;

/// The data for consecutive rows of one side: either all rows or one shard.
#[derive(Clone, Copy)]
pub struct RowBlock<'a> {
    pub side: Side,
    /// The block's entries. Each column is a row index of `fixed_factors`.
    pub matrix: &'a Csr,
    /// Parallel to `matrix.values()`. Implicit ALS reads its confidences from here.
    pub values: &'a [f32],
    /// The prior mean of each row, for the steps that use one.
    pub prior_means: Option<&'a PaddedMatrix>,
    /// The factors of the other side.
    pub fixed_factors: &'a Factors,
}

impl<'a> RowBlock<'a> {
    /// The fixed side's vectors, for solving the block's rows by `method`. Only an inexact method
    /// may read them rounded.
    pub fn build_gather_table(&self, job: &Job, method: SolveMethod) -> Result<GatherTable<'a>> {
        let is_inexact = matches!(method, SolveMethod::Inexact { .. });
        let gather_count = if is_inexact { self.matrix.entry_count() } else { 0 };
        GatherTable::new(job, self.fixed_factors.vectors.view(), gather_count)
    }
}

/// The parts of the fixed side that a half-step prefetches.
#[derive(Clone, Copy)]
pub struct FixedRows<'a> {
    pub vectors: TableView<'a>,
    pub bias: &'a [f32],
}

impl<'a> From<&'a Factors> for FixedRows<'a> {
    fn from(factors: &'a Factors) -> Self {
        Self { vectors: factors.vectors.view().into(), bias: &factors.bias }
    }
}

/// Two sums over the rows of a half-step. Each kind of step documents their meaning.
pub type StepSums = [f64; 2];

/// Calls `solve_row(row_index, entries, row, system, accumulator)` for each row of `matrix`, in
/// parallel. Returns one accumulator per task, in an order that is independent of the thread count.
#[track_caller]
pub fn run_half_step<'a, Accumulator: Default + Send>(
    job: &Job,
    matrix: &Csr,
    factors: &mut Factors,
    fixed_rows: impl Into<FixedRows<'a>>,
    solve_row: impl Fn(usize, SparseRow, &mut RowMut, &mut RowSystem, &mut Accumulator) + Sync,
) -> Result<Vec<Accumulator>> {
    assert_eq!(matrix.row_count(), factors.row_count());
    let (row_ranges, factor_count) = (matrix.partition_rows(), factors.vectors.column_count());
    let FixedRows { vectors: fixed_vectors, bias: fixed_biases } = fixed_rows.into();
    let exceeds_cache = fixed_vectors.count_stored_bytes() > CACHE_BYTES;
    job.try_map(factors.split_mut(&row_ranges), |rows| {
        let (mut system, mut accumulator) = (RowSystem::new(factor_count)?, Accumulator::default());
        for (row_index, mut row) in rows {
            job.check_cancelled()?;
            if exceeds_cache && row_index + 1 < matrix.row_count() {
                let next_columns = matrix.row(row_index + 1).columns();
                prefetch_vectors(fixed_vectors, fixed_biases, next_columns);
            }
            prefetch_vector_ahead(row.vector, PREFETCH_DISTANCE_ROWS);
            solve_row(row_index, matrix.row(row_index), &mut row, &mut system, &mut accumulator);
        }
        Ok(accumulator)
    })
}
