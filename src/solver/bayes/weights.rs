//! Row weights for ratings that are not independent evidence.
//!
//! A row's weight ω multiplies its ratings' influence on the other side, on the noise precision and
//! on the prior. The row itself is always fitted to all its ratings. Two kinds of row have ω < 1:
//! each of g duplicates has 1/g, and a constant rater has the probability of being a regular one.

use super::constant_raters::downweight_constant_raters;
use super::duplicates::find_duplicate_groups;
use super::layout::StateLayout;
use super::statistics::{RowProfile, StatisticsPass, create_rows};
use crate::error::Result;
use crate::runtime::Job;
use crate::solver::{Factors, RatingStore};
use crate::sparse::{Side, Sides, SparseRow, ValueSummary, count_preceding_nonzeros};

/// The weights of one side.
pub struct RowWeights {
    /// ω, in (0, 1].
    pub weights: Vec<f32>,
    /// Σ_j ω_j over the row's ratings; 0 for a row without ratings.
    pub effective_counts: Vec<f32>,
    /// A positive id that a row shares with its duplicates, or 0.
    pub duplicate_groups: Vec<u32>,
}

impl RowWeights {
    /// ω = 1 for every row.
    pub fn from_counts(counts: &[u32]) -> Self {
        Self {
            weights: vec![1.0; counts.len()],
            effective_counts: counts.iter().map(|&count| count as f32).collect(),
            duplicate_groups: vec![0; counts.len()],
        }
    }

    /// Stores the scalars of `row` in its `state`, if `layout` has columns for them.
    pub fn write_state(&self, row: usize, layout: StateLayout, state: &mut [f32]) {
        if layout.has_row_weights {
            state[layout.weight_column()] = self.weights[row];
            state[layout.effective_count_column()] = self.effective_counts[row];
            state[layout.duplicate_group_column()] = self.duplicate_groups[row] as f32;
        }
    }

    /// Each row's weight in the estimation of the prior: ω, less if the row has under one rating.
    pub fn compute_prior_weights(&self) -> Vec<f32> {
        let rows = self.weights.iter().zip(&self.effective_counts);
        rows.map(|(weight, count)| weight * count.min(1.0)).collect()
    }

    /// ω Σ_j ω_j for each row. Their sum is the effective number of ratings.
    pub fn compute_weighted_counts(&self) -> Vec<f32> {
        self.weights.iter().zip(&self.effective_counts).map(|(w, count)| w * count).collect()
    }
}

/// The weights of both sides, and `summary` with the weighted mean and standard deviation.
pub fn compute_row_weights(
    job: &Job,
    ratings: &dyn RatingStore,
    counts: &Sides<Vec<u32>>,
    summary: ValueSummary,
) -> Result<(Sides<RowWeights>, ValueSummary)> {
    let mut result = Sides::from_fn(|side| RowWeights::from_counts(&counts[side]));
    let tags = Sides::from_fn(|side| generate_tags(&counts[side]));
    let mut rows = create_rows(&tags, RowProfile::WIDTH)?;
    ratings.send_factors(job, &rows)?;
    let profiles = Sides::try_from_fn(|side| -> Result<Vec<_>> {
        StatisticsPass::Profile.run_and_fetch(job, ratings, side, &mut rows)?;
        Ok((0..counts[side].len()).map(|i| RowProfile::decode(rows[side].vectors.row(i))).collect())
    })?;
    drop(rows);
    for side in Side::BOTH {
        let groups = find_duplicate_groups(job, ratings, side, counts, &tags, &profiles[side])?;
        for (id, group) in (1..).zip(groups) {
            for &row in &group {
                result[side].weights[row] = (group.len() as f32).recip();
                result[side].duplicate_groups[row] = id;
            }
        }
    }
    downweight_constant_raters(&counts.user, &profiles.user, &mut result.user);
    if Side::BOTH.iter().all(|&side| result[side].weights.iter().all(|&weight| weight == 1.0)) {
        return Ok((result, summary));
    }

    let mut rows = create_rows(&Sides::from_fn(|side| result[side].weights.clone()), 1)?;
    ratings.send_factors(job, &rows)?;
    let (pass, mut sums) = (StatisticsPass::WeightedMoments { pivot: summary.mean }, [0.0; 2]);
    for side in Side::BOTH {
        sums = pass.run_and_fetch(job, ratings, side, &mut rows)?;
        let counts = result[side].effective_counts.iter_mut().enumerate();
        counts.for_each(|(row, count)| *count = rows[side].vectors.row(row)[0]);
    }
    let total = sum_as_f64(&result.user.compute_weighted_counts());
    let [shift, mean_square] = sums.map(|sum| sum / total);
    let std_dev = (mean_square - shift * shift).max(0.0).sqrt();
    Ok((result, ValueSummary { mean: summary.mean + shift, std_dev, ..summary }))
}

pub fn sum_as_f64(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value)).sum()
}

/// A distinct f32 for each row with ratings, whose bits the statistics passes hash.
fn generate_tags(counts: &[u32]) -> Vec<f32> {
    let keys = count_preceding_nonzeros(counts).into_iter();
    keys.map(|key| f32::from_bits(f32::MIN_POSITIVE.to_bits().wrapping_add(key))).collect()
}

/// A history with the weight of each entry in a fold-in.
pub struct WeightedHistory<'a> {
    pub entries: SparseRow<'a>,
    pub weights: Vec<f32>,
    /// The sum of `weights`.
    pub count: f32,
}

impl<'a> WeightedHistory<'a> {
    /// An entry has the weight ω of its fixed row. Duplicates instead share a weight of 1 among
    /// those of them that are in `entries`, so a rating of a single variant counts in full.
    pub fn new(entries: SparseRow<'a>, fixed: &Factors, layout: StateLayout) -> Self {
        let (states, columns) = (fixed.state.view(), entries.columns());
        let get_state = move |&column: &u32| states.row(column as usize);
        let weight_column = layout.weight_column();
        let mut weights: Vec<_> = match layout.has_row_weights {
            true => columns.iter().map(get_state).map(|state| state[weight_column]).collect(),
            false => vec![1.0; columns.len()],
        };
        // Every duplicate has ω < 1.
        if weights.iter().fold(true, |are_ones, &weight| are_ones & (weight == 1.0)) {
            return Self { entries, count: weights.len() as f32, weights };
        }
        let groups = columns.iter().map(|j| get_state(j)[layout.duplicate_group_column()] as u32);
        let mut duplicates: Vec<_> = groups.zip(0..).filter(|&(group, _)| group > 0).collect();
        duplicates.sort_unstable();
        for group in duplicates.chunk_by(|a, b| a.0 == b.0) {
            group
                .iter()
                .for_each(|&(_, index): &(_, usize)| weights[index] = (group.len() as f32).recip());
        }
        Self { entries, count: sum_as_f64(&weights) as f32, weights }
    }
}
