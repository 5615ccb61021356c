//! Two sparse matrices whose product is the weighted co-occurrence matrix G of the items.
//!
//! The left one holds, by item, user weights that fall with the fourth root of the user's activity
//! and average 1. The right one holds ones by user. Long histories are sampled. Both share their
//! columns with the ratings, and together allocate at most 8 bytes for each entry.
//!
//! A fit reads every row of G several times. The rows of the most popular items cost the most, and
//! are computed once and stored, in 2 more bytes for each entry or in 16 MiB.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::error::Result;
use crate::memory::allocate_zeroed;
use crate::random::{Draw, retain_lowest_draws};
use crate::runtime::{Job, partition_by_cost, split_by_lengths};
use crate::solver::RowKeys;
use crate::sparse::{Csr, Ratings, RightOperand, RowProduct, count_preceding_nonzeros};

const RANDOM_STREAM: u64 = 0x11c5;

pub struct CooccurrenceFactors {
    ratings: Arc<Ratings>,
    /// For each entry by item; 0 where the entry is not in its user's sample.
    user_weights: Vec<f32>,
    by_user: SampledHistories,
    /// The number of each item's users, after sampling.
    pub user_counts: Vec<f32>,
    /// Dense rows of G, concatenated.
    stored_rows: Vec<f32>,
    /// For each item, the index of its row among `stored_rows`.
    stored_indices: Vec<Option<u32>>,
}

impl CooccurrenceFactors {
    /// `lengths` has the history length of every user, including any that `ratings` lacks.
    pub fn new(
        job: &Job,
        ratings: &Arc<Ratings>,
        lengths: &[u32],
        keys: RowKeys,
        seed: u64,
    ) -> Result<Self> {
        let by_user =
            SampledHistories::new(job, &ratings.user, compute_max_length(lengths), keys, seed)?;
        let lengths = lengths.iter().map(|&length| by_user.max_length.min(length as usize));
        let activity_weights: Vec<_> =
            lengths.clone().map(|length| (length.max(1) as f32).sqrt().sqrt().recip()).collect();
        let weighted_lengths = lengths.clone().zip(&activity_weights);
        let weight_sum: f64 =
            weighted_lengths.map(|(length, &weight)| length as f64 * f64::from(weight)).sum();
        let scale = (lengths.sum::<usize>() as f64 / weight_sum) as f32;
        let user_weights =
            ratings.item.map_values(job, |item, user, _| match by_user.get_sample(user) {
                Some(sample) if sample.binary_search(&(item as u32)).is_err() => 0.0,
                _ => scale * activity_weights[user],
            })?;
        let count_users = |item| {
            let weights = ratings.item.row_with_values(&user_weights, item).values().iter();
            weights.filter(|&&weight| weight > 0.0).count() as f32
        };
        let user_counts = job
            .map(ratings.item.partition_rows(), |items| items.map(count_users).collect::<Vec<_>>())?
            .concat();
        let mut factors = Self {
            ratings: ratings.clone(),
            user_weights,
            by_user,
            stored_rows: Vec::new(),
            stored_indices: vec![None; user_counts.len()],
            user_counts,
        };
        factors.store_popular_rows(job)?;
        Ok(factors)
    }

    fn store_popular_rows(&mut self, job: &Job) -> Result<()> {
        const MIN_STORED_VALUES: usize = 1 << 22;
        const TASK_COUNT: usize = 256;
        let (item_count, user_rows) = (self.column_count().max(1), &self.ratings.user);
        let get_cost = |&item: &usize| self.user_counts[item] as usize;
        // A row with fewer terms than columns is computed about as fast as it is read.
        let mean_length = user_rows.entry_count() / user_rows.row_count().max(1);
        let mut items: Vec<_> = (0..self.column_count())
            .filter(|item| get_cost(item) * mean_length >= item_count)
            .collect();
        items.sort_by_key(|item| Reverse(get_cost(item)));
        items.truncate((user_rows.entry_count() / 2).max(MIN_STORED_VALUES) / item_count);

        let mut rows = allocate_zeroed(items.len() * item_count)?;
        let costs = items.iter().map(get_cost);
        let ranges = partition_by_cost(costs.clone(), costs.sum::<usize>() / TASK_COUNT);
        let blocks =
            split_by_lengths(&mut rows, ranges.iter().map(|range| range.len() * item_count));
        job.try_map(ranges.iter().cloned().zip(blocks), |(range, block)| {
            let mut product = RowProduct::new(self)?;
            for (&item, output) in items[range].iter().zip(block.chunks_exact_mut(item_count)) {
                product.with_dense_row(self.iter_weighted_users(item), |row| {
                    output.copy_from_slice(row)
                });
            }
            Ok(())
        })?;
        self.stored_rows = rows;
        (0..).zip(items).for_each(|(index, item)| self.stored_indices[item] = Some(index));
        Ok(())
    }

