//! Predictions for pairs and for whole matrices.

use ndarray::{Array2, ArrayViewMut2, Axis};

use super::output::OutputTransform;
use super::snapshot::Model;
use crate::dense::{self, PaddedMatrix};
use crate::error::{Result, ensure};
use crate::ids::UNKNOWN_INDEX;
use crate::memory;
use crate::runtime::{Job, chunk_ranges};
use crate::scoring::Scorer;
use crate::sparse::Side;

/// The number of users whose state a scorer prepares at once.
pub(super) const USER_BATCH_SIZE: usize = 6;

impl Model {
    pub fn predict(&self, job: &Job, users: &[u32], items: &[u32]) -> Result<Vec<f64>> {
        let scorer = self.scorer();
        let predict_pair = |user, item| self.output.transform_score(scorer.score_pair(user, item));
        if scorer.has_user_state() {
            return map_pairs_by_user(job, &scorer, users, items, predict_pair);
        }
        map_pairs(job, &scorer, users, items, predict_pair)
    }

    /// Whether the solver estimates the variance that [`Self::predict_std`] needs.
    pub fn has_variances(&self) -> bool {
        self.factors.predict_variance(UNKNOWN_INDEX, UNKNOWN_INDEX).is_some()
    }

    /// The standard deviation of a new rating around each prediction.
    pub fn predict_std(&self, job: &Job, users: &[u32], items: &[u32]) -> Result<Vec<f64>> {
        ensure!(self.has_variances(), "the model's solver does not estimate variances");
        let (_, scale) = self.output.offset_and_scale();
        map_pairs(job, &self.scorer(), users, items, |user, item| {
            scale * f64::from(self.factors.predict_variance(user, item).unwrap_or_default()).sqrt()
        })
    }

    /// A row for each of `users` and a column for each of `items`.
    pub fn predict_matrix(&self, job: &Job, users: &[u32], items: &[u32]) -> Result<Array2<f32>> {
        let scorer = self.scorer();
        if !scorer.has_sparse_scores() {
            return compute_dense_scores(job, &scorer, users, items, self.output);
        }
        if scorer.has_user_state() && users.len() > USER_BATCH_SIZE {
            let mut matrix = allocate_matrix(users.len(), items.len())?;
            let bands = matrix.axis_chunks_iter_mut(Axis(0), USER_BATCH_SIZE);
            job.try_map(users.chunks(USER_BATCH_SIZE).zip(bands), |(users, mut band)| {
                self.predict_matrix(&Job::default(), users, items).map(|rows| band.assign(&rows))
            })?;
            return Ok(matrix);
        }
        scorer.prepare_users(users);
        let mut matrix = compute_dense_scores(job, &scorer, users, items, OutputTransform::Score)?;
        let mut item_columns: Vec<(u32, usize)> = items.iter().copied().zip(0..).collect();
        item_columns.sort_unstable();
        let bands = matrix.axis_chunks_iter_mut(Axis(0), USER_BATCH_SIZE);
        job.try_map(users.chunks(USER_BATCH_SIZE).zip(bands), |(users, mut band)| {
            let mut sums = memory::allocate_zeroed(self.histories.shape().item)?;
            for (&user, row) in users.iter().zip(band.rows_mut()) {
                let scores = row.into_slice().expect("rows are contiguous");
                for (item, score) in scorer.sum_sparse_scores(user, &mut sums) {
                    let start = item_columns.partition_point(|entry| entry.0 < item);
                    let matches = item_columns[start..].iter().take_while(|entry| entry.0 == item);
                    matches.for_each(|&(_, column)| scores[column] += score);
                }
                self.output.transform_in_place(scores);
            }
            Ok(())
        })?;
        scorer.release_users(users);
        Ok(matrix)
    }
}

fn map_pairs(
    job: &Job,
    scorer: &Scorer,
    users: &[u32],
    items: &[u32],
    compute_value: impl Fn(u32, u32) -> f64 + Sync,
) -> Result<Vec<f64>> {
    const TASK_SIZE: usize = 4096;
    const PREFETCH_DISTANCE: usize = 16;
    let pair_count = users.len();
    ensure!(items.len() == pair_count, "got {pair_count} users but {} items", items.len());
    let mut values = memory::allocate_zeroed(pair_count)?;
    let tasks = chunk_ranges(pair_count, TASK_SIZE).zip(values.chunks_mut(TASK_SIZE));
    job.map(tasks, |(pairs, values)| {
        for (pair, value) in pairs.zip(values) {
            let later_pair = pair + PREFETCH_DISTANCE;
            if later_pair < pair_count {
                scorer.prefetch_pair(users[later_pair], items[later_pair]);
            }
            *value = compute_value(users[pair], items[pair]);
        }
    })?;
    Ok(values)
}

