//! The product of the 0/1 sparsity pattern of a sparse matrix and a dense matrix.

use super::{Entries, GatherTable, add_weighted_rows};
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::runtime::{Job, split_by_lengths};
use crate::sparse::Csr;

impl Csr {
    /// Returns the matrix whose row r is `row_scales[r]` times the sum of the rows of `dense` at
    /// the columns of row r.
    pub fn multiply_pattern(
        &self,
        job: &Job,
        dense: &PaddedMatrix,
        row_scales: &[f32],
    ) -> Result<PaddedMatrix> {
        let mut product = PaddedMatrix::zeros(self.row_count(), dense.column_count())?;
        let table = GatherTable::new(job, dense.view(), self.entry_count())?;
        let (row_ranges, width) = (self.partition_rows(), product.padded_width());
        let lengths = row_ranges.iter().map(|rows| rows.len() * width);
        let output_blocks = split_by_lengths(product.values_mut(), lengths);
        job.map(row_ranges.iter().cloned().zip(output_blocks), |(rows, output_block)| {
            let mut entries = Entries::default();
            for (row_index, sum) in rows.zip(output_block.chunks_exact_mut(width)) {
                let scale = row_scales[row_index];
                entries.load(self.row(row_index), |_, _| (scale, 0.0));
                add_weighted_rows(table.view(), &entries, sum);
            }
        })?;
        Ok(product)
    }
}
