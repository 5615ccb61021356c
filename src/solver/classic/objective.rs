//! The cost that the classic solvers minimize:
//!
//! ```text
//! J = Σ_observed loss(x_i·w_u + b_u + b_i, y) + ½ Σ_rows (λ_r |vector_r|² + μ (b_r − m_r)²)
//! ```
//!
//! λ_r is `regularization`, multiplied by the row's number of ratings if `per_rating` is set, and μ
//! is `bias_regularization`. `normalize` selects the prior means m_r of the biases. A bias that is
//! not learned is fixed at its prior mean.

use serde::{Deserialize, Serialize};

use crate::kernel::{BiasPrior, Loss, RowSystem, SolveMethod, dot};
use crate::real::Real;
use crate::solver::{Factors, RowMut, RowRef, RowSolver};
use crate::sparse::{Side, Sides, SparseRow};

/// Limits on the sequence of quadratic bounds that refits one row under the logistic loss.
const MAX_LOGISTIC_STEPS: usize = 50;
const LOGISTIC_TOLERANCE: f32 = 1e-4;

/// Which mean rating the biases are centered on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Normalization {
    None,
    Global,
    User,
    Item,
}

/// Model files store this under its serde field names.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    pub loss: Loss,
    pub regularization: f64,
    pub per_rating: bool,
    pub bias_regularization: f64,
    pub learns_bias: Sides<bool>,
    pub normalize: Normalization,
    /// The constant score that minimizes the loss: the mean rating, or the log-odds of the labels.
    #[serde(default)]
    pub global_score: f64,
}

/// One row's term of the penalty.
pub(super) struct RowPenalty {
    pub value: f64,
    pub bias_derivative: f64,
}

impl Objective {
    /// The course's cost: a constant ridge on the vectors, and an unregularized user bias.
    pub fn for_course(loss: Loss, regularization: f64) -> Self {
        Self {
            loss,
            regularization,
            per_rating: false,
            bias_regularization: 0.0,
            learns_bias: Sides { user: true, item: false },
            normalize: Normalization::None,
            global_score: 0.0,
        }
    }

    /// Sets `global_score` from the `mean` of `rating_count` ratings.
    pub(super) fn with_global_mean(self, mean: f64, rating_count: usize) -> Self {
        // A pseudocount of ½ per class keeps the log-odds finite when all labels are equal.
        let positive_count = mean * rating_count as f64;
        let global_score = match self.loss {
            Loss::Squared => mean,
            Loss::Logistic => {
                ((positive_count + 0.5) / (rating_count as f64 - positive_count + 0.5)).ln()
            }
        };
        Self { global_score, ..self }
    }

    /// Whether m_r is the row's own mean rating for the rows of `side`.
    fn uses_row_means(&self, side: Side) -> bool {
        matches!(
            (self.normalize, side),
            (Normalization::User, Side::User) | (Normalization::Item, Side::Item)
        )
    }

    /// Returns m_r for a row with no ratings.
    pub(super) fn get_default_bias(&self, side: Side) -> f32 {
        self.compute_bias_prior_mean(side, SparseRow::<f32>::default())
    }

    /// Returns m_r for the row with the ratings `history`.
    fn compute_bias_prior_mean<V: Real>(&self, side: Side, history: SparseRow<V>) -> f32 {
        let prior_mean = match (self.normalize, side) {
            _ if self.uses_row_means(side) => history.mean().unwrap_or(self.global_score),
            (Normalization::Global, Side::Item) => self.global_score,
            _ => 0.0,
        };
        prior_mean as f32
    }

    /// Returns m_r for all `row_count` rows of `side`. Calls `compute_row_means` only if needed.
    pub(super) fn compute_bias_prior_means(
        &self,
        side: Side,
        row_count: usize,
        compute_row_means: impl FnOnce() -> Vec<Option<f64>>,
    ) -> Vec<f32> {
        let default_bias = self.get_default_bias(side);
        if !self.uses_row_means(side) {
            return vec![default_bias; row_count];
        }
        let row_means = compute_row_means().into_iter();
        row_means.map(|mean| mean.map_or(default_bias, |mean| mean as f32)).collect()
    }

