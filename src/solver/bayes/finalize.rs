//! Builds the rows and the [`Posterior`] of a fitted model from the average of the samples.

use faer::MatRef;

use super::average::{SampleAverage, SideAverage};
use super::calibration::CalibrationPairs;
use super::chain::Chain;
use super::conditional::Likelihood;
use super::fold_in::FoldInStep;
use super::implicit_features::{ACTIVITY_FEATURE_COUNT, ImplicitFeatures};
use super::layout::StateBlock;
use super::posterior::{ColdStartPrior, Posterior, SidePrior};
use super::resume::PreviousFit;
use super::weights::RowWeights;
use crate::dense;
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::{SolveMethod, add_scaled};
use crate::runtime::Job;
use crate::solver::regression::{SideFeatures, add_effects, fit_regression, sum_columns};
use crate::solver::{Factors, RatingStore, RowRef, RowSolver};
use crate::sparse::{Side, Sides};

pub struct FinalizedModel {
    pub factors: Sides<Factors>,
    pub unknown_rows: Sides<Factors>,
    pub posterior: Posterior,
    /// The coefficients that [`RowSolver::apply_side_features`] takes, one row per feature.
    pub effects: Sides<PaddedMatrix>,
}

pub fn finalize_model(
    job: &Job,
    ratings: &dyn RatingStore,
    features: Sides<Option<&SideFeatures>>,
    chain: Chain,
    average: SampleAverage,
    calibration_pairs: Option<&CalibrationPairs>,
    previous: Option<&PreviousFit>,
) -> Result<FinalizedModel> {
    // The block moves `chain`, so that its rows are freed here.
    let Chain { mut likelihood, priors, weights, plan, .. } = { chain };
    let layout = likelihood.get_layout(plan.factors);
    if let Likelihood::Gaussian { noise_precision, .. } = &mut likelihood {
        *noise_precision = average.noise_variance.recip();
    }
    let mut averages = average.sides;
    let side_priors = Sides::from_fn(|side| {
        build_side_prior(&priors[side].implicit_features, &averages[side], features[side].is_some())
    });
    let mut posterior = Posterior { likelihood, variance_inflation: 1.0, priors: side_priors };
    for side in Side::BOTH {
        let (average, other_average) = averages.split(side);
        let basis = &priors[side.other()].implicit_features.basis;
        let implicit_effects = dense::multiply(job, basis, get_basis_coefficients(other_average))?;
        let state_width = layout.get_block_columns(posterior.get_last_block(side)).end;
        let mut state = PaddedMatrix::zeros(average.rows.row_count(), state_width)?;
        state.for_each_row(job, |row, state| {
            let columns = layout.get_block_columns(StateBlock::Variance);
            state[columns].copy_from_slice(average.rows.state.row(row));
            let multiplier = &mut state[layout.noise_multiplier_column()];
            *multiplier = multiplier.recip();
            weights[side].write_state(row, layout, state);
            let block = StateBlock::ImplicitEffect;
            add_scaled(1.0, implicit_effects.row(row), &mut state[layout.get_value_columns(block)]);
            state[layout.get_scalar_column(block)] =
                f32::from(weights[side].effective_counts[row] > 0.0);
            if let Some(features) = features[side] {
                let effect = &mut state[layout.get_value_columns(StateBlock::FeatureEffect)];
                add_effects(1.0, features.matrix().row(row), &average.side_coefficients, effect);
            }
        })?;
        average.rows.state = state;
    }
    drop(priors);

    let Sides { user, item } = averages;
    let coefficients = Sides { user: user.side_coefficients, item: item.side_coefficients };
    let mut rows = Sides { user: user.rows, item: item.rows };
    if let Some(previous) = previous {
        previous.blend_fit(&mut rows, &mut posterior);
    }
    // Fold in every user, so that `recommend_for` and `explain` reproduce the fitted rows.
    // Without sampling, the rows already solve that problem for the previous items.
    let step_count = if plan.is_sampling() { 5 } else { 2 };
    let fold_in =
        FoldInStep { posterior: posterior.clone(), method: SolveMethod::Steps(step_count) };
    ratings.send_factors(job, &rows)?;
    ratings.run_half_step(job, Side::User, &fold_in, None, &mut rows)?;
    ratings.fetch_factors(job, Side::User, &mut rows.user)?;

    if let Some(pairs) = calibration_pairs {
        // Real ratings have heavier tails than the Gaussian likelihood, which by itself makes 90%
        // intervals over-cover. The square root applies about half of the correction.
        let compute_variance =
            |user: RowRef, item: RowRef| posterior.compute_score_variance(user, item);
        posterior.variance_inflation = pairs.compute_variance_ratio(&rows, compute_variance).sqrt();
        if let Some(previous) = previous {
            previous.blend_variance_inflation(&mut posterior);
        }
    }

    let Sides { user, item } = Sides::try_from_fn(|side| {
        let (weights, rows) = (&weights[side], &mut rows[side]);
        fit_cold_start(
            job,
            side,
            weights,
            features[side],
            &coefficients[side],
            rows,
            &mut posterior,
        )
    })?;
    let (unknown_rows, effects) =
        (Sides { user: user.0, item: item.0 }, Sides { user: user.1, item: item.1 });
    Ok(FinalizedModel { factors: rows, unknown_rows, posterior, effects })
}

