//! A sparse, non-negative ridge regression of each target item on a few candidate source items.
//!
//! With G the weighted co-occurrence matrix and n_j the user count of item j, the weights b of
//! target i minimize
//!
//! ```text
//! ½ bᵀ G b − Σ_j G_ij b_j + ½ Σ_j (RIDGE + RIDGE_PER_USER n_j) b_j²,   b ≥ 0
//! ```
//!
//! by coordinate descent. G is not stored whole: a sweep reads its row j once, and uses it to
//! update b_j of every target that has j as a candidate.

use std::sync::Arc;

use super::cooccurrence::CooccurrenceFactors;
use super::regression::Regression;
use super::settings::ItemItemSettings;
use crate::error::Result;
use crate::runtime::{Job, chunk_ranges};
use crate::solver::RowKeys;
use crate::sparse::{Csr, Ratings, RowProduct, keep_largest};

/// Above this item count, targets with a single user get no candidates. Each would cost as much as
/// any other target, for weights too small to lift it into a list.
const LARGE_CATALOG_SIZE: usize = 1 << 16;
/// The sources of one batch are updated simultaneously, so few may share a target: with 16 batches
/// the steps overshoot on dense data.
const BATCH_COUNT: usize = 64;
/// A target's weights are scaled by its user count to this power.
const POPULARITY_EXPONENT: f32 = -0.15;

/// The matrix G, in this process or as a sum over shards.
pub trait Cooccurrence {
    fn user_counts(&self) -> &[f32];

    /// See [`select_candidates`].
    fn select_candidates(&self, job: &Job, count: usize) -> Result<Csr>;

    /// One coordinate step for each of [`Regression::iter_weights`]. The caller stores the results
    /// in `regression` before the next call.
    fn compute_new_weights(
        &mut self,
        job: &Job,
        regression: &Regression,
        sources: &[u32],
    ) -> Result<Vec<f32>>;
}

impl Cooccurrence for CooccurrenceFactors {
    fn user_counts(&self) -> &[f32] {
        &self.user_counts
    }

    fn select_candidates(&self, job: &Job, count: usize) -> Result<Csr> {
        select_candidates(job, self, &self.user_counts, count)
    }

    fn compute_new_weights(
        &mut self,
        job: &Job,
        regression: &Regression,
        sources: &[u32],
    ) -> Result<Vec<f32>> {
        regression.map_residuals(job, self, sources, |step| step.solve(&self.user_counts))
    }
}

/// Row j holds what source item j adds to the scores of other items.
pub fn fit_item_item_weights(
    job: &Job,
    ratings: &Arc<Ratings>,
    keys: RowKeys,
    settings: ItemItemSettings,
    seed: u64,
) -> Result<Csr> {
    let lengths = ratings.user.row_lengths();
    let cooccurrence = CooccurrenceFactors::new(job, ratings, &lengths, keys, seed)?;
    fit_regressions(job, cooccurrence, keys.item, settings)
}

/// [`fit_item_item_weights`] for any G.
pub fn fit_regressions(
    job: &Job,
    mut cooccurrence: impl Cooccurrence,
    item_keys: &[u32],
    settings: ItemItemSettings,
) -> Result<Csr> {
    let candidates = cooccurrence.select_candidates(job, settings.candidates_per_target)?;
    let mut regression = Regression::new(job, candidates)?;
    let mut batches = vec![Vec::new(); BATCH_COUNT];
    for (source, &key) in (0..).zip(item_keys) {
        batches[key as usize % BATCH_COUNT].push(source);
    }
    // The longest tasks of a batch start first.
    let user_counts = cooccurrence.user_counts();
    for sources in &mut batches {
        sources.sort_by(|&a: &u32, &b| user_counts[b as usize].total_cmp(&user_counts[a as usize]));
    }
    batches.retain(|sources| !sources.is_empty());
    for sources in (0..settings.sweep_count).flat_map(|_| &batches) {
        let new_weights = cooccurrence.compute_new_weights(job, &regression, sources)?;
        regression.set_weights(sources, &new_weights);
    }

    let user_counts = cooccurrence.user_counts().iter();
    let scales: Vec<_> = user_counts.map(|n| n.max(1.0).powf(POPULARITY_EXPONENT)).collect();
    drop(cooccurrence);
    Csr::from_fn(job, scales.len(), scales.len(), |source| {
        let to_entry = |(target, weight): (u32, f32)| {
            (weight > 1e-9)
                .then(|| (target, weight.powf(settings.weight_exponent) * scales[target as usize]))
        };
        let mut entries = regression.iter_targets(source).filter_map(to_entry).collect();
        keep_largest(&mut entries, settings.max_weights_per_source);
        entries
    })
}

/// For each target i, the sources j with the largest G_ij / √n_j, with those values. `user_counts`
/// has n.
pub fn select_candidates(
    job: &Job,
    cooccurrence: &CooccurrenceFactors,
    user_counts: &[f32],
    candidate_count: usize,
) -> Result<Csr> {
    let item_count = user_counts.len();
    let scales: Vec<_> = user_counts.iter().map(|count| count.sqrt().recip()).collect();
    let tasks = chunk_ranges(item_count, item_count.div_ceil(32 * job.thread_count()));
    let rows = job.try_map(tasks, |targets| {
        let mut product = RowProduct::new(cooccurrence)?;
        let select_sources = |target: usize| {
            job.check_cancelled()?;
            if item_count > LARGE_CATALOG_SIZE && user_counts[target] < 2.0 {
                return Ok(Vec::new());
            }
            let mut entries = match cooccurrence.get_stored_row(target) {
                Some(row) => (0..).zip(row.iter().copied()).filter(|entry| entry.1 > 0.0).collect(),
                None => product.compute_nonzeros(cooccurrence.iter_weighted_users(target)),
            };
            entries.retain(|&(source, _)| source as usize != target);
            entries.iter_mut().for_each(|(source, value)| *value *= scales[*source as usize]);
            keep_largest(&mut entries, candidate_count);
            entries.sort_unstable_by_key(|&(source, _)| source);
            entries.shrink_to_fit();
            Ok(entries)
        };
        targets.map(select_sources).collect::<Result<Vec<_>>>()
    })?;
    Csr::from_row_entries(rows.iter().flatten(), item_count)
}
