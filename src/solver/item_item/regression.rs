//! The weights of all targets' regressions, and one step of their coordinate descent.

use std::ops::Range;

use super::cooccurrence::CooccurrenceFactors;
use crate::archive::Archive;
use crate::error::Result;
use crate::kernel::{prefetch_sparse_row, sparse_dot};
use crate::runtime::{Job, chunk_ranges, partition_by_cost};
use crate::sparse::{Csr, RowProduct};

const RIDGE: f32 = 25.0;
const RIDGE_PER_USER: f32 = 1.0;

/// What the update of the weight b_j of target i needs.
pub struct CoordinateStep {
    /// j.
    pub source: usize,
    pub weight: f32,
    /// G_ij − (G b)_j.
    pub residual: f32,
    /// G_jj.
    pub diagonal: f32,
}

impl CoordinateStep {
    /// The new weight.
    #[inline]
    pub fn solve(self, user_counts: &[f32]) -> f32 {
        let Self { source, weight, residual, diagonal } = self;
        let ridge = RIDGE + RIDGE_PER_USER * user_counts[source];
        (weight + (residual - ridge * weight) / (diagonal + ridge)).max(0.0)
    }
}

pub struct Regression {
    /// For each target, the weights of its candidates.
    weights: Csr,
    /// For each source, its targets and its position among each target's candidates.
    positions: Csr,
}

impl Regression {
    /// Zero weights for the entries of `candidates`, which has a row for each target.
    pub fn new(job: &Job, mut candidates: Csr) -> Result<Self> {
        for target in 0..candidates.row_count() {
            let values = candidates.row_values_mut(target);
            (0u16..).zip(values).for_each(|(position, value)| *value = position.into());
        }
        let positions = candidates.transpose(job)?;
        candidates.values_mut().fill(0.0);
        Ok(Self { weights: candidates, positions })
    }

    /// The targets of `source`, with its weight in each.
    pub fn iter_targets(&self, source: usize) -> impl Iterator<Item = (u32, f32)> {
        self.positions.row(source).iter().map(|(target, position)| {
            (target, self.weights.row(target as usize).values()[position as usize])
        })
    }

    /// Each weight of `sources`, after its source.
    pub fn iter_weights(&self, sources: &[u32]) -> impl Iterator<Item = (usize, f32)> {
        let sources = sources.iter().map(|&source| source as usize);
        sources.flat_map(|source| self.iter_targets(source).map(move |entry| (source, entry.1)))
    }

    /// `weights` are in the order of [`Self::iter_weights`].
    pub fn set_weights(&mut self, sources: &[u32], weights: &[f32]) {
        let entries = sources.iter().flat_map(|&source| self.positions.row(source as usize).iter());
        for ((target, position), &weight) in entries.zip(weights) {
            self.weights.row_values_mut(target as usize)[position as usize] = weight;
        }
    }

    /// `transform` of the step of each of [`Self::iter_weights`].
    pub fn map_residuals(
        &self,
        job: &Job,
        cooccurrence: &CooccurrenceFactors,
        sources: &[u32],
        transform: impl Fn(CoordinateStep) -> f32 + Sync,
    ) -> Result<Vec<f32>> {
        const PREFETCH_DISTANCE: usize = 8;
        const MAX_UNIT_TARGETS: usize = 128;
        let Self { weights, positions } = self;
        // A target's dot product takes about half as long as adding up a user's history.
        let get_cost = |(source, targets): &(usize, Range<usize>)| {
            1 + targets.len() + 2 * cooccurrence.count_row_histories(*source)
        };
        // The targets of a stored row can be split among tasks at no cost.
        let split_targets = |source: usize| {
            let count = positions.row(source).len();
            let is_stored = cooccurrence.get_stored_row(source).is_some();
            let ranges = chunk_ranges(count, if is_stored { MAX_UNIT_TARGETS } else { count });
            ranges.map(move |targets| (source, targets))
        };
        let units: Vec<_> =
            sources.iter().flat_map(|&source| split_targets(source as usize)).collect();
        let costs = units.iter().map(get_cost);
        let task_cost = costs.clone().sum::<usize>() / (16 * job.thread_count());
        let results = job.try_map(partition_by_cost(costs, task_cost), |unit_indices| {
            let (mut product, mut results) = (RowProduct::new(cooccurrence)?, Vec::new());
            for (source, target_range) in units[unit_indices].iter().cloned() {
                // Looked up before the arithmetic, so that the cache misses overlap.
                let targets = positions.row(source).slice(target_range);
                let rows: Vec<_> =
                    targets.columns().iter().map(|&i| weights.row(i as usize)).collect();
                rows.iter().take(PREFETCH_DISTANCE).for_each(|&row| prefetch_sparse_row(row));
                let mut append_results = |gram_row: &[f32]| {
                    results.extend(targets.iter().enumerate().map(
                        |(index, (target, position))| {
                            let later_row = rows.get(index + PREFETCH_DISTANCE).copied();
                            prefetch_sparse_row(later_row.unwrap_or_default());
                            transform(CoordinateStep {
                                source,
                                weight: rows[index].values()[position as usize],
                                residual: gram_row[target as usize]
                                    - sparse_dot(rows[index], gram_row),
                                diagonal: gram_row[source],
                            })
                        },
                    ));
                };
                match cooccurrence.get_stored_row(source) {
                    Some(row) => append_results(row),
                    None => product
                        .with_dense_row(cooccurrence.iter_weighted_users(source), append_results),
                }
            }
            Ok(results)
        })?;
        Ok(results.concat())
    }

    pub fn to_archive(&self) -> Result<Archive<'static>> {
        let mut archive = Archive::default();
        for (name, matrix) in [("weights", &self.weights), ("positions", &self.positions)] {
            let mut child = Archive::default();
            child.insert_csr(matrix.try_clone()?);
            archive.insert_child(name, child);
        }
        Ok(archive)
    }

    pub fn from_archive(archive: &Archive, item_count: usize) -> Result<Self> {
        let read_matrix = |name| archive.get_child(name).get_csr(item_count);
        Ok(Self { weights: read_matrix("weights")?, positions: read_matrix("positions")? })
    }
}