/// The coefficients of the singular vectors, without those of the activity features.
fn get_basis_coefficients(average: &SideAverage) -> MatRef<'_, f32> {
    average.implicit_coefficients.as_ref().split_at_row(ACTIVITY_FEATURE_COUNT).1
}

fn build_side_prior(
    implicit_features: &ImplicitFeatures,
    average: &SideAverage,
    has_side_features: bool,
) -> SidePrior {
    let multiply_mean = |column: faer::ColRef<f32>| {
        column.iter().zip(&implicit_features.mean).map(|(c, m)| c * m).sum()
    };
    SidePrior {
        precision: average.prior_variance.iter().map(|variance| variance.recip()).collect(),
        activity: implicit_features.activity,
        activity_coefficients: std::array::from_fn(|feature| {
            average.implicit_coefficients.row(feature).iter().copied().collect()
        }),
        mean_implicit_effect: get_basis_coefficients(average)
            .col_iter()
            .map(multiply_mean)
            .collect(),
        cold_start: has_side_features.then(ColdStartPrior::default),
    }
}

/// Sets the rows that have no ratings. Returns the unknown-id row and the side feature
/// coefficients for [`RowSolver::apply_side_features`].
fn fit_cold_start(
    job: &Job,
    side: Side,
    row_weights: &RowWeights,
    features: Option<&SideFeatures>,
    prior_coefficients: &PaddedMatrix,
    rows: &mut Factors,
    posterior: &mut Posterior,
) -> Result<(Factors, PaddedMatrix)> {
    let layout = posterior.layout();
    let factors = layout.factors;
    let mut targets = PaddedMatrix::zeros(rows.row_count(), factors + 1)?;
    targets.for_each_row(job, |row, values| {
        add_scaled(1.0, rows.vectors.row(row), values);
        values[factors] = rows.bias[row];
    })?;
    // Each user is unknown once, so all have weight 1. An unrated item is either rare (weight 1)
    // or new, and then queried in proportion to its future count n. √n is the compromise.
    let counts = &row_weights.effective_counts;
    let mut weights = row_weights.compute_prior_weights();
    if side == Side::Item {
        weights.iter_mut().zip(counts).for_each(|(weight, count)| *weight *= count.sqrt());
    }
    let total = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() as f32;
    let mean_state = sum_columns(job, &rows.state, |row, value| value * weights[row] / total)?;

    let mut unknown_row = Factors::zeros(1, factors, rows.state.column_count())?;
    let population = fit_regression(job, None, (&targets, factors), &weights)?;
    let row = unknown_row.row_mut(0);
    row.vector[..factors].copy_from_slice(&population.intercept[..factors]);
    *row.bias = population.intercept[factors];
    row.state.copy_from_slice(&mean_state);
    // The between-row variance is not underestimated, so cancel the inflation in advance.
    let compute_total_variance = |between_rows: &[f32]| -> Vec<f32> {
        let terms = between_rows.iter().zip(&mean_state);
        terms.map(|(between, within)| between / posterior.variance_inflation + within).collect()
    };
    let variance = compute_total_variance(&population.variance);
    row.state[layout.get_value_columns(StateBlock::Variance)].copy_from_slice(&variance);
    row.state[layout.noise_multiplier_column()] = 1.0;
    RowWeights::from_counts(&[0]).write_state(0, layout, row.state);
    row.state[layout.get_block_columns(StateBlock::ImplicitEffect)].fill(0.0);

    let mut effects = PaddedMatrix::zeros(prior_coefficients.row_count(), 2 * (factors + 1))?;
    if features.is_some() {
        let fit = fit_regression(job, features, (&targets, factors), &weights)?;
        effects.for_each_row(job, |feature, effects| {
            add_scaled(1.0, prior_coefficients.row(feature), &mut effects[..=factors]);
            add_scaled(1.0, fit.coefficients.row(feature), &mut effects[factors + 1..]);
        })?;
        let (variance, intercept) = (compute_total_variance(&fit.variance), fit.intercept);
        posterior.priors[side].cold_start = Some(ColdStartPrior { intercept, variance });
    }
    for index in (0..rows.row_count()).filter(|&index| counts[index] == 0.0) {
        let mut row = rows.row_mut(index);
        row.assign(unknown_row.row(0));
        if let Some(features) = features {
            let row_features = features.matrix().row(index);
            posterior.apply_side_features(side, row_features, &effects, false, &mut row)?;
        }
    }
    Ok((unknown_row, effects))
}
