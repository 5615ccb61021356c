//! Adds rows, side features and fold-in users to a model. Each term updates itself.

use std::sync::Arc;

use super::snapshot::Model;
use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::history::HistoryStore;
use crate::rank::create_cache_key;
use crate::runtime::Job;
use crate::scoring::{HistoryUpdate, ScoreTerm};
use crate::solver::regression::SideFeatures;
use crate::sparse::{Side, Sides, Triples};

impl Model {
    /// The model with `rows` merged in, grown to `shape`. `value_range` is that of `rows`.
    pub fn apply_update(
        &self,
        job: &Job,
        rows: Triples,
        times: Option<&[f64]>,
        shape: Sides<usize>,
        value_range: (f64, f64),
    ) -> Result<Self> {
        ensure!(self.histories.is_complete(), "an update needs the histories of all users");
        let mut histories = self.histories.clone();
        Side::BOTH.into_iter().for_each(|side| histories.grow_side(side, shape[side]));
        let changed_indices = histories.insert_rows(job, rows, times, &Side::BOTH)?;
        histories.compact_if_due(job)?;
        let model = self.update_terms(job, histories, changed_indices, false)?;
        let (min_value, max_value) = value_range;
        let output = self.output.widen_range(min_value, max_value);
        let relevance = self.relevance.as_ref();
        let relevance =
            relevance.map(|r| r.apply_update(job, rows, &model.histories)).transpose()?;
        Ok(Self { output, relevance, index_cache: Arc::default(), ..model })
    }

    /// The model with one more user, whose history affects no item. Without `times`, `items` are
    /// the latest events, oldest first.
    pub fn fold_in_user(
        &self,
        items: &[u32],
        values: &[f32],
        times: Option<&[f64]>,
    ) -> Result<Self> {
        let user = self.histories.shape().user;
        let users = vec![user as u32; items.len()];
        let model = self.update_users(Triples::new(&users, items, values)?, times, user + 1)?;
        Ok(Self { fold_in_user_count: self.fold_in_user_count + 1, ..model })
    }

    /// The model with `user_count` users, and with `rows` merged into their users' histories only.
    /// No item changes, so the result shares the search indexes.
    pub fn update_users(
        &self,
        rows: Triples,
        times: Option<&[f64]>,
        user_count: usize,
    ) -> Result<Self> {
        let (job, mut histories) = (Job::default(), self.histories.clone());
        histories.grow_side(Side::User, user_count);
        let changed_indices = histories.insert_rows(&job, rows, times, &[Side::User])?;
        let model = match self.horizon_term {
            // A horizon's term reads only the user's events, so no other term needs the user.
            Some(_) => Self { histories, ..self.clone() },
            None => self.update_terms(&job, histories, changed_indices, true)?,
        };
        let relevance = self.relevance.as_ref();
        let relevance = relevance.map(|r| r.update_users(rows, &model.histories)).transpose()?;
        Self { relevance, history_version: Some(create_cache_key()), ..model }
            .with_horizon(self.horizon())
    }

    pub(super) fn update_terms(
        &self,
        job: &Job,
        histories: HistoryStore,
        changed_indices: Sides<Vec<u32>>,
        is_fold_in: bool,
    ) -> Result<Self> {
        let previous_histories = &self.histories;
        let update = HistoryUpdate {
            previous_histories,
            histories: &histories,
            changed_indices,
            is_fold_in,
        };
        let factors = self.factors.refit_changed_rows(job, &update)?;
        let extra_terms = self.extra_terms.iter().map(|term| term.apply_update(job, &update));
        let extra_terms = extra_terms.collect::<Result<_>>()?;
        let temporal = self.temporal.as_ref().map(|temporal| {
            if is_fold_in { temporal.clone() } else { Arc::new(temporal.apply_update(&update)) }
        });
        Ok(Self { histories, factors, extra_terms, temporal, horizon_term: None, ..self.clone() })
    }

    /// The model with a row of `features` for each of `indices`. Indices past the end add rows.
    pub fn with_side_features(
        &self,
        job: &Job,
        side: Side,
        indices: &[u32],
        features: &SideFeatures,
        effects: &PaddedMatrix,
    ) -> Result<Self> {
        let row_count = indices.iter().map(|&index| index as usize + 1).max().unwrap_or(0);
        let max_row_count = self.histories.shape()[side] + indices.len();
        ensure!(row_count <= max_row_count, "{side} indices must be below {max_row_count}");
        let mut model = Self { index_cache: Arc::default(), ..self.with_horizon(None)? };
        model.histories.grow_side(side, row_count);
        // The effects of a choice model are the last columns of each row.
        let choice_model = self.relevance.as_ref().map(|relevance| &relevance.choice_model);
        let choice_width = choice_model.map_or(0, |model| model.factors.factor_count());
        let (effects, choice_effects) =
            effects.split_columns(effects.column_count().saturating_sub(choice_width))?;
        let (histories, matrix) = (&model.histories, features.matrix());
        model.factors.set_side_features(job, histories, side, indices, matrix, &effects)?;
        for term in &mut model.extra_terms {
            if let (Side::Item, Some(text_term)) = (side, term.as_text_term()) {
                *term = Arc::new(text_term.replace_documents(job, histories, indices, features)?);
            }
        }
        if let Some(relevance) = &self.relevance {
            model.relevance = Some(relevance.map_model(|choice_model| {
                choice_model.with_side_features(job, side, indices, features, &choice_effects)
            })?);
        }
        Ok(model)
    }
}
