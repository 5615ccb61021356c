//! Splits a score into a baseline and a contribution from each item of the user's history.
//!
//! What a history adds to every item, or to every popular item, is no reason for one of them. So
//! where a model has a reference for it, that part moves from the contributions to the baseline.

use std::sync::Arc;

use super::snapshot::Model;
use crate::error::{Result, ensure};
use crate::ids::UNKNOWN_INDEX;
use crate::kernel::{add_scaled, dot};
use crate::scoring::{Attribution, ScoreTerm};
use crate::solver::{Factors, RowRef};
use crate::sparse::Side;

/// In the caller's units, before clipping or the sigmoid.
pub struct Explanation {
    pub score: f64,
    /// The part of the score that no item of the history causes.
    pub baseline: f64,
    /// The named parts of `baseline`, if the model's terms name any.
    pub baseline_terms: Vec<(&'static str, f64)>,
    /// In the order of the history.
    pub contributions: Vec<f64>,
}

/// The baseline term that includes the output offset.
const MEAN_TERM: &str = "mean";

impl Model {
    /// Adds the mean item, weighted by rating counts, against which predictions are explained.
    pub fn with_mean_item(self) -> Result<Self> {
        let items = 0..self.histories.shape().item as u32;
        let get_count = |item| self.histories.get_length(Side::Item, item) as f32;
        let total_count: f64 = items.clone().map(|item| f64::from(get_count(item))).sum();
        let mut mean_item = Factors::zeros(1, self.factors.factor_count(), 0)?;
        let mean_row = mean_item.row_mut(0);
        for item in items {
            let (row, weight) =
                (self.factors.get_row(Side::Item, item), get_count(item) / total_count as f32);
            add_scaled(weight, row.vector, mean_row.vector);
            *mean_row.bias += weight * row.bias;
        }
        Ok(Self { mean_item: Some(Arc::new(mean_item)), ..self })
    }

    pub fn explain(&self, user: u32, item: u32) -> Result<Explanation> {
        let mut attribution = self.attribute_prediction(user, item)?;
        if let Some(relevance) = self.relevance.as_ref().filter(|_| self.is_relevance_view) {
            let choice = relevance.choice_model.attribute_choice(user, item)?;
            attribution.add_scaled(relevance.weight, &choice);
        }
        let Attribution { baseline, baseline_terms, contributions } = attribution;
        let is_finite = contributions.iter().chain([&baseline]).all(|value| value.is_finite());
        ensure!(is_finite, "the explanation overflowed float32: the model's factors are too large");
        let (offset, scale) = self.output.offset_and_scale();
        let convert_term = |(name, value): (&'static str, f32)| {
            (name, scale * f64::from(value) + if name == MEAN_TERM { offset } else { 0.0 })
        };
        Ok(Explanation {
            score: offset + scale * f64::from(self.scorer().score_pair(user, item)),
            baseline: offset + scale * f64::from(baseline),
            baseline_terms: baseline_terms.into_iter().map(convert_term).collect(),
            contributions: contributions.iter().map(|&value| scale * f64::from(value)).collect(),
        })
    }

    /// With a mean item, each contribution is the one to `item` minus the one to the mean item.
    fn attribute_prediction(&self, user: u32, item: u32) -> Result<Attribution> {
        let mut attribution = self.prediction_scorer().explain_pair(user, item)?;
        let Some(mean_item) = self.mean_item.as_ref().map(|rows| rows.row(0)) else {
            return Ok(attribution);
        };
        let reference = self.factors.explain_row(&self.histories, user, mean_item)?;
        add_scaled(-1.0, &reference.contributions, &mut attribution.contributions);
        let unknown_user = self.factors.get_row(Side::User, UNKNOWN_INDEX);
        let mean = dot(unknown_user.vector, mean_item.vector) + unknown_user.bias + mean_item.bias;
        let baseline_terms = vec![
            (MEAN_TERM, mean),
            ("user_bias", reference.sum_parts() - mean),
            ("item_bias", attribution.baseline - reference.baseline),
        ];
        let baseline = attribution.baseline + reference.contributions.iter().sum::<f32>();
        Ok(Attribution { baseline, baseline_terms, ..attribution })
    }

    /// For a choice model. The mean user's vector scores items by their popularity, so the part of
    /// the item's vector along it is taken out of the contributions.
    fn attribute_choice(&self, user: u32, item: u32) -> Result<Attribution> {
        let mut attribution = self.scorer().explain_pair(user, item)?;
        let mean_user = self.factors.get_row(Side::User, UNKNOWN_INDEX).vector;
        let coefficient = dot(mean_user, self.factors.get_item_vector(item))
            / dot(mean_user, mean_user).max(f32::EPSILON.powi(2));
        let projection: Vec<_> = mean_user.iter().map(|value| coefficient * value).collect();
        let projection = RowRef { vector: &projection, bias: 0.0, state: &[] };
        let reference = self.factors.explain_row(&self.histories, user, projection)?;
        add_scaled(-1.0, &reference.contributions, &mut attribution.contributions);
        let terms = vec![
            ("popularity", reference.sum_parts()),
            ("user_features", attribution.baseline - reference.baseline),
        ];
        let terms = terms.into_iter().filter(|term| term.0 == "popularity" || term.1.abs() > 1e-6);
        Ok(Attribution::from_baseline_terms(terms.collect(), attribution.contributions))
    }
}
