//! The state of a fitted model.

use std::sync::Arc;

use super::index_cache::IndexCache;
use super::output::OutputTransform;
use super::relevance::Relevance;
use crate::error::{Result, ensure};
use crate::history::HistoryStore;
use crate::scoring::temporal::{HorizonTerm, TemporalModel};
use crate::scoring::{FactorTerm, Scorer, StoredTerm, TextTerm};
use crate::solver::Factors;

/// An immutable snapshot. An update returns a new one that shares all untouched rows with the old
/// one, so readers need no lock and a failed update has no effect.
#[derive(Clone)]
pub struct Model {
    pub(super) histories: HistoryStore,
    /// The term that every model has. Its vectors define similarity.
    pub(super) factors: FactorTerm,
    pub(super) extra_terms: Vec<Arc<dyn StoredTerm>>,
    pub(super) temporal: Option<Arc<TemporalModel>>,
    /// Set by [`Self::with_horizon`], and then the only term of the score.
    pub(super) horizon_term: Option<Arc<HorizonTerm>>,
    /// The choice model that orders the lists of a rating or binary model.
    pub(super) relevance: Option<Arc<Relevance>>,
    /// Set by [`Self::with_relevance_scores`].
    pub(super) is_relevance_view: bool,
    /// One row, set by [`Self::with_mean_item`].
    pub(super) mean_item: Option<Arc<Factors>>,
    /// Set by [`Self::with_score_ranges`].
    pub(super) typical_score_range: Option<f32>,
    pub(super) output: OutputTransform,
    pub(super) index_cache: Arc<IndexCache>,
    /// Number of fold-in users appended after the fitted users. They share `index_cache` with the
    /// base model, so a cached index must not depend on their rows.
    pub(super) fold_in_user_count: usize,
    /// Distinguishes the models that share `index_cache` but differ in some users' histories.
    pub(super) history_version: Option<u64>,
}

impl Model {
    /// The terms must have been built for the shape of `histories`.
    pub fn new(
        histories: HistoryStore,
        factors: FactorTerm,
        extra_terms: Vec<Arc<dyn StoredTerm>>,
        output: OutputTransform,
    ) -> Result<Self> {
        output.validate_parameters()?;
        let index_cache = Arc::default();
        Ok(Self {
            histories,
            factors,
            extra_terms,
            temporal: None,
            horizon_term: None,
            relevance: None,
            is_relevance_view: false,
            mean_item: None,
            typical_score_range: None,
            output,
            index_cache,
            fold_in_user_count: 0,
            history_version: None,
        })
    }

    /// The same terms, which were fitted to the likes of `histories`, with its dislikes too.
    pub fn with_dislikes(&self, histories: HistoryStore) -> Result<Self> {
        let [actual, expected] =
            [histories.shape(), self.histories.shape()].map(|s| (s.user, s.item));
        ensure!(actual == expected, "the histories have shape {actual:?}, not {expected:?}");
        Ok(Self { histories, index_cache: Arc::default(), ..self.clone() })
    }

    pub fn histories(&self) -> &HistoryStore {
        &self.histories
    }

    pub fn factors(&self) -> &FactorTerm {
        &self.factors
    }

    /// The implicit model that orders the lists of a rating or binary model.
    pub fn choice_model(&self) -> Option<&Self> {
        self.relevance.as_ref().map(|relevance| &relevance.choice_model)
    }

    pub fn output(&self) -> OutputTransform {
        self.output
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = &dyn StoredTerm> {
        let extra_terms = self.extra_terms.iter().map(|term| &**term);
        [&self.factors as &dyn StoredTerm].into_iter().chain(extra_terms)
    }

    /// The model's own, or else that of its choice model.
    pub(super) fn text_term(&self) -> Option<&TextTerm> {
        let own_term = self.terms().find_map(StoredTerm::as_text_term);
        own_term.or_else(|| self.relevance.as_ref()?.choice_model.text_term())
    }

    /// The score that [`OutputTransform`] turns into a prediction.
    pub fn scorer(&self) -> Scorer<'_> {
        if self.is_relevance_view { self.ranking_scorer() } else { self.prediction_scorer() }
    }

    /// The sum of the model's own terms.
    pub(super) fn prediction_scorer(&self) -> Scorer<'_> {
        let scorer = Scorer::new(&self.histories);
        match &self.horizon_term {
            Some(term) => scorer.with_term(&**term, 1.0),
            None => self.terms().fold(scorer, |scorer, term| scorer.with_term(term, 1.0)),
        }
    }
}
