//! The item-item term, as in SLIM: Σ_j √s_uj × w_ji over the items j of the user's history, where
//! s_uj = log2(1 + value_uj / the geometric mean of the user's positive values). A negative value
//! is a dislike. That of a choice model replaces √s_uj itself.

use std::sync::Arc;

use super::item_weights::{ItemWeights, MAX_WEIGHT};
use super::negative_feedback::{ITEM_ITEM_WEIGHT, compute_strength};
use super::term::{Attribution, HistoryUpdate, ScoreTerm, StoredTerm};
use crate::archive::Archive;
use crate::error::{Result, ensure};
use crate::history::{Erasure, HistoryStore, Selection};
use crate::overlay::Overlay;
use crate::rank::SparseScores;
use crate::runtime::{Job, chunk_ranges};
use crate::solver::implicit_als::compute_geometric_mean;
use crate::sparse::{Csr, CsrBuilder, Side};

#[derive(Clone)]
pub struct ItemItemTerm {
    weights: ItemWeights,
    /// The geometric mean of each user's values, cached so that a pair's cost does not follow the
    /// length of the history.
    fitted_means: Arc<[f32]>,
    changed_means: Overlay<f32>,
}

impl ItemItemTerm {
    pub const KIND: &str = "item_item";

    /// Row j of `weights` holds w_ji for each target item i.
    pub fn new(job: &Job, weights: Csr, histories: &HistoryStore) -> Result<Self> {
        let shape = histories.shape();
        let (row_count, column_count) = (weights.row_count(), weights.column_count());
        ensure!(
            row_count == column_count && row_count <= shape.item,
            "the item-item weights have shape ({row_count}, {column_count}) for {} items",
            shape.item
        );
        ensure!(
            weights.values().iter().all(|weight| (0.0..=MAX_WEIGHT).contains(weight)),
            "item-item weights must be from 0 to {MAX_WEIGHT:e}"
        );
        let means = job.map(chunk_ranges(shape.user, 1024), |users| -> Vec<_> {
            let histories = users.map(|user| histories.get(Side::User, user as u32));
            histories.map(compute_geometric_mean).collect()
        })?;
        Ok(Self {
            weights: ItemWeights::new(job, weights)?,
            fitted_means: means.concat().into(),
            changed_means: Overlay::default(),
        })
    }

    pub fn from_archive(job: &Job, archive: &Archive, histories: &HistoryStore) -> Result<Self> {
        let row_count = archive.get_offsets()?.len().saturating_sub(1);
        let mut term = Self::new(job, archive.get_csr(row_count)?, histories)?;
        let fitted_item_count: Option<usize> = archive.get_field("fitted_item_count")?;
        term.weights.fitted_item_count = fitted_item_count.unwrap_or(row_count).min(row_count);
        Ok(term)
    }

    /// Multiplies every weight by `scale`. The term must not have been cloned.
    pub fn scale_weights(&mut self, scale: f32) {
        self.weights.scale_values(scale);
    }

    pub(super) fn weights(&self) -> &ItemWeights {
        &self.weights
    }

    pub(super) fn update_user_means(&self, update: &HistoryUpdate) -> Self {
        let mut term = self.clone();
        for &user in &update.changed_indices.user {
            let mean = compute_geometric_mean(update.histories.get(Side::User, user));
            term.changed_means.insert_row(user, mean);
        }
        term
    }

    /// See [`StoredTerm::select_rows`].
    pub(super) fn copy_selected_rows(
        &self,
        job: &Job,
        selection: &Selection,
        histories: &HistoryStore,
        erasure: Option<&Erasure>,
    ) -> Result<Self> {
        let items = selection.get_old_indices(Side::Item);
        let weights = Csr::from_fn(job, items.len(), items.len(), |new_source| {
            let source = items[new_source];
            let select_entry = |(target, weight)| {
                let new_target = selection.get_new_index(Side::Item, target)?;
                let is_erased = erasure.is_some_and(|e| e.is_exclusive_pair(source, target));
                (!is_erased).then_some((new_target, weight))
            };
            self.weights.get_targets(source).iter().filter_map(select_entry).collect()
        })?;
        let mut term = Self::new(job, weights, histories)?;
        term.weights.fitted_item_count =
            items.partition_point(|&item| (item as usize) < self.weights.fitted_item_count);
        Ok(term)
    }

