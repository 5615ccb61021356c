//! Products of tall matrices and symmetric eigendecomposition, using faer. Products are split into
//! row blocks by shape alone, so results do not depend on the thread count.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use ndarray::{Axis, concatenate};

use super::{PaddedMatrix, pad_to_cache_line};
use crate::error::{Error, Result};
use crate::memory::allocate_zeroed;
use crate::runtime::{Job, chunk_ranges};

const BLOCK_ROWS: usize = 1024;

/// The rows in each task of a row-wise operation. A matrix that is worth spreading over many cores
/// gets at least 96 tasks.
fn choose_task_rows(row_count: usize) -> usize {
    if row_count < 8 * BLOCK_ROWS { BLOCK_ROWS } else { (row_count / 96).min(BLOCK_ROWS) }
}

impl PaddedMatrix {
    /// A faer view without the padding.
    pub fn as_matrix(&self) -> MatRef<'_, f32> {
        MatRef::from_row_major_slice(self.values(), self.row_count(), self.padded_width())
            .subcols(0, self.column_count())
    }

    /// `self` and `right` side by side. They must have the same number of rows.
    pub fn append_columns(&self, right: &Self) -> Result<Self> {
        let joined = concatenate(Axis(1), &[self.as_array(), right.as_array()]);
        Self::from_array(joined.map_err(|error| Error::Invalid(error.to_string()))?.view())
    }

    /// The first `left_count` columns, and the others.
    pub fn split_columns(&self, left_count: usize) -> Result<(Self, Self)> {
        let (left, right) = self.as_array().split_at(Axis(1), left_count);
        Ok((Self::from_array(left)?, Self::from_array(right)?))
    }

    /// Calls `update_row(row_index, row)` for each padded row, in parallel.
    pub fn for_each_row(
        &mut self,
        job: &Job,
        update_row: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<()> {
        let (width, task_rows) = (self.padded_width().max(1), choose_task_rows(self.row_count()));
        let blocks = self.values_mut().chunks_mut(task_rows * width).enumerate();
        job.map(blocks, |(block_index, block)| {
            for (row_in_block, row) in block.chunks_exact_mut(width).enumerate() {
                update_row(block_index * task_rows + row_in_block, row);
            }
        })?;
        Ok(())
    }
}

/// Sets the row-major `output` to `left * rightᵀ`, on the calling thread.
pub fn compute_dot_products(left: &PaddedMatrix, right: &PaddedMatrix, output: &mut [f32]) {
    let output = MatMut::from_row_major_slice_mut(output, left.row_count(), right.row_count());
    matmul(output, Accum::Replace, left.as_matrix(), right.as_matrix().transpose(), 1.0, Par::Seq);
}

/// Returns `left * right`.
pub fn multiply(job: &Job, left: &PaddedMatrix, right: MatRef<f32>) -> Result<PaddedMatrix> {
    let mut product = PaddedMatrix::zeros(left.row_count(), right.ncols())?;
    add_product(job, 1.0, left, right, &mut product)?;
    Ok(product)
}

/// `output += scale * left * right`.
pub fn add_product(
    job: &Job,
    scale: f32,
    left: &PaddedMatrix,
    right: MatRef<f32>,
    output: &mut PaddedMatrix,
) -> Result<()> {
    let (width, task_rows) = (output.padded_width(), choose_task_rows(left.row_count()));
    let blocks = output.values_mut().chunks_mut((task_rows * width).max(1));
    job.map(chunk_ranges(left.row_count(), task_rows).zip(blocks), |(rows, block)| {
        let block = MatMut::from_row_major_slice_mut(block, rows.len(), width);
        let left = left.as_matrix().subrows(rows.start, rows.len());
        matmul(block.subcols_mut(0, right.ncols()), Accum::Add, left, right, scale, Par::Seq);
    })?;
    Ok(())
}

/// Returns `leftᵀ * right`.
pub fn multiply_transposed(
    job: &Job,
    left: &PaddedMatrix,
    right: &PaddedMatrix,
) -> Result<Mat<f64>> {
    let get_entry = compute_product_entries(job, left, right)?;
    Ok(Mat::from_fn(left.column_count(), right.column_count(), get_entry))
}

