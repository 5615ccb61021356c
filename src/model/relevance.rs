//! Ranks the items of a rating or binary model by what a user would choose and then like:
//!
//! ```text
//! relevance(u, i) = prediction(u, i) + weight × choice(u, i)
//! ```
//!
//! The choice model is an implicit model of who rated what. docs/relevance.md describes the method.

use std::sync::Arc;

use super::output::OutputTransform;
use super::preference::PreferenceScale;
use super::snapshot::Model;
use crate::archive::Archive;
use crate::error::{Result, ensure};
use crate::history::HistoryStore;
use crate::runtime::Job;
use crate::scoring::Scorer;
use crate::sparse::{Side, Sides, Triples};

const MAX_WEIGHT: f32 = 1e6;

pub struct Relevance {
    /// Its histories have the same pairs as those of the model that holds it.
    pub(super) choice_model: Model,
    preference_scale: PreferenceScale,
    /// In units of the prediction before its [`OutputTransform`].
    pub(super) weight: f32,
}

impl Relevance {
    /// The terms of `choice_model` are attached to the choice values of `histories`. Users whose
    /// dislikes it was fitted to are solved again without them.
    pub fn new(
        job: &Job,
        mut choice_model: Model,
        histories: &HistoryStore,
        preference_scale: PreferenceScale,
        weight: f32,
    ) -> Result<Self> {
        let policy = histories.duplicate_policy();
        let has_fitted_dislikes = |&user: &u32| {
            let values = histories.get(Side::User, user).values();
            let choice_count =
                values.iter().filter(|&&value| !preference_scale.is_dislike(value, policy)).count();
            choice_count < choice_model.histories.get(Side::User, user).len()
                && histories.find_incomplete_row(Side::User, &[user]).is_none()
        };
        let users = (0..histories.shape().user as u32).filter(has_fitted_dislikes).collect();
        let changed_indices = Sides { user: users, item: Vec::new() };
        // Frees the training rows before their replacement is allocated. The update reads only the
        // pairs of the previous histories, and those of the changed users are the same.
        choice_model.histories = histories.clone();
        let histories = preference_scale.convert_histories(job, histories)?;
        let choice_model = choice_model.update_terms(job, histories, changed_indices, false)?;
        Ok(Self { choice_model, preference_scale, weight: weight.min(MAX_WEIGHT) })
    }

    /// Follows [`Model::with_histories`]. A fit on a cluster cannot solve users without their
    /// dislikes, so that happens here.
    pub(super) fn with_histories(&self, job: &Job, histories: &HistoryStore) -> Result<Arc<Self>> {
        let histories = self.preference_scale.convert_histories(job, histories)?;
        let needs_solving = |&user: &u32| {
            histories.get(Side::User, user).values().iter().any(|&value| value <= 0.0)
                && histories.find_incomplete_row(Side::User, &[user]).is_none()
        };
        let users = (0..histories.shape().user as u32).filter(needs_solving).collect();
        let changed_indices = Sides { user: users, item: Vec::new() };
        self.map_model(|model| {
            model
                .update_terms(job, histories.clone(), changed_indices, false)?
                .with_histories(job, histories)
        })
    }

    /// Replaces the choice model by `update_model` of it.
    pub(super) fn map_model(
        &self,
        update_model: impl FnOnce(&Model) -> Result<Model>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { choice_model: update_model(&self.choice_model)?, ..*self }))
    }

    /// Follows an update of the pairs in `rows`, whose merged values are now in `histories`.
    pub(super) fn apply_update(
        &self,
        job: &Job,
        rows: Triples,
        histories: &HistoryStore,
    ) -> Result<Arc<Self>> {
        let values = self.collect_choice_values(rows, histories);
        let rows = Triples::new(rows.indices(Side::User), rows.indices(Side::Item), &values)?;
        self.map_model(|model| model.apply_update(job, rows, None, histories.shape(), (0.0, 0.0)))
    }

    /// Follows [`Model::update_users`], as [`Self::apply_update`] follows an update.
    pub(super) fn update_users(
        &self,
        rows: Triples,
        histories: &HistoryStore,
    ) -> Result<Arc<Self>> {
        let values = self.collect_choice_values(rows, histories);
        let rows = Triples::new(rows.indices(Side::User), rows.indices(Side::Item), &values)?;
        self.map_model(|model| model.update_users(rows, None, histories.shape().user))
    }

    fn collect_choice_values(&self, rows: Triples, histories: &HistoryStore) -> Vec<f32> {
        let get_choice_value = |(&user, item): (&u32, &u32)| {
            let history = histories.get(Side::User, user);
            let position = history.columns().binary_search(item).expect("the row was inserted");
            self.preference_scale
                .to_choice_value(history.values()[position], histories.duplicate_policy())
        };
        rows.indices(Side::User)
            .iter()
            .zip(rows.indices(Side::Item))
            .map(get_choice_value)
            .collect()
    }

    /// The choice model's histories are not stored, since they follow from the model's own.
    pub(super) fn to_archive(&self) -> Result<Archive<'static>> {
        let mut archive = self.choice_model.serialize_terms()?;
        archive.insert_field("preference_scale", self.preference_scale)?;
        archive.insert_field("weight", self.weight)?;
        Ok(archive)
    }

    pub(super) fn from_archive(
        job: &Job,
        archive: &Archive,
        histories: &HistoryStore,
    ) -> Result<Self> {
        let preference_scale: PreferenceScale = archive.get_field("preference_scale")?;
        preference_scale.validate_parameters()?;
        let weight = archive.get_field("weight")?;
        ensure!(
            (0.0..=MAX_WEIGHT).contains(&weight),
            "the relevance weight must be from 0 to {MAX_WEIGHT}, got {weight}"
        );
        let histories = preference_scale.convert_histories(job, histories)?;
        let choice_model = Model::deserialize_terms(job, archive, histories)?;
        Ok(Self { choice_model, preference_scale, weight })
    }
}

impl Model {
    pub fn with_relevance(self, relevance: Relevance) -> Self {
        Self { relevance: Some(Arc::new(relevance)), ..self }
    }

    /// Whether lists are ordered by relevance instead of by the prediction.
    pub fn has_relevance(&self) -> bool {
        self.relevance.is_some()
    }

    /// The score that orders lists. Without relevance it is [`Self::scorer`].
    pub fn ranking_scorer(&self) -> Scorer<'_> {
        let scorer = self.prediction_scorer();
        match &self.relevance {
            Some(relevance) => {
                scorer.with_scorer(relevance.choice_model.scorer(), relevance.weight)
            }
            None => scorer,
        }
    }

    /// A view for queries, whose predictions and explanations are those of
    /// [`Self::ranking_scorer`]: in the unit of the ratings, or as logits, and not clipped.
    pub fn with_relevance_scores(&self) -> Self {
        if !self.has_relevance() {
            return self.clone();
        }
        let (offset, scale) = self.output.offset_and_scale();
        let output = OutputTransform::Rating { offset, scale, low: f64::MIN, high: f64::MAX };
        Self { output, is_relevance_view: true, ..self.clone() }
    }
}
