//! The keywords of the fits that combine several solvers.

use serde::Deserialize;

use crate::solver::bayes;

/// The order of the lists of a rating or binary model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RankBy {
    Relevance,
    #[default]
    Prediction,
}

#[derive(Clone, Debug, Deserialize)]
pub struct BayesSettings {
    #[serde(flatten)]
    pub solver: bayes::Settings,
    #[serde(default)]
    pub rank_by: RankBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImplicitSolver {
    /// iALS with balanced confidences, plus item-item weights.
    Hybrid,
    Als,
}

/// The search chooses each field that is `None`.
#[derive(Clone, Debug, Deserialize)]
pub struct ImplicitSettings {
    pub solver: ImplicitSolver,
    pub factors: usize,
    pub iterations: usize,
    pub tol: f64,
    pub seed: u64,
    /// Solve each row by Cholesky instead of conjugate gradient.
    pub exact: bool,
    pub alpha0: Option<f32>,
    pub regularization: Option<f32>,
    /// The size of the best item-item scores, relative to the best factor scores.
    pub link_weight: Option<f32>,
}

impl ImplicitSettings {
    /// Whether the search has anything to choose.
    pub fn has_open_values(&self) -> bool {
        [self.alpha0, self.regularization, self.link_weight].contains(&None)
    }
}
