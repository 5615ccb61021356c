//! The interface of a score term.

use std::sync::Arc;

use super::text::TextTerm;
use crate::archive::Archive;
use crate::error::Result;
use crate::history::{Erasure, HistoryStore, Selection};
use crate::kernel::add_scaled;
use crate::rank::{MipsIndex, SparseScores};
use crate::runtime::Job;
use crate::sparse::{Side, Sides};

/// One summand of the score. A term overrides the methods of the parts that it has. An index past
/// the end stands for an unknown user or item.
pub trait ScoreTerm: Send + Sync {
    /// The length of the term's part of q and y, without padding.
    fn factor_count(&self) -> usize {
        0
    }

    /// Whether the term computes an expensive state for each user, and retains only recent ones.
    /// Callers then make all their calls for one user in a row.
    fn has_user_state(&self) -> bool {
        false
    }

    /// A hint that the scores of `users` are needed next, so that they can be computed together.
    fn prepare_users(&self, _users: &[u32]) {}

    /// A hint that the scores of `users` are no longer needed.
    fn release_users(&self, _users: &[u32]) {}

    /// Some items with their scores in `index`, best first, that no other item outscores.
    fn get_leading_items(&self, _index: &MipsIndex, _user: u32) -> Option<Arc<[(u32, f32)]>> {
        None
    }

    /// Writes the term's part of q_u, with its padding.
    fn write_query_vector(&self, _histories: &HistoryStore, _user: u32, _query: &mut [f32]) {}

    /// The term's part of y_i, with its padding.
    fn get_item_vector(&self, _item: u32) -> &[f32] {
        &[]
    }

    fn get_bias(&self, _side: Side, _index: u32) -> f32 {
        0.0
    }

    /// Whether [`Self::add_sparse_scores`] can add anything.
    fn has_sparse_scores(&self) -> bool {
        false
    }

    /// Appends the term's part of sparse(u, ·), multiplied by `weight`.
    fn add_sparse_scores<'a>(
        &'a self,
        _histories: &HistoryStore,
        _user: u32,
        _weight: f32,
        _scores: &mut SparseScores<'a>,
    ) {
    }

    /// The sum of all the parts above for one pair.
    fn score_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> f32;

    /// A hint that [`Self::score_pair`] will soon be called for this pair.
    fn prefetch_pair(&self, _user: u32, _item: u32) {}

    /// Splits [`Self::score_pair`] into its causes. By default no item of the history is one.
    fn explain_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> Result<Attribution> {
        Ok(Attribution { baseline: self.score_pair(histories, user, item), ..Default::default() })
    }
}

/// A term of a fitted model. Terms are immutable, so each change returns a new term.
pub trait StoredTerm: ScoreTerm {
    /// The term's name in the model file.
    fn kind(&self) -> &'static str;

    fn as_text_term(&self) -> Option<&TextTerm> {
        None
    }

    fn apply_update(&self, job: &Job, update: &HistoryUpdate) -> Result<Arc<dyn StoredTerm>>;

    /// The term for the rows in `selection`, whose histories are `histories`. With an `erasure`,
    /// it retains nothing of the other rows, and nothing that only erased users caused.
    fn select_rows(
        &self,
        job: &Job,
        selection: &Selection,
        histories: &HistoryStore,
        erasure: Option<&Erasure>,
    ) -> Result<Arc<dyn StoredTerm>>;

    fn to_archive(&self, histories: &HistoryStore) -> Result<Archive<'static>>;
}

#[derive(Default)]
pub struct Attribution {
    /// The part of the score that no item of the user's history causes.
    pub baseline: f32,
    /// Named parts of `baseline`, such as a trend.
    pub baseline_terms: Vec<(&'static str, f32)>,
    /// The part that each item of the history causes, in the history's order; missing ones are 0.
    pub contributions: Vec<f32>,
}

impl Attribution {
    /// The baseline is the sum of `baseline_terms`.
    pub fn from_baseline_terms(
        baseline_terms: Vec<(&'static str, f32)>,
        contributions: Vec<f32>,
    ) -> Self {
        let baseline = baseline_terms.iter().map(|term| term.1).sum();
        Self { baseline, baseline_terms, contributions }
    }

    /// The score that the parts add up to.
    pub fn sum_parts(&self) -> f32 {
        self.baseline + self.contributions.iter().sum::<f32>()
    }

    /// `self += weight × other`. `self` must have a contribution for every item of the history.
    pub fn add_scaled(&mut self, weight: f32, other: &Self) {
        self.baseline += weight * other.baseline;
        let named_terms = other.baseline_terms.iter();
        self.baseline_terms.extend(named_terms.map(|&(name, value)| (name, weight * value)));
        add_scaled(weight, &other.contributions, &mut self.contributions);
    }
}

/// New rows that were merged into the histories.
pub struct HistoryUpdate<'a> {
    pub previous_histories: &'a HistoryStore,
    pub histories: &'a HistoryStore,
    /// The indices whose history changed, ascending.
    pub changed_indices: Sides<Vec<u32>>,
    /// Whether the rows are those of a fold-in user, which must affect no other row's scores.
    pub is_fold_in: bool,
}
