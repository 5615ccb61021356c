//! The hyperparameters that a fitted model stores, and the fold-in of a row from its history and
//! its side features.

use serde::{Deserialize, Serialize};

use super::conditional::{Likelihood, RowConditional, compute_squared_error};
use super::constant_raters::is_constant_row;
use super::implicit_features::{ACTIVITY_FEATURE_COUNT, ActivityEncoder};
use super::layout::{StateBlock, StateLayout};
use super::weights::WeightedHistory;
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result, ensure};
use crate::kernel::{RowSystem, SolveMethod, add_scaled};
use crate::solver::regression::add_effects;
use crate::solver::{Factors, RowMut, RowRef, RowSolver, StateColumns, StateSchema};
use crate::sparse::{Side, Sides, SparseRow};

#[derive(Clone, Serialize, Deserialize)]
pub struct Posterior {
    pub(super) likelihood: Likelihood,
    /// The factor κ by which [`Self::compute_score_variance`] is multiplied in predictions.
    pub(super) variance_inflation: f32,
    pub(super) priors: Sides<SidePrior>,
}

/// The prior of one side. Each vector has one value per factor, then one for the bias.
#[derive(Clone, Serialize, Deserialize)]
pub struct SidePrior {
    pub precision: Vec<f32>,
    pub activity: ActivityEncoder,
    pub activity_coefficients: [Vec<f32>; ACTIVITY_FEATURE_COUNT],
    /// The mean of Σ_j implicit_effect_j / √n over the fitted rows.
    pub mean_implicit_effect: Vec<f32>,
    /// `None` for a side without side features.
    pub cold_start: Option<ColdStartPrior>,
}

/// A row with side features and no ratings has a separate regression, because no fitted row has
/// implicit features of zero.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ColdStartPrior {
    pub intercept: Vec<f32>,
    pub variance: Vec<f32>,
}

impl Posterior {
    /// Whether `rows` has the factor count and the state width of this prior.
    pub fn matches_shape(&self, side: Side, rows: &Factors) -> bool {
        let (prior, layout) =
            (&self.priors[side], self.likelihood.get_layout(rows.vectors.column_count()));
        let vectors = [&prior.precision, &prior.mean_implicit_effect].into_iter();
        vectors.chain(&prior.activity_coefficients).all(|v| v.len() == layout.factors + 1)
            && rows.state.column_count() == layout.get_block_columns(self.get_last_block(side)).end
    }

    pub(super) fn layout(&self) -> StateLayout {
        self.likelihood.get_layout(self.priors.user.precision.len().saturating_sub(1))
    }

    /// The last block in the state of `side`.
    pub(super) fn get_last_block(&self, side: Side) -> StateBlock {
        match self.priors[side].cold_start {
            Some(_) => StateBlock::FeatureEffect,
            None => StateBlock::ImplicitEffect,
        }
    }

    /// The variance of x·y + b_u + b_i under a fully factorized posterior.
    pub(super) fn compute_score_variance(&self, user: RowRef, item: RowRef) -> f32 {
        let factors = self.layout().factors;
        let [users, items] = [user, item].map(|row| row.vector[..factors].iter().zip(row.state));
        let terms = users.zip(items).map(|((x, v), (y, w))| (x * x + v) * w + y * y * v);
        terms.sum::<f32>() + user.state[factors] + item.state[factors]
    }

    fn build_conditional<'a>(&'a self, side: Side, fixed: &'a Factors) -> RowConditional<'a> {
        let (likelihood, prior_precision) = (self.likelihood, &self.priors[side].precision);
        RowConditional { side, likelihood, prior_precision, fixed }
    }

