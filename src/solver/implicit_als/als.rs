//! Alternating least squares over all pairs, with frequency-scaled regularization:
//!
//! ```text
//! ½ Σ_observed c_ui (x_u·y_i − 1)² + ½ α₀ Σ_all (x_u·y_i)² + ½ Σ_rows λ (n + α₀ N) |x|²
//! ```
//!
//! where n is the row's entry count and N the size of the opposite side. The cost is invariant
//! under rotating both sides, so each half-step first rotates them until the fixed side's Gram
//! matrix is diagonal. The sum over all pairs is then part of the row solver's ridge, and of its
//! preconditioner.

use super::penalty::Penalty;
use super::prior_means::PriorMeans;
use super::step::Step;
use crate::dense::{GramEigen, PaddedMatrix};
use crate::error::{Result, ensure};
use crate::kernel::{SolveMethod, add_scaled};
use crate::runtime::Job;
use crate::solver::regression::SideFeatures;
use crate::solver::{CostHistory, Factors, RatingStore, WarmStart};
use crate::sparse::{Side, Sides};

/// Rows start from their previous value, so a few conjugate-gradient steps suffice. The Gram
/// matrix makes A nearly diagonal, so an over-relaxed step would only overshoot.
pub const TRAINING_METHOD: SolveMethod =
    SolveMethod::Inexact { steps: 2, max_short_row_entries: 64, relaxation: 1.0 };
/// For the last half-step, after which each user's row must be the solution for their history.
const FINAL_METHOD: SolveMethod = SolveMethod::Steps(4);
/// Iterations between two regressions on the side features.
const REGRESSION_INTERVAL: usize = 3;
/// The expected length of a random initial vector.
const INITIAL_NORM: f32 = 0.1;

/// A fit in progress. Rows without entries stay at zero.
pub struct Als<'a> {
    /// Its values are the confidences.
    pub store: &'a dyn RatingStore,
    entry_counts: Sides<Vec<u32>>,
    /// The number of rows that have entries.
    pub(super) active_counts: Sides<usize>,
    pub factors: Sides<Factors>,
    pub(super) prior_means: Sides<Option<PriorMeans<'a>>>,
    /// The diagonal of the Gram matrix of the side that was last held fixed.
    eigenvalues: Vec<f32>,
    /// The λ term of the side that was last solved.
    last_penalty_cost: f64,
}

impl<'a> Als<'a> {
    /// Random items and zero users, so the users must be solved first.
    pub fn new_random(
        job: &Job,
        store: &'a dyn RatingStore,
        item_keys: &[u32],
        factor_count: usize,
        seed: u64,
    ) -> Result<Self> {
        let entry_counts = Sides::from_fn(|side| store.count_row_entries(side));
        let mut factors =
            Sides::try_from_fn(|side| Factors::zeros(entry_counts[side].len(), factor_count, 0))?;
        let std_dev = INITIAL_NORM / (factor_count as f32).sqrt();
        factors.item.randomize(
            job,
            &entry_counts.item,
            item_keys,
            seed,
            Side::Item as u64,
            std_dev,
        )?;
        Ok(Self::from_factors(store, entry_counts, factors))
    }

    fn from_factors(
        store: &'a dyn RatingStore,
        entry_counts: Sides<Vec<u32>>,
        factors: Sides<Factors>,
    ) -> Self {
        let count_active = |side: Side| entry_counts[side].iter().filter(|&&n| n > 0).count();
        Self {
            store,
            active_counts: Sides::from_fn(count_active),
            entry_counts,
            factors,
            prior_means: Sides::default(),
            eigenvalues: Vec::new(),
            last_penalty_cost: 0.0,
        }
    }

    pub fn set_initial_factors(&mut self, init: &Sides<PaddedMatrix>) -> Result<()> {
        for side in Side::BOTH {
            let vectors = &mut self.factors[side].vectors;
            let shape = (init[side].row_count(), init[side].column_count());
            let expected = (vectors.row_count(), vectors.column_count());
            ensure!(shape == expected, "init must have the shape {expected:?}, got {shape:?}");
            for row in (0..expected.0).filter(|&row| self.entry_counts[side][row] > 0) {
                vectors.row_mut(row).copy_from_slice(init[side].row(row));
            }
        }
        Ok(())
    }

    /// Starts from a previous fit, which may have fewer factors. New items and new factors keep
    /// their random values.
    pub fn resume_from(
        &mut self,
        job: &Job,
        start: &WarmStart,
        penalty: Penalty,
        features: Sides<Option<&'a SideFeatures>>,
    ) -> Result<()> {
        /// Zero is a fixed point, so a factor that has vanished needs some noise to grow again.
        const NOISE_SCALE: f32 = 0.01;
        let previous_count = start.rows.item.vectors.column_count();
        for side in Side::BOTH {
            let entry_counts = &self.entry_counts[side];
            self.factors[side].vectors.for_each_row(job, |row, vector| {
                if start.change.by_row[side][row] < 1.0 {
                    vector.iter_mut().take(previous_count).for_each(|x| *x *= NOISE_SCALE);
                }
                if entry_counts[row] > 0 {
                    add_scaled(1.0, start.rows[side].vectors.row(row), vector);
                }
            })?;
        }
        self.store.send_factors(job, &self.factors)?;
        self.fit_prior_means(job, penalty, features)
    }

