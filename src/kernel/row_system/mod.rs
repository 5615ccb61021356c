//! The weighted ridge regression that every model solves for each row.
//!
//! With the other side's vectors y_j held fixed, a row's vector x and bias b minimize
//!
//! ```text
//! ½ Σ_j w_j (x·y_j + b − t_j)² + ½ Σ_k d_k (x_k − m_k)² + ½ d_b (b − m_b)²
//! ```
//!
//! Each model chooses the weights w, the targets t, the ridge d and the prior mean m. In this
//! module z = (x, b), A is the matrix of the normal equations, and r is their residual.

mod cholesky;
mod conjugate_gradient;
mod single_entry;
mod workspace;

pub use workspace::BiasPrior;

use fearless_simd::dispatch;
use serde::{Deserialize, Serialize};

use super::level::get_dispatch_level;
use super::logistic::apply_quadratic_bound;
use super::simd::MAX_LANES;
use super::table::dispatch_gather;
use super::{Entries, TableView, compute_entry_dots, dot};
use crate::dense::{MatrixView, PaddedMatrix, pad_to_cache_line};
use crate::error::Result;
use crate::sparse::SparseRow;
use workspace::{MIN_FACTOR_MAGNITUDE, Workspace};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SolveMethod {
    /// At most this many preconditioned conjugate gradient steps from the current value.
    Steps(usize),
    /// Cheaper steps, for a row that the next iteration of a fit solves again. The diagonal of A is
    /// estimated from a sample of a long row's entries.
    Inexact {
        steps: usize,
        /// A row with more entries takes one step fewer.
        max_short_row_entries: u32,
        /// The row moves this multiple of its step. Any value in (0, 2) lowers the cost.
        relaxation: f32,
    },
    /// Conjugate gradient until the relative residual reaches the precision of f32.
    Converged,
    /// A Cholesky factorization in f64.
    Exact,
}

/// The inputs and scratch space for solving one row. One instance is reused across rows.
pub struct RowSystem {
    pub entries: Entries,
    /// `None` holds the bias fixed at its current value.
    pub bias_prior: Option<BiasPrior>,
    /// The per-entry output of [`Self::solve`], [`Self::score_entries`] and
    /// [`Self::attribute_score`].
    pub scores: Vec<f32>,
    /// The change of `scores` along the search direction.
    score_deltas: Vec<f32>,
    factor_count: usize,
    /// The storage of a [`Workspace`].
    storage: PaddedMatrix,
}

impl RowSystem {
    pub fn new(factor_count: usize) -> Result<Self> {
        let column_count = pad_to_cache_line::<f32>(factor_count) + 1;
        Ok(Self {
            entries: Entries::default(),
            bias_prior: None,
            scores: Vec::new(),
            score_deltas: Vec::new(),
            factor_count,
            storage: PaddedMatrix::zeros(Workspace::VECTOR_COUNT, column_count)?,
        })
    }

    /// The ridge d and the prior mean m of the factors. Both persist across solves.
    #[inline]
    pub fn ridge_and_prior_mean_mut(&mut self) -> (&mut [f32], &mut [f32]) {
        let Workspace { ridge, prior_mean, .. } = Workspace::new(&mut self.storage);
        (&mut ridge[..self.factor_count], &mut prior_mean[..self.factor_count])
    }

    /// The diagonal of A from the last solve: the elements for the factors, and that for the bias.
    pub fn diagonal(&mut self) -> (&[f32], f32) {
        let diagonal = Workspace::new(&mut self.storage).diagonal;
        (&diagonal[..self.factor_count], diagonal[pad_to_cache_line::<f32>(self.factor_count)])
    }

    /// Sets `scores[j]` to x·y_j.
    pub fn score_entries(&mut self, fixed_vectors: MatrixView, x: &[f32]) {
        compute_entry_dots(fixed_vectors.into(), &self.entries, x, &mut self.scores);
    }

    /// Sets `entries` to the quadratic upper bound, tight at (`x`, `bias`), of the logistic loss of
    /// the 0/1 `labels`. Returns that loss.
    pub fn load_labels(
        &mut self,
        labels: SparseRow,
        x: &[f32],
        bias: f32,
        fixed_vectors: MatrixView,
        fixed_biases: &[f32],
    ) -> f32 {
        self.entries.load(labels, |column, label| (fixed_biases[column], label));
        self.score_entries(fixed_vectors, x);
        apply_quadratic_bound(&mut self.entries, &mut self.scores, bias)
    }