    fn compute_prior_mean(
        &self,
        conditional: &RowConditional,
        history: &WeightedHistory,
        row: RowRef,
        system: &mut RowSystem,
    ) -> Vec<f32> {
        let (prior, layout) = (&self.priors[conditional.side], self.layout());
        let scale = prior.activity.compute_normalizer(history.count).sqrt().recip();
        let mut mean = Vec::new();
        let mut weights = history.weights.iter();
        system
            .entries
            .load(history.entries, move |_, _| (scale * weights.next().unwrap_or(&1.0), 0.0));
        conditional.sum_fixed_state(StateBlock::ImplicitEffect, system, &mut mean);
        // Rows added after the fit have no implicit effect, so only the others are centered.
        let fitted_fraction = mean[layout.factors + 1] * scale;
        add_scaled(-fitted_fraction, &prior.mean_implicit_effect, &mut mean);
        let activity = prior.activity.encode_count(history.count);
        for (feature, coefficients) in activity.into_iter().zip(&prior.activity_coefficients) {
            add_scaled(feature, coefficients, &mut mean);
        }
        if prior.cold_start.is_some() {
            let columns = layout.get_value_columns(StateBlock::FeatureEffect);
            add_scaled(1.0, &row.state[columns], &mut mean);
        }
        mean
    }

    /// Loads the entries of `history`, and sets `variance_term` to Σ_j w_j var(y_j).
    fn load_entries(
        conditional: &RowConditional,
        history: &WeightedHistory,
        row: RowRef,
        system: &mut RowSystem,
        variance_term: &mut Vec<f32>,
    ) {
        let (fixed, column) = (conditional.fixed, conditional.layout().noise_multiplier_column());
        let (mut weights, states, biases) =
            (history.weights.iter(), fixed.state.view(), &fixed.bias[..]);
        let get_scalars =
            move |j: usize| [biases[j], states.row(j)[column] * weights.next().unwrap_or(&1.0)];
        conditional.load_entries(history.entries, row, get_scalars, system);
        conditional.sum_fixed_state(StateBlock::Variance, system, variance_term);
    }
}

impl RowSolver for Posterior {
    fn validate_rows(&self, side: Side, rows: &Factors) -> Result<()> {
        let (prior, factors) = (&self.priors[side], rows.vectors.column_count());
        let mut cold_start_vectors =
            prior.cold_start.iter().flat_map(|prior| [&prior.intercept, &prior.variance]);
        ensure!(
            self.matches_shape(side, rows)
                && cold_start_vectors.all(|vector| vector.len() == factors + 1),
            "the {side} prior does not match rows of {factors} factors and {} state columns",
            rows.state.column_count()
        );
        let are_positive = |values: &[f32]| values.iter().all(|v| v.is_normal() && *v > 0.0);
        let noise_parameters = match self.likelihood {
            Likelihood::Gaussian { std_dev, noise_precision, huber_threshold, .. } => {
                [std_dev, noise_precision, self.variance_inflation, huber_threshold.unwrap_or(1.0)]
            }
            Likelihood::Logistic | Likelihood::Binomial => [1.0; 4],
        };
        let layout = self.likelihood.get_layout(factors);
        let multiplier_column = layout.noise_multiplier_column();
        let is_valid_row = |index| {
            let state = rows.state.row(index);
            let is_valid_weight = |weight: f32| weight > 0.0 && weight <= 1.0;
            let are_scalars_valid = state[multiplier_column] > 0.0
                && (!layout.has_row_weights || is_valid_weight(state[layout.weight_column()]));
            state[..multiplier_column]
                .iter()
                .fold(are_scalars_valid, |valid, &v| valid & (v >= 0.0))
        };
        ensure!(
            are_positive(&prior.precision)
                && are_positive(&noise_parameters)
                && (0..rows.row_count()).all(is_valid_row),
            "a variance or precision of the {side} posterior is not positive"
        );
        Ok(())
    }

    fn build_system(
        &self,
        side: Side,
        history: SparseRow,
        fixed: &Factors,
        row: RowRef,
        system: &mut RowSystem,
    ) {
        let (conditional, mut variance_term) = (self.build_conditional(side, fixed), Vec::new());
        let history = &WeightedHistory::new(history, fixed, self.layout());
        let prior_mean = self.compute_prior_mean(&conditional, history, row, system);
        Self::load_entries(&conditional, history, row, system, &mut variance_term);
        let noise_precision = conditional.get_noise_precision(row);
        conditional.set_prior(row, noise_precision, &prior_mean, &variance_term, system);
    }

