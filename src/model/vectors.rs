//! The dense part of the ranking score as one inner product, for an external index:
//!
//! ```text
//! [q_u, 1, user_bias(u)] · [y_i, item_bias(i), 1]
//! ```

use ndarray::{Array2, Axis};

use super::predict::{USER_BATCH_SIZE, allocate_matrix};
use super::snapshot::Model;
use crate::error::Result;
use crate::runtime::Job;
use crate::sparse::Side;

const BIAS_COLUMN_COUNT: usize = 2;

impl Model {
    /// A row for each of `indices`. Products are in the caller's units, before clipping or the
    /// sigmoid. The output's scale and offset are part of the queries.
    pub fn export_vectors(&self, job: &Job, side: Side, indices: &[u32]) -> Result<Array2<f32>> {
        let scorer = self.ranking_scorer();
        let columns: Vec<_> = scorer.list_unpadded_columns().collect();
        let (offset, scale) = self.output.offset_and_scale();
        let mut matrix = allocate_matrix(indices.len(), columns.len() + BIAS_COLUMN_COUNT)?;
        let bands = matrix.axis_chunks_iter_mut(Axis(0), USER_BATCH_SIZE);
        job.map(indices.chunks(USER_BATCH_SIZE).zip(bands), |(indices, mut band)| {
            let users = if side == Side::User { indices } else { &[] };
            scorer.prepare_users(users);
            let mut vector = vec![0.0; scorer.padded_length()];
            for (&index, mut row) in indices.iter().zip(band.rows_mut()) {
                scorer.write_vector(side, index, &mut vector);
                let bias = scorer.get_bias(side, index);
                let (multiplier, bias_columns) = match side {
                    Side::User => (scale, [scale, offset + scale * f64::from(bias)]),
                    Side::Item => (1.0, [bias.into(), 1.0]),
                };
                let values = columns.iter().map(|&column| multiplier * f64::from(vector[column]));
                for (cell, value) in row.iter_mut().zip(values.chain(bias_columns)) {
                    *cell = value as f32;
                }
            }
            scorer.release_users(users);
        })?;
        Ok(matrix)
    }
}