    /// Updates `x` (a padded row) and `bias` by `method`. Returns ½ Σ_j w_j (x·y_j + b − t_j)² at
    /// their values before the update. Also sets `scores[j]` to x·y_j + b at
    /// their values after it.
    pub fn solve<'a>(
        &mut self,
        fixed_vectors: impl Into<TableView<'a>>,
        x: &mut [f32],
        bias: &mut f32,
        method: SolveMethod,
    ) -> f32 {
        let fixed_vectors = fixed_vectors.into();
        let loss = self.initialize_workspace(fixed_vectors, x, *bias, method);
        self.update_solution(fixed_vectors, method);
        let solution = Workspace::new(&mut self.storage).solution;
        for (factor, &value) in x.iter_mut().zip(&*solution) {
            *factor = if value.abs() < MIN_FACTOR_MAGNITUDE { 0.0 } else { value };
        }
        *bias = solution[x.len()];
        loss
    }

    /// [`Self::solve`] in closed form, for a row with one entry, no bias and a positive ridge.
    pub fn solve_single_entry(
        &mut self,
        y: &[f32],
        weight: f32,
        target: f32,
        x: &mut [f32],
    ) -> f32 {
        let workspace = Workspace::new(&mut self.storage);
        dispatch!(get_dispatch_level(), simd => {
            single_entry::solve_closed_form(simd, y, weight, target, x, workspace)
        })
    }

    /// Decomposes the score x·y + b of the minimizer. Returns the score at the prior mean, and sets
    /// `scores[j]` to the contribution of entry j. `bias` is used only if `bias_prior` is `None`.
    ///
    /// z − m = A⁻¹ Σ_j w_j e_j (y_j, 1), where e_j is the error of entry j at the prior mean. So
    /// with q = A⁻¹ (y, 1), entry j contributes w_j e_j q·(y_j, 1).
    pub fn attribute_score(&mut self, fixed_vectors: MatrixView, y: &[f32], bias: f32) -> f32 {
        let (fixed_vectors, width) = (TableView::from(fixed_vectors), y.len());
        let prior_mean = Workspace::new(&mut self.storage).prior_mean[..width].to_vec();
        let prior_bias = self.bias_prior.map_or(bias, |prior| prior.mean);
        self.initialize_workspace(fixed_vectors, &prior_mean, prior_bias, SolveMethod::Converged);
        let workspace = Workspace::new(&mut self.storage);
        workspace.solution.fill(0.0);
        workspace.residual[..width].copy_from_slice(y);
        workspace.residual[width] = 1.0;
        self.update_solution(fixed_vectors, SolveMethod::Converged);

        let q = &*Workspace::new(&mut self.storage).solution;
        let mut q_dots = Vec::new();
        compute_entry_dots(fixed_vectors, &self.entries, &q[..width], &mut q_dots);
        compute_entry_dots(fixed_vectors, &self.entries, &prior_mean, &mut self.scores);
        let entries = self.entries.weights().iter().zip(self.entries.targets());
        for ((score, q_dot), (weight, target)) in self.scores.iter_mut().zip(q_dots).zip(entries) {
            *score = weight * (target - *score - prior_bias) * (q_dot + q[width]);
        }
        dot(&prior_mean, y) + prior_bias
    }

    /// Computes r and the diagonal of A at (`x`, `bias`), and returns the loss there.
    fn initialize_workspace(
        &mut self,
        fixed_vectors: TableView,
        x: &[f32],
        bias: f32,
        method: SolveMethod,
    ) -> f32 {
        assert!(
            x.len() == pad_to_cache_line::<f32>(self.factor_count)
                && x.len() == fixed_vectors.matrix.padded_width()
        );
        let workspace = Workspace::new(&mut self.storage);
        let (entries, bias_prior) = (&self.entries, self.bias_prior);
        self.scores.resize(entries.len() + MAX_LANES, 0.0);
        let samples_diagonal = matches!(method, SolveMethod::Inexact { .. });
        let scores = &mut self.scores[..];
        dispatch_gather!(fixed_vectors, entries, |rows| {
            conjugate_gradient::initialize_workspace(
                rows,
                x,
                bias,
                bias_prior,
                workspace,
                scores,
                samples_diagonal,
            )
        })
    }

    /// Adds A⁻¹ r, or the approximation of it that `method` gives, to the solution.
    fn update_solution(&mut self, fixed_vectors: TableView, method: SolveMethod) {
        let (workspace, entries) = (Workspace::new(&mut self.storage), &self.entries);
        let (max_steps, relaxation) = match method {
            SolveMethod::Steps(step_count) => (step_count, 1.0),
            SolveMethod::Inexact { steps, max_short_row_entries, relaxation } => {
                let is_long_row = entries.len() > max_short_row_entries as usize;
                (steps.saturating_sub(is_long_row.into()), relaxation)
            }
            SolveMethod::Converged => (2 * self.factor_count + 8, 1.0),
            SolveMethod::Exact => {
                let width = fixed_vectors.matrix.padded_width();
                cholesky::update_solution(
                    fixed_vectors.matrix,
                    entries,
                    self.factor_count,
                    workspace,
                );
                let (x, bias) = Workspace::new(&mut self.storage).solution.split_at(width);
                compute_entry_dots(fixed_vectors, entries, x, &mut self.scores);
                return self.scores.iter_mut().for_each(|score| *score += bias[0]);
            }
        };
        if self.score_deltas.len() < self.scores.len() {
            self.score_deltas.resize(self.scores.len(), 0.0);
        }
        let (scores, deltas) = (&mut self.scores, &mut self.score_deltas);
        dispatch_gather!(fixed_vectors, entries, |rows| {
            conjugate_gradient::update_solution(
                rows, max_steps, relaxation, workspace, scores, deltas,
            )
        });
        self.scores.truncate(entries.len());
    }
}