/// The function from (i, j) to that entry of `leftᵀ * right`. Each row block is multiplied in f32,
/// and the blocks are summed in f64.
pub fn compute_product_entries(
    job: &Job,
    left: &PaddedMatrix,
    right: &PaddedMatrix,
) -> Result<impl Fn(usize, usize) -> f64 + use<>> {
    /// Bounds the memory of the partial products.
    const MAX_FULL_BLOCKS: usize = 96;
    const SUM_TASK_ENTRIES: usize = 1 << 12;
    let (row_count, column_count) = (left.column_count(), right.column_count());
    // A block with few rows for its width would spend its time on the partial product.
    let block_rows = choose_task_rows(left.row_count())
        .max(left.row_count() / MAX_FULL_BLOCKS)
        .max(BLOCK_ROWS.min(2 * column_count));
    let blocks = chunk_ranges(left.row_count(), block_rows);
    let transposed_products = job.try_map(blocks, |rows| {
        let [left, right] =
            [left, right].map(|matrix| matrix.as_matrix().subrows(rows.start, rows.len()));
        let mut product = PaddedMatrix::zeros(column_count, row_count)?;
        let height = product.padded_width();
        let output =
            MatMut::from_column_major_slice_mut(product.values_mut(), height, column_count)
                .subrows_mut(0, row_count);
        matmul(output, Accum::Replace, left.transpose(), right, 1.0, Par::Seq);
        Ok(product)
    })?;
    let height = pad_to_cache_line::<f32>(row_count);
    let mut sums = allocate_zeroed::<f64>(height * column_count)?;
    job.map(sums.chunks_mut(SUM_TASK_ENTRIES).enumerate(), |(index, sums)| {
        for product in &transposed_products {
            let terms = &product.values()[index * SUM_TASK_ENTRIES..];
            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += f64::from(term));
        }
    })?;
    Ok(move |i: usize, j: usize| sums[j * height + i])
}

/// `matrix = matrix * transform`, where `transform` is square.
pub fn multiply_in_place(
    job: &Job,
    matrix: &mut PaddedMatrix,
    transform: MatRef<f32>,
) -> Result<()> {
    /// Small enough for a block and its copy to stay in the cache.
    const COPY_ROWS: usize = 256;
    let (column_count, width) = (matrix.column_count(), matrix.padded_width());
    let task_rows = choose_task_rows(matrix.row_count());
    job.map(matrix.values_mut().chunks_mut(task_rows * width), |task_values| {
        let mut copy = Vec::with_capacity(COPY_ROWS * width);
        for block in task_values.chunks_mut(COPY_ROWS * width) {
            copy.clear();
            copy.extend_from_slice(block);
            let row_count = block.len() / width;
            let input =
                MatRef::from_row_major_slice(&copy, row_count, width).subcols(0, column_count);
            let output = MatMut::from_row_major_slice_mut(block, row_count, width)
                .subcols_mut(0, column_count);
            matmul(output, Accum::Replace, input, transform, 1.0, Par::Seq);
        }
    })?;
    Ok(())
}

/// Returns the eigenvalues of the symmetric `matrix` in descending order, and the matching
/// eigenvectors as columns.
pub fn decompose_symmetric(matrix: &Mat<f64>) -> Result<(Vec<f64>, Mat<f64>)> {
    let decomposition = matrix.self_adjoint_eigen(faer::Side::Lower).map_err(|_| {
        Error::Invalid("the eigendecomposition failed because the factors overflowed".into())
    })?;
    let eigenvalues = decomposition.S().column_vector().iter().rev().copied().collect();
    Ok((eigenvalues, decomposition.U().reverse_cols().to_owned()))
}

/// [`decompose_symmetric`] of a Gram matrix, in f32 and with negative eigenvalues clamped to 0.
pub struct GramEigen {
    pub values: Vec<f32>,
    pub vectors: Mat<f32>,
}

impl GramEigen {
    pub fn new(gram: &Mat<f64>) -> Result<Self> {
        /// Smaller elements are flushed to zero: their products could be subnormal, which is slow.
        const MIN_MAGNITUDE: f64 = 1e-12;
        let (values, vectors) = decompose_symmetric(gram)
            .map_err(|error| Error::Invalid(format!("{error}; raise regularization")))?;
        let to_f32 = |value: f64| if value.abs() < MIN_MAGNITUDE { 0.0 } else { value as f32 };
        Ok(Self {
            values: values.iter().map(|value| value.max(0.0) as f32).collect(),
            vectors: Mat::from_fn(gram.nrows(), gram.ncols(), |i, j| to_f32(vectors[(i, j)])),
        })
    }
}