    /// Row `item` of G, if it is stored.
    pub fn get_stored_row(&self, item: usize) -> Option<&[f32]> {
        let (index, item_count) = (self.stored_indices[item]? as usize, self.column_count());
        Some(&self.stored_rows[index * item_count..][..item_count])
    }

    /// The number of histories that reading row `item` of G has to add up.
    pub fn count_row_histories(&self, item: usize) -> usize {
        if self.stored_indices[item].is_some() { 0 } else { self.user_counts[item] as usize }
    }

    /// G_jj for each item j.
    pub fn compute_diagonal(&self) -> Vec<f32> {
        let sum_weights = |item| self.iter_weighted_users(item).map(|(_, weight)| weight).sum();
        (0..self.column_count()).map(sum_weights).collect()
    }

    /// A row of the left matrix.
    #[inline]
    pub fn iter_weighted_users(&self, item: usize) -> impl Iterator<Item = (u32, f32)> + Clone {
        let row = self.ratings.item.row_with_values(&self.user_weights, item);
        row.iter().filter(|&(_, weight)| weight > 0.0)
    }
}

impl RightOperand for CooccurrenceFactors {
    fn column_count(&self) -> usize {
        self.ratings.item.row_count()
    }

    #[inline]
    fn iter_row(&self, user: usize) -> impl ExactSizeIterator<Item = (u32, f32)> {
        let sample = self.by_user.get_sample(user);
        let items = sample.unwrap_or_else(|| self.ratings.user.row(user).columns());
        items.iter().map(|&item| (item, 1.0))
    }
}

struct SampledHistories {
    max_length: usize,
    /// `max_length` ascending items of each longer history. As one allocation, they return to the
    /// operating system when freed.
    samples: Vec<u32>,
    /// For each user, the number of earlier users with a sample; then the total.
    sample_offsets: Vec<u32>,
}

impl SampledHistories {
    fn new(
        job: &Job,
        histories: &Csr,
        max_length: usize,
        keys: RowKeys,
        seed: u64,
    ) -> Result<Self> {
        let lengths = histories.row_lengths();
        let is_sampled: Vec<_> =
            lengths.iter().map(|&n| u32::from(n as usize > max_length)).chain([0]).collect();
        let sample_offsets = count_preceding_nonzeros(&is_sampled);
        let mut samples = allocate_zeroed(sample_offsets[lengths.len()] as usize * max_length)?;
        let sampled_users = (0..lengths.len()).filter(|&user| is_sampled[user] > 0);
        job.map(sampled_users.zip(samples.chunks_mut(max_length)), |(user, sample)| {
            let mut items = histories.row(user).columns().to_vec();
            let draw = Draw::new(seed, RANDOM_STREAM).derive(keys.user[user]);
            retain_lowest_draws(&mut items, max_length, |&item| {
                draw.derive(keys.item[item as usize])
            });
            sample.copy_from_slice(&items);
            sample.sort_unstable();
        })?;
        Ok(Self { max_length, samples, sample_offsets })
    }

    /// `None` if the user's whole history is used.
    #[inline]
    fn get_sample(&self, user: usize) -> Option<&[u32]> {
        let [start, end] = [user, user + 1].map(|index| self.sample_offsets[index] as usize);
        (start < end).then(|| &self.samples[start * self.max_length..end * self.max_length])
    }
}

/// The history length limit that keeps Σ length², and so the work, proportional to the data.
fn compute_max_length(lengths: &[u32]) -> usize {
    let mut lengths: Vec<_> = lengths.iter().map(|&length| length as usize).collect();
    let mut pair_budget = (64 * lengths.iter().sum::<usize>()).max(1 << 27);
    lengths.sort_unstable();
    for (rank, &length) in lengths.iter().enumerate() {
        let max_length = (pair_budget / (lengths.len() - rank)).isqrt();
        if length > max_length {
            return max_length;
        }
        pair_budget -= length * length;
    }
    usize::MAX
}