/// [`map_pairs`] in an order that visits each user once.
fn map_pairs_by_user(
    job: &Job,
    scorer: &Scorer,
    users: &[u32],
    items: &[u32],
    compute_value: impl Fn(u32, u32) -> f64 + Sync,
) -> Result<Vec<f64>> {
    let pair_count = users.len();
    ensure!(items.len() == pair_count, "got {pair_count} users but {} items", items.len());
    let mut pairs: Vec<usize> = (0..pair_count).collect();
    pairs.sort_unstable_by_key(|&pair| users[pair]);
    let groups: Vec<_> = pairs.chunk_by(|&a, &b| users[a] == users[b]).collect();
    let batches = job.map(groups.chunks(USER_BATCH_SIZE), |groups| -> Vec<f64> {
        let batch_users: Vec<_> = groups.iter().map(|group| users[group[0]]).collect();
        scorer.prepare_users(&batch_users);
        let pairs = groups.iter().copied().flatten();
        let values = pairs.map(|&pair| compute_value(users[pair], items[pair])).collect();
        scorer.release_users(&batch_users);
        values
    })?;
    let mut values = memory::allocate_zeroed(pair_count)?;
    pairs.iter().zip(batches.iter().flatten()).for_each(|(&pair, &value)| values[pair] = value);
    Ok(values)
}

pub(super) fn allocate_matrix(row_count: usize, column_count: usize) -> Result<Array2<f32>> {
    let values = memory::allocate_zeroed(row_count.saturating_mul(column_count))?;
    Ok(Array2::from_shape_vec((row_count, column_count), values)
        .expect("the length is the product of the dimensions"))
}

/// `output` of q_u · y_i plus both biases, for every pair.
fn compute_dense_scores(
    job: &Job,
    scorer: &Scorer,
    users: &[u32],
    items: &[u32],
    output: OutputTransform,
) -> Result<Array2<f32>> {
    /// A block stays in the cache, and is large enough to amortize copying its vectors.
    const BLOCK_USERS: usize = 256;
    const BLOCK_ITEMS: usize = 768;
    let mut matrix = allocate_matrix(users.len(), items.len())?;
    let mut row_bands: Vec<_> = matrix.axis_chunks_iter_mut(Axis(0), BLOCK_USERS).collect();
    let mut blocks = Vec::new();
    for (users, band) in users.chunks(BLOCK_USERS).zip(&mut row_bands) {
        let columns =
            items.chunks(BLOCK_ITEMS).zip(band.axis_chunks_iter_mut(Axis(1), BLOCK_ITEMS));
        blocks.extend(columns.map(|(items, block)| (users, items, block)));
    }
    // Threads that start far apart do not wait on the same page fault.
    let stride = blocks.len().div_ceil(job.thread_count()).max(1);
    let mut blocks: Vec<_> = blocks.into_iter().enumerate().collect();
    blocks.sort_by_key(|(block_index, _)| block_index % stride);
    job.try_map(blocks, |(_, (users, items, block))| {
        fill_block(scorer, users, items, output, block)
    })?;
    Ok(matrix)
}

fn fill_block(
    scorer: &Scorer,
    users: &[u32],
    items: &[u32],
    output: OutputTransform,
    mut block: ArrayViewMut2<f32>,
) -> Result<()> {
    let gather_side = |side: Side, indices: &[u32]| -> Result<(PaddedMatrix, Vec<f32>)> {
        let mut vectors = PaddedMatrix::zeros(indices.len(), scorer.factor_count())?;
        for (position, &index) in indices.iter().enumerate() {
            scorer.write_vector(side, index, vectors.row_mut(position));
        }
        Ok((vectors, indices.iter().map(|&index| scorer.get_bias(side, index)).collect()))
    };
    let (user_vectors, user_biases) = gather_side(Side::User, users)?;
    let (item_vectors, item_biases) = gather_side(Side::Item, items)?;
    let mut dot_products = memory::allocate_zeroed(block.len())?;
    dense::compute_dot_products(&user_vectors, &item_vectors, &mut dot_products);
    let rows = dot_products.chunks(items.len()).zip(user_biases).zip(block.rows_mut());
    for ((dot_products, user_bias), row) in rows {
        let scores = row.into_slice().expect("rows are contiguous");
        for (score, (dot_product, item_bias)) in
            scores.iter_mut().zip(dot_products.iter().zip(&item_biases))
        {
            *score = dot_product + item_bias + user_bias;
        }
        output.transform_in_place(scores);
    }
    Ok(())
}
