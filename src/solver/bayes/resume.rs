//! A refit from a previous fit: a short chain from its rows, averaged with them.
//!
//! Each refit draws new noise, and moves the previous posterior mean m towards the chain's average a:
//!
//! ```text
//! m ← m + g (a − m),   g = min(1, 3 √change)
//! ```
//!
//! The Monte Carlo error of the short chains thus averages out over successive refits, while a row
//! whose ratings have changed follows them at once.

use super::chain::Chain;
use super::conditional::Likelihood;
use super::layout::StateBlock;
use super::posterior::Posterior;
use crate::error::Result;
use crate::runtime::Job;
use crate::solver::{Factors, WarmStart};
use crate::sparse::{Side, Sides};

/// Lets what the previous fit learned from erased rows decay even while the data stays the same.
const MIN_GAIN: f32 = 0.1;

pub struct PreviousFit<'a> {
    pub start: WarmStart<'a>,
    pub posterior: &'a Posterior,
    /// The number of refits since the last fresh fit, including this one.
    pub generation: u32,
    /// Whether the factor count may exceed the previous one.
    pub can_grow: bool,
}

fn compute_gain(change: f32) -> f32 {
    (3.0 * change.sqrt()).clamp(MIN_GAIN, 1.0)
}

/// Sets `values` to `previous` + `gain` (`values` − `previous`).
fn blend_values(gain: f32, previous: &[f32], values: &mut [f32]) {
    values.iter_mut().zip(previous).for_each(|(value, old)| *value = old + gain * (*value - old));
}

impl PreviousFit<'_> {
    pub(super) fn factor_count(&self) -> usize {
        self.start.rows.item.vectors.column_count()
    }

    /// Replaces the initial rows and precisions of `chain`, which has the same factor count.
    pub(super) fn initialize_chain(&self, job: &Job, chain: &mut Chain) -> Result<()> {
        if let (
            Likelihood::Gaussian { noise_precision, .. },
            Likelihood::Gaussian { noise_precision: previous, .. },
        ) = (&mut chain.likelihood, self.posterior.likelihood)
        {
            *noise_precision = previous;
        }
        let columns = 0..=self.posterior.layout().noise_multiplier_column();
        for side in Side::BOTH {
            let (rows, prior) = (&mut chain.rows[side], &mut chain.priors[side]);
            for index in (0..rows.row_count()).filter(|&row| chain.weighted_counts[side][row] > 0.0)
            {
                let (row, previous) = (rows.row_mut(index), self.start.rows[side].row(index));
                row.vector.copy_from_slice(previous.vector);
                *row.bias = previous.bias;
                row.state[columns.clone()].copy_from_slice(&previous.state[columns.clone()]);
            }
            prior.precision.clone_from(&self.posterior.priors[side].precision);
            prior.update(job, rows, &[], false, None)?;
        }
        Ok(())
    }

    /// Averages the chain's `rows` and the prior means of `posterior` with the previous ones.
    pub(super) fn blend_fit(&self, rows: &mut Sides<Factors>, posterior: &mut Posterior) {
        let WarmStart { rows: previous_rows, change } = &self.start;
        let (layout, previous_layout) = (posterior.layout(), self.posterior.layout());
        for side in Side::BOTH {
            for (index, row_change) in change.by_row[side].iter().enumerate() {
                let gain = compute_gain(change.overall + row_change);
                let (row, previous) = (rows[side].row_mut(index), previous_rows[side].row(index));
                blend_values(gain, previous.vector, row.vector);
                blend_values(gain, &[previous.bias], std::slice::from_mut(row.bias));
                blend_values(gain, &previous.state[..=layout.noise_multiplier_column()], row.state);
            }

            let (prior, previous_prior) =
                (&mut posterior.priors[side], &self.posterior.priors[side]);
            // The coefficients of side features are not averaged, because their columns may have
            // changed. The other terms of the same regression must stay consistent with them.
            if prior.cold_start.is_some() || previous_prior.cold_start.is_some() {
                continue;
            }
            let (gain, block) = (compute_gain(change.overall), StateBlock::ImplicitEffect);
            blend_values(
                gain,
                &previous_prior.mean_implicit_effect,
                &mut prior.mean_implicit_effect,
            );
            for (previous, values) in
                previous_prior.activity_coefficients.iter().zip(&mut prior.activity_coefficients)
            {
                blend_values(gain, previous, values);
            }
            let states = &mut rows[side.other()].state;
            for index in 0..states.row_count() {
                let (state, previous) =
                    (states.row_mut(index), previous_rows[side.other()].state.row(index));
                if previous[previous_layout.get_scalar_column(block)]
                    * state[layout.get_scalar_column(block)]
                    > 0.0
                {
                    let previous = &previous[previous_layout.get_value_columns(block)];
                    blend_values(gain, previous, &mut state[layout.get_value_columns(block)]);
                }
            }
        }
    }

    /// Averages the chain's estimate of the variance inflation with the previous one.
    pub(super) fn blend_variance_inflation(&self, posterior: &mut Posterior) {
        let (gain, previous) =
            (compute_gain(self.start.change.overall), self.posterior.variance_inflation);
        blend_values(gain, &[previous], std::slice::from_mut(&mut posterior.variance_inflation));
    }
}