    /// Alternates between the row and its noise multiplier τ, Huber weights or Pólya–Gamma weights.
    fn refit_row(
        &self,
        side: Side,
        history: SparseRow,
        fixed: &Factors,
        row: &mut RowMut,
        system: &mut RowSystem,
        method: SolveMethod,
    ) {
        const MAX_ITERATIONS: usize = 100;
        /// τ has converged when it changes by at most this fraction.
        const MULTIPLIER_TOLERANCE: f32 = 0.02;
        /// Reweighted entries have converged when every coordinate of the row changes by less than this.
        const COORDINATE_TOLERANCE: f32 = 0.003;
        if history.is_empty() {
            return;
        }
        let layout = self.layout();
        // A constant rater whose new ratings vary is a regular user again.
        if layout.has_row_weights
            && row.state[layout.weight_column()] < 1.0
            && row.state[layout.duplicate_group_column()] == 0.0
            && !is_constant_row(history.values())
        {
            row.state[layout.weight_column()] = 1.0;
        }
        let (conditional, mut variance_term) = (self.build_conditional(side, fixed), Vec::new());
        let history = &WeightedHistory::new(history, fixed, self.layout());
        let prior_mean = self.compute_prior_mean(&conditional, history, row.as_ref(), system);
        let has_labels = self.likelihood.has_labels();
        let is_reweighted = has_labels || self.likelihood.is_robust();
        let method = if has_labels { SolveMethod::Steps(3) } else { method };
        let (mut targets, mut previous_row) = (Vec::new(), Vec::new());
        for iteration in 0..MAX_ITERATIONS {
            if iteration == 0 || is_reweighted {
                Self::load_entries(&conditional, history, row.as_ref(), system, &mut variance_term);
                system.entries.targets().clone_into(&mut targets);
            }
            previous_row.clear();
            previous_row.extend(row.vector.iter().chain([&*row.bias]));
            let noise_precision = conditional.get_noise_precision(row.as_ref());
            conditional.set_prior(
                row.as_ref(),
                noise_precision,
                &prior_mean,
                &variance_term,
                system,
            );
            // A new τ alone moves the row only a little.
            let method = match method {
                SolveMethod::Steps(steps) if iteration > 0 && !is_reweighted => {
                    SolveMethod::Steps(steps.min(2))
                }
                _ => method,
            };
            system.solve(fixed.vectors.view(), row.vector, row.bias, method);
            conditional.store_variances(noise_precision, system, row);

            let mut coordinates = row.vector.iter().chain([&*row.bias]).zip(&previous_row);
            let mut has_converged = !is_reweighted
                || coordinates
                    .all(|(new, old): (_, &f32)| (new - old).abs() < COORDINATE_TOLERANCE);
            if !has_labels {
                let squared_error = compute_squared_error(&targets, system)
                    + conditional.compute_error_variance(
                        noise_precision,
                        row.as_ref(),
                        &variance_term,
                    );
                let (new_multiplier, _) =
                    conditional.infer_noise_multiplier(history.count, squared_error);
                let multiplier = &mut row.state[layout.noise_multiplier_column()];
                has_converged &=
                    (new_multiplier - *multiplier).abs() <= MULTIPLIER_TOLERANCE * new_multiplier;
                if !has_converged {
                    *multiplier = new_multiplier;
                }
            }
            if has_converged {
                break;
            }
        }
    }

