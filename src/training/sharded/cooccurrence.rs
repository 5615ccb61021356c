//! The co-occurrence matrix G as a sum over shards. No process stores it.
//!
//! A residual of the item-item regression is linear in G, so the shards' residuals add up to that of
//! all users. Only the candidates are approximate: they are chosen among each shard's best.

use std::sync::Arc;

use super::histories::{add_vector, broadcast_vector};
use super::task::{ShardSet, Task};
use crate::archive::Archive;
use crate::error::Result;
use crate::runtime::Job;
use crate::solver::RowKeys;
use crate::solver::item_item::{Cooccurrence, CooccurrenceFactors, CoordinateStep, Regression};
use crate::sparse::{Csr, DuplicatePolicy, Ratings, Sides, SparseVector, keep_largest};

/// A shard proposes this many times the candidates that are needed.
const CANDIDATE_SURPLUS: usize = 4;
const MIN_PROPOSED_CANDIDATES: usize = 512;
/// Each update is an input of every later task, so after this many the regression is sent again.
const MAX_UPDATES: usize = 16;

pub(super) struct ShardedCooccurrence<'a, S: ShardSet> {
    shards: &'a S,
    weighting: S::Input,
    user_counts: Vec<f32>,
    diagonal: Vec<f32>,
    /// An earlier state of the regression.
    regression: Option<S::Input>,
    /// The new weights from the steps since then, oldest first.
    updates: Vec<S::Input>,
}

impl<'a, S: ShardSet> ShardedCooccurrence<'a, S> {
    pub fn new(shards: &'a S, user_lengths: Vec<u32>, keys: RowKeys, seed: u64) -> Result<Self> {
        let mut archive = Archive::default();
        archive.insert_vector("user_lengths", user_lengths);
        archive.insert_vector("user_keys", keys.user.to_vec());
        archive.insert_vector("item_keys", keys.item.to_vec());
        archive.insert_field("seed", seed)?;
        let weighting = shards.broadcast(archive)?;
        let [mut user_counts, mut diagonal] = [(); 2].map(|()| vec![0.0; keys.item.len()]);
        shards.for_each_result(Task::DescribeCooccurrence, &[&weighting], |result| {
            add_vector(&mut user_counts, result, "user_counts")?;
            add_vector(&mut diagonal, result, "diagonal")
        })?;
        let (regression, updates) = Default::default();
        Ok(Self { shards, weighting, user_counts, diagonal, regression, updates })
    }
}

impl<S: ShardSet> Cooccurrence for ShardedCooccurrence<'_, S> {
    fn user_counts(&self) -> &[f32] {
        &self.user_counts
    }

    fn select_candidates(&self, job: &Job, count: usize) -> Result<Csr> {
        let item_count = self.user_counts.len();
        let candidate_count = MIN_PROPOSED_CANDIDATES.max(CANDIDATE_SURPLUS * count);
        let add_scores = |matrices: &[&Csr], count| {
            Csr::from_fn(job, item_count, item_count, |target| {
                let entries = matrices.iter().flat_map(|matrix| matrix.row(target).iter());
                let sums = SparseVector::from_entries(entries.collect(), DuplicatePolicy::Sum);
                let mut entries = sums.as_row().iter().collect();
                keep_largest(&mut entries, count);
                entries
            })
        };
        let user_counts = broadcast_vector(self.shards, "user_counts", self.user_counts.clone())?;
        let (task, mut total) = (Task::SelectCandidates { candidate_count }, add_scores(&[], 0)?);
        self.shards.for_each_result(task, &[&self.weighting, &user_counts], |result| {
            let part = result.get_csr(item_count)?;
            add_scores(&[&total, &part], candidate_count).map(|sum| total = sum)
        })?;
        add_scores(&[&total], count)
    }

    fn compute_new_weights(
        &mut self,
        _: &Job,
        regression: &Regression,
        sources: &[u32],
    ) -> Result<Vec<f32>> {
        if self.regression.is_none() || self.updates.len() == MAX_UPDATES {
            self.updates.clear();
            self.regression = Some(self.shards.broadcast(regression.to_archive()?)?);
        }
        let inputs = [&self.weighting].into_iter().chain(&self.regression).chain(&self.updates);
        let mut residuals = vec![0.0; regression.iter_weights(sources).count()];
        let task = Task::ComputeResiduals { sources: sources.to_vec() };
        self.shards.for_each_result(task, &inputs.collect::<Vec<_>>(), |result| {
            add_vector(&mut residuals, result, "residuals")
        })?;
        let steps = regression.iter_weights(sources).zip(residuals);
        let new_weights: Vec<_> = steps
            .map(|((source, weight), residual)| {
                let diagonal = self.diagonal[source];
                CoordinateStep { source, weight, residual, diagonal }.solve(&self.user_counts)
            })
            .collect();

        let mut update = Archive::default();
        update.insert_vector("sources", sources.to_vec());
        update.insert_vector("weights", new_weights.clone());
        self.updates.push(self.shards.broadcast(update)?);
        Ok(new_weights)
    }
}

/// A shard's part of G, from the archive that [`ShardedCooccurrence::new`] broadcasts.
pub(super) fn read_cooccurrence(
    job: &Job,
    ratings: &Arc<Ratings>,
    weighting: &Archive,
) -> Result<CooccurrenceFactors> {
    let keys = Sides::try_from_fn(|side| {
        weighting.get_sized_vector(&format!("{side}_keys"), ratings[side].row_count())
    })?;
    let lengths = weighting.get_sized_vector("user_lengths", ratings.user.row_count())?;
    let keys = Sides::from_fn(|side| &keys[side][..]);
    CooccurrenceFactors::new(job, ratings, &lengths, keys, weighting.get_field("seed")?)
}

/// The current regression, from an `initial` state and the `updates` since.
pub(super) fn read_regression(
    initial: &Archive,
    updates: &[Archive],
    item_count: usize,
) -> Result<Regression> {
    let mut regression = Regression::from_archive(initial, item_count)?;
    for update in updates {
        regression.set_weights(&update.get_vector("sources")?, &update.get_vector("weights")?);
    }
    Ok(regression)
}
