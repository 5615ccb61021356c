//! Gives histories to a model that was fitted on a cluster.

use std::sync::Arc;

use super::snapshot::Model;
use crate::error::Result;
use crate::history::{HistoryStore, Selection};
use crate::runtime::Job;

impl Model {
    /// Whether the score that orders lists reads more of a user than their factors.
    pub fn scores_read_histories(&self) -> bool {
        self.horizon_term.is_some() || !self.extra_terms.is_empty() || self.has_relevance()
    }

    /// The same model with `histories`, which must have the shape of its own.
    pub fn with_histories(&self, job: &Job, histories: HistoryStore) -> Result<Self> {
        // A term may cache values that it derives from the histories.
        let all_rows = Selection::from_fn(histories.shape(), |_, _| true);
        let extra_terms = self.extra_terms.iter();
        let extra_terms =
            extra_terms.map(|term| term.select_rows(job, &all_rows, &histories, None));
        let extra_terms = extra_terms.collect::<Result<_>>()?;
        let relevance = self.relevance.as_ref().map(|r| r.with_histories(job, &histories));
        let (relevance, index_cache) = (relevance.transpose()?, Arc::default());
        let mut model = Self { histories, extra_terms, relevance, index_cache, ..self.clone() };
        model.align_latest_time();
        Ok(model)
    }
}