    /// Returns λ_r for a row with `rating_count` ratings.
    pub(super) fn compute_ridge(&self, rating_count: usize) -> f64 {
        self.regularization * if self.per_rating { rating_count as f64 } else { 1.0 }
    }

    pub(super) fn compute_penalty<T: Real, V: Real>(
        &self,
        side: Side,
        history: SparseRow<V>,
        vector: &[T],
        bias: T,
    ) -> RowPenalty {
        let bias_offset = if self.learns_bias[side] && self.bias_regularization > 0.0 {
            bias.widen() - f64::from(self.compute_bias_prior_mean(side, history))
        } else {
            0.0
        };
        let bias_derivative = self.bias_regularization * bias_offset;
        let vector_term = self.compute_ridge(history.len()) * dot(vector, vector).widen();
        RowPenalty { value: 0.5 * (vector_term + bias_derivative * bias_offset), bias_derivative }
    }

    /// Applies one least-squares update to `row`, and returns its loss before the update.
    pub(super) fn solve_row(
        &self,
        side: Side,
        history: SparseRow,
        fixed_factors: &Factors,
        row: &mut RowMut,
        system: &mut RowSystem,
        method: SolveMethod,
    ) -> f32 {
        let logistic_loss = self.load_system(side, history, fixed_factors, row.as_ref(), system);
        let squared_loss = system.solve(fixed_factors.vectors.view(), row.vector, row.bias, method);
        logistic_loss.unwrap_or(squared_loss)
    }

    /// Loads the least-squares problem of `row` into `system`. Under the logistic loss that problem
    /// is an upper bound, and the true loss at `row` is returned.
    pub(super) fn load_system(
        &self,
        side: Side,
        history: SparseRow,
        fixed_factors: &Factors,
        row: RowRef,
        system: &mut RowSystem,
    ) -> Option<f32> {
        // λ_r can be 0 for an empty row, making every vector optimal. A positive ridge selects zero.
        let ridge = if history.is_empty() { 1.0 } else { self.compute_ridge(history.len()) as f32 };
        system.ridge_and_prior_mean_mut().0.fill(ridge);
        system.bias_prior = self.learns_bias[side].then(|| BiasPrior {
            ridge: self.bias_regularization as f32,
            mean: self.compute_bias_prior_mean(side, history),
        });
        let Factors { vectors: fixed_vectors, bias: fixed_biases, .. } = fixed_factors;
        match self.loss {
            Loss::Squared => {
                let biases = &fixed_biases[..];
                system.entries.load(history, move |column, value| (1.0, value - biases[column]));
                None
            }
            Loss::Logistic => Some(system.load_labels(
                history,
                row.vector,
                row.bias,
                fixed_vectors.view(),
                fixed_biases,
            )),
        }
    }
}

impl RowSolver for Objective {
    fn build_system(
        &self,
        side: Side,
        history: SparseRow,
        fixed_factors: &Factors,
        row: RowRef,
        system: &mut RowSystem,
    ) {
        self.load_system(side, history, fixed_factors, row, system);
    }

    fn refit_row(
        &self,
        side: Side,
        history: SparseRow,
        fixed_factors: &Factors,
        row: &mut RowMut,
        system: &mut RowSystem,
        method: SolveMethod,
    ) {
        if !self.learns_bias[side] {
            *row.bias = self.compute_bias_prior_mean(side, history);
        }
        let mut previous_loss = self.solve_row(side, history, fixed_factors, row, system, method);
        if self.loss == Loss::Logistic {
            for _ in 0..MAX_LOGISTIC_STEPS {
                let loss = self.solve_row(side, history, fixed_factors, row, system, method);
                if (previous_loss - loss).abs() <= LOGISTIC_TOLERANCE * loss {
                    break;
                }
                previous_loss = loss;
            }
        }
    }
}