    /// A copy of the factors, without side features.
    pub fn try_clone(&self) -> Result<Self> {
        let factors = Sides::try_from_fn(|side| self.factors[side].try_clone())?;
        Ok(Self::from_factors(self.store, self.entry_counts.clone(), factors))
    }

    /// Iterates until `history` is finished. A half-step computes the cost of the factors that it
    /// starts from, so an iteration's cost comes from its closing user step.
    pub fn minimize_cost(
        &mut self,
        job: &Job,
        penalty: Penalty,
        features: Sides<Option<&'a SideFeatures>>,
        is_exact: bool,
        history: &mut CostHistory,
    ) -> Result<()> {
        let [training_method, final_method] =
            if is_exact { [SolveMethod::Exact; 2] } else { [TRAINING_METHOD, FINAL_METHOD] };
        self.store.send_factors(job, &self.factors)?;
        self.solve_side(job, Side::User, penalty, training_method)?;
        // A fit that already has prior means is one interval from its next regression.
        let has_prior_means = Side::BOTH.iter().any(|&side| self.prior_means[side].is_some());
        for iteration in 2 * usize::from(has_prior_means).. {
            if history.is_finished() {
                break;
            }
            if iteration % REGRESSION_INTERVAL == 1 {
                self.fit_prior_means(job, penalty, features)?;
            }
            self.solve_side(job, Side::Item, penalty, training_method)?;
            let method = if history.is_last_iteration() { final_method } else { training_method };
            history.record(self.solve_side(job, Side::User, penalty, method)?)?;
        }
        let is_unfitted = |side: Side| features[side].is_some() && self.prior_means[side].is_none();
        if Side::BOTH.into_iter().any(is_unfitted) {
            self.fit_prior_means(job, penalty, features)?;
        }
        for side in Side::BOTH {
            self.store.fetch_factors(job, side, &mut self.factors[side])?;
        }
        Ok(())
    }

    fn fit_prior_means(
        &mut self,
        job: &Job,
        penalty: Penalty,
        features: Sides<Option<&'a SideFeatures>>,
    ) -> Result<()> {
        for side in Side::BOTH {
            let Some(features) = features[side] else { continue };
            self.store.fetch_factors(job, side, &mut self.factors[side])?;
            let fixed_row_count = self.active_counts[side.other()];
            let compute_weight = |&entry_count: &u32| match entry_count {
                0 => 0.0,
                _ => penalty.compute_regularization_scale(entry_count as usize, fixed_row_count),
            };
            let weights: Vec<_> = self.entry_counts[side].iter().map(compute_weight).collect();
            let vectors = &self.factors[side].vectors;
            self.prior_means[side] = Some(PriorMeans::new(job, features, vectors, &weights)?);
        }
        Ok(())
    }

    /// One half-step. Returns the cost before it, provided that the opposite side was solved last.
    pub fn solve_side(
        &mut self,
        job: &Job,
        side: Side,
        penalty: Penalty,
        method: SolveMethod,
    ) -> Result<f64> {
        let fixed_side = side.other();
        let gram =
            self.store.compute_gram_matrix(job, fixed_side, &mut self.factors[fixed_side])?;
        let squared_scores =
            self.eigenvalues.iter().enumerate().map(|(k, &value)| f64::from(value) * gram[(k, k)]);
        let fixed_cost =
            0.5 * f64::from(penalty.alpha0) * squared_scores.sum::<f64>() + self.last_penalty_cost;
        let GramEigen { values: eigenvalues, vectors: rotation } = GramEigen::new(&gram)?;
        self.store.rotate_factors(job, rotation.as_ref(), &mut self.factors)?;
        for side in Side::BOTH {
            if let Some(prior_means) = &mut self.prior_means[side] {
                prior_means.apply_rotation(job, rotation.as_ref())?;
            }
        }

        let prior_means = self.prior_means[side].as_ref().map(|means| means.predict_all_rows(job));
        let prior_means = prior_means.transpose()?;
        let step = Step {
            penalty,
            eigenvalues: eigenvalues.clone(),
            fixed_active_count: self.active_counts[fixed_side],
            method,
        };
        let [cost_before, penalty_cost] =
            self.store.run_half_step(job, side, &step, prior_means.as_ref(), &mut self.factors)?;
        (self.eigenvalues, self.last_penalty_cost) = (eigenvalues, penalty_cost);
        Ok(fixed_cost + cost_before)
    }
}
