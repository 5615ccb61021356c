//! The input and the output of every fit.

use std::sync::Arc;

use serde::Serialize;

use super::source::HistorySource;
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result};
use crate::history::HistoryStore;
use crate::model::{Model, OutputTransform};
use crate::scoring::{FactorTerm, StoredTerm};
use crate::solver::regression::SideFeatures;
use crate::solver::{AnyRowSolver, RatingStore, RowKeys, Solution};
use crate::sparse::Sides;

#[derive(Clone, Copy)]
pub struct TrainingData<'a> {
    /// The ratings, in this process or on a cluster.
    pub store: &'a dyn RatingStore,
    /// The same data, for the fits that read whole histories.
    pub source: &'a dyn HistorySource,
    /// What the model retains of them.
    pub histories: &'a HistoryStore,
    pub features: Sides<Option<&'a SideFeatures>>,
    pub keys: RowKeys<'a>,
}

pub struct FitResult {
    pub model: Model,
    /// The cost after each iteration.
    pub costs: Vec<f64>,
    /// The settings that the fit chose, as a JSON object.
    pub chosen_settings: serde_json::Value,
    /// For each side, a row of coefficients for each side feature.
    pub feature_effects: Sides<PaddedMatrix>,
}

impl FitResult {
    /// A result without chosen settings or side features.
    pub(super) fn new(
        histories: &HistoryStore,
        solution: Solution<impl Into<AnyRowSolver>>,
        extra_terms: Vec<Arc<dyn StoredTerm>>,
        output: OutputTransform,
    ) -> Result<Self> {
        let Solution { factors, unknown_rows, row_solver, costs } = solution;
        let factors = FactorTerm::new(factors, unknown_rows, row_solver.into(), histories.shape())?;
        Ok(Self {
            model: Model::new(histories.clone(), factors, extra_terms, output)?,
            costs,
            chosen_settings: serde_json::json!({}),
            feature_effects: Sides::try_from_fn(|_| PaddedMatrix::zeros(0, 0))?,
        })
    }

    pub(super) fn with_details(
        self,
        chosen_settings: impl Serialize,
        feature_effects: Sides<PaddedMatrix>,
    ) -> Result<Self> {
        // Through text, which gives an f32 its shortest decimal form instead of 17 digits.
        let chosen_settings = serde_json::to_string(&chosen_settings)
            .and_then(|text| serde_json::from_str(&text))
            .map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { chosen_settings, feature_effects, ..self })
    }
}
