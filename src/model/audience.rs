//! The best users for items.

use std::sync::Arc;

use ndarray::Axis;

use super::output::OutputTransform;
use super::score_bounds::ScoreBounds;
use super::snapshot::Model;
use crate::error::{Result, ensure};
use crate::memory;
use crate::rank::{RankedLists, keep_best_entries};
use crate::runtime::Job;
use crate::sparse::Side;

/// The most scores that are in memory at one time.
const MAX_BLOCK_SCORES: usize = 1 << 21;
/// Up to this many items, each is treated alone. With more, each user's sparse scores are summed.
const MAX_PAIRWISE_ITEMS: usize = 8;
const ITEMS_PER_TASK: usize = 16;
/// The number of users whose bounds are checked and who are then scored in parallel.
const CANDIDATE_BATCH_SIZE: usize = 192;

impl Model {
    /// For each of `items`, the `n` of the distinct `users` with the highest ranking score.
    pub fn recommend_users(
        &self,
        job: &Job,
        items: &[u32],
        users: &[u32],
        n: usize,
        exclude_seen: bool,
    ) -> Result<RankedLists> {
        ensure!(n > 0, "n must be at least 1");
        if exclude_seen {
            self.histories.ensure_complete_rows(Side::User, users)?;
        }
        let n = n.min(users.len());
        memory::ensure_available(items.len().saturating_mul(n).saturating_mul(64))?;
        let ranking_model = Self { output: OutputTransform::Score, ..self.with_relevance_scores() };
        let request = AudienceRequest { model: &ranking_model, users, n, exclude_seen };
        let audiences = match ranking_model.find_score_bounds(items.len()) {
            Some(bounds) => {
                let search = |&item: &u32| request.search_with_bounds(job, &bounds, item);
                items.iter().map(search).collect::<Result<_>>()?
            }
            None => request.score_all_pairs(job, items)?,
        };

        let (mut lists, mut pair_items) = (RankedLists::default(), Vec::new());
        for (&item, Audience { mut entries, .. }) in items.iter().zip(audiences) {
            keep_best_entries(&mut entries, n);
            lists.lengths.push(entries.len() as u32);
            lists.indices.extend(entries.iter().map(|&(user, _)| user));
            pair_items.resize(lists.indices.len(), item);
        }
        lists.scores = self.predict(job, &lists.indices, &pair_items)?;
        Ok(lists)
    }

    /// `None` if scoring every pair is as fast, or if the bounds do not fit in memory.
    fn find_score_bounds(&self, item_count: usize) -> Option<Arc<ScoreBounds>> {
        let horizon = self.horizon().filter(|_| item_count <= MAX_PAIRWISE_ITEMS)?;
        self.index_cache.get_score_bounds((horizon, self.history_version), &self.scorer()).ok()
    }

    /// A row for each of `users` and a column for each of `items`.
    fn score_block(&self, job: &Job, users: &[u32], items: &[u32]) -> Result<ndarray::Array2<f32>> {
        if items.len() > MAX_PAIRWISE_ITEMS {
            return self.predict_matrix(job, users, items);
        }
        let pair_users: Vec<_> = users.iter().flat_map(|&u| items.iter().map(move |_| u)).collect();
        let scores = self.predict(job, &pair_users, &items.repeat(users.len()))?;
        let get_score = |(row, column)| scores[row * items.len() + column] as f32;
        Ok(ndarray::Array2::from_shape_fn((users.len(), items.len()), get_score))
    }
}

struct AudienceRequest<'a> {
    /// Its predictions are the ranking scores.
    model: &'a Model,
    users: &'a [u32],
    n: usize,
    exclude_seen: bool,
}

impl AudienceRequest<'_> {
    fn is_allowed(&self, user: u32, item: u32) -> bool {
        let histories = &self.model.histories;
        !(self.exclude_seen && histories.contains_pair(user, item)
            || histories.is_disliked(user, item))
    }

    fn score_all_pairs(&self, job: &Job, items: &[u32]) -> Result<Vec<Audience>> {
        let mut audiences = vec![Audience::default(); items.len()];
        for block in self.users.chunks((MAX_BLOCK_SCORES / items.len().max(1)).max(1)) {
            let scores = self.model.score_block(job, block, items)?;
            let columns = scores.axis_chunks_iter(Axis(1), ITEMS_PER_TASK);
            let tasks = items.chunks(ITEMS_PER_TASK).zip(audiences.chunks_mut(ITEMS_PER_TASK));
            job.map(tasks.zip(columns), |((items, audiences), scores)| {
                for (&user, row) in block.iter().zip(scores.rows()) {
                    for ((&item, audience), &score) in items.iter().zip(&mut *audiences).zip(row) {
                        if audience.reaches_threshold(score) && self.is_allowed(user, item) {
                            audience.push_user(user, score, self.n);
                        }
                    }
                }
            })?;
        }
        Ok(audiences)
    }

    /// Scores the users in descending order of their bounds, until no other can be among the best.
    fn search_with_bounds(&self, job: &Job, bounds: &ScoreBounds, item: u32) -> Result<Audience> {
        let mut candidates = bounds.compute_bounds(job, &self.model.scorer(), self.users, item)?;
        keep_best_entries(&mut candidates, self.users.len());
        let (mut candidates, mut audience) = (candidates.into_iter(), Audience::default());
        loop {
            let users: Vec<_> = (candidates.by_ref())
                .take_while(|&(_, bound)| audience.reaches_threshold(bound))
                .map(|(user, _)| user)
                .filter(|&user| self.is_allowed(user, item))
                .take(CANDIDATE_BATCH_SIZE.max(self.n))
                .collect();
            if users.is_empty() {
                return Ok(audience);
            }
            let scores = self.model.score_block(job, &users, &[item])?;
            audience.entries.extend(users.into_iter().zip(scores.iter().map(|score| score + 0.0)));
            audience.keep_best_users(self.n);
        }
    }
}

/// The users that may be among the best of one item.
#[derive(Clone, Default)]
struct Audience {
    entries: Vec<(u32, f32)>,
    /// A lower bound on the n-th best score.
    threshold: Option<f32>,
}

impl Audience {
    fn reaches_threshold(&self, score: f32) -> bool {
        self.threshold.is_none_or(|threshold| score >= threshold)
    }

    fn push_user(&mut self, user: u32, score: f32, n: usize) {
        self.entries.push((user, score + 0.0));
        if self.entries.len() > 2 * n {
            self.keep_best_users(n);
        }
    }

    fn keep_best_users(&mut self, n: usize) {
        keep_best_entries(&mut self.entries, n);
        self.threshold = self.entries.get(n - 1).map(|&(_, score)| score);
    }
}