    /// The function from a value in the history of `user` to √s_uj.
    #[inline]
    fn get_value_transform(&self, histories: &HistoryStore, user: u32) -> impl Fn(f32) -> f32 {
        let mean = self.changed_means.get(user).or_else(|| self.fitted_means.get(user as usize));
        let mean = mean.copied().unwrap_or(1.0);
        let allows_dislikes = histories.allows_dislikes();
        move |value| match value {
            0.0.. => compute_strength(value, mean),
            _ if allows_dislikes => -ITEM_ITEM_WEIGHT * compute_strength(value, mean),
            _ => value,
        }
    }

    /// Calls `visit(position, contribution)` for each position of `history` with a weight to `item`.
    #[inline]
    fn for_each_contribution(
        &self,
        histories: &HistoryStore,
        user: u32,
        item: u32,
        mut visit: impl FnMut(usize, f32),
    ) {
        let (history, sources) = (histories.get(Side::User, user), self.weights.get_sources(item));
        let mut visit_match = |position: usize, weight: f32| {
            let transform = self.get_value_transform(histories, user);
            visit(position, transform(history.values()[position]) * weight);
        };
        // Each entry of the shorter row is looked up in the longer one.
        if history.len() < sources.len() {
            for (position, source) in history.columns().iter().enumerate() {
                if let Ok(source_index) = sources.columns().binary_search(source) {
                    visit_match(position, sources.values()[source_index]);
                }
            }
        } else {
            for (source, weight) in sources.iter() {
                if let Ok(position) = history.columns().binary_search(&source) {
                    visit_match(position, weight);
                }
            }
        }
    }
}

impl ScoreTerm for ItemItemTerm {
    fn has_sparse_scores(&self) -> bool {
        true
    }

    fn add_sparse_scores<'a>(
        &'a self,
        histories: &HistoryStore,
        user: u32,
        weight: f32,
        scores: &mut SparseScores<'a>,
    ) {
        let transform = self.get_value_transform(histories, user);
        let history = histories.get(Side::User, user).iter();
        scores.add_rows(
            history.map(|(source, value)| {
                (weight * transform(value), self.weights.get_targets(source))
            }),
        );
    }

    fn score_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> f32 {
        let mut score = 0.0;
        self.for_each_contribution(histories, user, item, |_, contribution| score += contribution);
        score
    }

    fn explain_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> Result<Attribution> {
        let history = histories.get(Side::User, user);
        let mut contributions = vec![0.0; history.len()];
        self.for_each_contribution(histories, user, item, |position, contribution| {
            contributions[position] = contribution;
        });
        Ok(Attribution { contributions, ..Default::default() })
    }
}

impl StoredTerm for ItemItemTerm {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    /// Only the weights to items that were added after the fit change.
    fn apply_update(&self, job: &Job, update: &HistoryUpdate) -> Result<Arc<dyn StoredTerm>> {
        let mut term = self.update_user_means(update);
        term.weights.update_new_targets(job, update)?;
        Ok(Arc::new(term))
    }

    fn select_rows(
        &self,
        job: &Job,
        selection: &Selection,
        histories: &HistoryStore,
        erasure: Option<&Erasure>,
    ) -> Result<Arc<dyn StoredTerm>> {
        Ok(Arc::new(self.copy_selected_rows(job, selection, histories, erasure)?))
    }

    fn to_archive(&self, histories: &HistoryStore) -> Result<Archive<'static>> {
        let item_count = self.weights.count_linked_items(histories.shape().item);
        let rows = (0..item_count as u32).map(|source| self.weights.get_targets(source));
        let mut builder = CsrBuilder::new(item_count, rows.clone().map(|row| row.len()).sum())?;
        rows.for_each(|row| builder.push(row, |target| target));
        let mut archive = Archive::default();
        archive.insert_csr(builder.finish()?);
        if self.weights.fitted_item_count < item_count {
            archive.insert_field("fitted_item_count", self.weights.fitted_item_count)?;
        }
        Ok(archive)
    }
}