    fn compute_prior_mean_contributions(
        &self,
        history: SparseRow,
        fixed: &Factors,
        user: RowRef,
        item_vector: &[f32],
        system: &mut RowSystem,
    ) -> Vec<f32> {
        let (prior, layout) = (&self.priors.user, self.layout());
        let conditional = self.build_conditional(Side::User, fixed);
        let relative_precision =
            conditional.get_noise_precision(user) / conditional.get_prior_scale(user);
        // The variance term d_k scales the prior mean of factor k by ρλ_k / (ρλ_k + t d_k). Apply
        // the same factor to each item's contribution.
        let ridges = system.ridge_and_prior_mean_mut().0.iter().zip(&prior.precision);
        let scaled_item = ridges
            .zip(item_vector)
            .map(|((ridge, precision), y)| y * precision / (relative_precision * ridge));
        let scaled_item: Vec<_> = scaled_item.chain([1.0]).collect();
        let score_effect =
            |effect: &[f32]| effect.iter().zip(&scaled_item).map(|(e, y)| e * y).sum::<f32>();
        let weighted = WeightedHistory::new(history, fixed, layout);
        let count = prior.activity.compute_normalizer(weighted.count);
        let mean_score = score_effect(&prior.mean_implicit_effect);
        let compute_contribution = |&column: &u32| {
            let (state, block) = (fixed.state.row(column as usize), StateBlock::ImplicitEffect);
            score_effect(&state[layout.get_value_columns(block)]) / count.sqrt()
                - state[layout.get_scalar_column(block)] * mean_score / count
        };
        let contributions = history.columns().iter().map(compute_contribution);
        contributions.zip(weighted.weights).map(|(term, weight)| term * weight).collect()
    }

    /// Each row of `effects` holds a feature's coefficients for the prior mean, followed by those
    /// for a cold-start row.
    fn apply_side_features(
        &self,
        side: Side,
        features: SparseRow,
        effects: &PaddedMatrix,
        has_history: bool,
        row: &mut RowMut,
    ) -> Result<()> {
        let layout = self.layout();
        let Some(cold_start) = &self.priors[side].cold_start else {
            return Err(Error::Invalid(format!("the model has no {side} side features")));
        };
        let (column_count, expected_count) = (effects.column_count(), 2 * (layout.factors + 1));
        ensure!(
            column_count == expected_count,
            "the side feature coefficients have {column_count} columns, expected {expected_count}"
        );
        let mut sums = vec![0.0; column_count];
        add_effects(1.0, features, effects, &mut sums);
        let (prior_effect, cold_start_effect) = sums.split_at(layout.factors + 1);
        let columns = layout.get_value_columns(StateBlock::FeatureEffect);
        row.state[columns].copy_from_slice(prior_effect);
        if !has_history {
            let mut mean = cold_start.intercept.clone();
            add_scaled(1.0, cold_start_effect, &mut mean);
            row.vector[..layout.factors].copy_from_slice(&mean[..layout.factors]);
            *row.bias = mean[layout.factors];
            let columns = layout.get_value_columns(StateBlock::Variance);
            row.state[columns].copy_from_slice(&cold_start.variance);
        }
        Ok(())
    }

    fn get_state_schema(&self, side: Side) -> StateSchema {
        let layout = self.layout();
        let get_values = |block| StateColumns::Vector(layout.get_value_columns(block));
        let get_scalar = |block| StateColumns::Scalar(layout.get_scalar_column(block));
        let mut fields = vec![
            ("variance", get_values(StateBlock::Variance)),
            ("noise_multiplier", get_scalar(StateBlock::Variance)),
            ("implicit_effect", get_values(StateBlock::ImplicitEffect)),
            ("has_implicit_effect", get_scalar(StateBlock::ImplicitEffect)),
        ];
        if layout.has_row_weights {
            fields.push(("weight", StateColumns::Scalar(layout.weight_column())));
            fields.push(("duplicate_group", StateColumns::Scalar(layout.duplicate_group_column())));
        }
        if self.priors[side].cold_start.is_some() {
            fields.push(("feature_effect", get_values(StateBlock::FeatureEffect)));
        }
        StateSchema {
            column_count: layout.get_block_columns(self.get_last_block(side)).end,
            fields,
        }
    }

    fn predict_variance(&self, user: RowRef, item: RowRef) -> Option<f32> {
        let Likelihood::Gaussian { noise_precision, .. } = self.likelihood else { return None };
        let column = self.layout().noise_multiplier_column();
        let noise_variance = 1.0 / (noise_precision * user.state[column] * item.state[column]);
        Some(noise_variance + self.variance_inflation * self.compute_score_variance(user, item))
    }
}
