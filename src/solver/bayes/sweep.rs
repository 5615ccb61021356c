//! One half-step of the chain: a variational update or a Gibbs sample of every row of one side.

use std::ops::Range;

use rand::Rng;
use rand_distr::Gamma;
use serde::{Deserialize, Serialize};

use super::conditional::{Likelihood, RowConditional, compute_squared_error};
use super::perturbation::{perturb_system, sample_polya_gamma_weights};
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::{GatherTable, RowSystem, SolveMethod, TableView, estimate_weighted_sum};
use crate::random;
use crate::runtime::Job;
use crate::solver::{
    Factors, FixedRows, HalfStep, RowBlock, RowMut, StepOutput, StepSums, run_half_step,
};
use crate::sparse::SparseRow;

/// The over-relaxation factor of a variational update, which speeds up the alternation.
const VARIATIONAL_RELAXATION: f32 = 1.3;
/// In the first iteration a step is the whole row, so over-relaxation adds a larger error.
const FIRST_VARIATIONAL_RELAXATION: f32 = 1.1;
/// A sample of a longer row takes one conjugate-gradient step fewer. Its posterior is so narrow that
/// the error of the sample hardly affects a prediction.
const MAX_SHORT_ROW_ENTRIES: u32 = 1024;
/// The over-relaxation factor ω. A row moves ω times its step, with the noise variance scaled by
/// (2 − ω) / ω so that the posterior stays invariant. This lowers the chain's autocorrelation.
const OVER_RELAXATION: f32 = 1.4;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SamplingOptions {
    pub seed: u64,
    pub stream: u64,
    /// Conjugate-gradient steps per row.
    pub solver_steps: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub(super) likelihood: Likelihood,
    /// λ for each factor, then for the bias.
    pub(super) prior_precision: Vec<f32>,
    /// `None` selects the variational update.
    pub(super) sampling: Option<SamplingOptions>,
    pub(super) updates_noise_multipliers: bool,
}

/// The read-only inputs of a sweep over one block of rows.
struct SweepContext<'a> {
    sweep: &'a Sweep,
    conditional: RowConditional<'a>,
    fixed_vectors: TableView<'a>,
    /// The variance block of the fixed side's state, which only the variational update reads.
    fixed_variances: TableView<'a>,
    /// Each row minus its prior mean: the factors, then the bias.
    residuals: &'a PaddedMatrix,
    /// `[bias, ω τ]` and the key of each fixed row, packed because every entry reads all three.
    fixed_scalars: Vec<([f32; 2], u32)>,
}

/// The loss accumulator and the scratch buffers of one task.
#[derive(Default)]
struct TaskState {
    loss: f64,
    prior_mean: Vec<f32>,
    variance_term: Vec<f32>,
    unperturbed_targets: Vec<f32>,
    exponential_samples: Vec<f32>,
    random_bits: Vec<u32>,
    entry_keys: Vec<u32>,
}

impl Sweep {
    pub const NAME: &str = "bayes_sweep";
}

impl HalfStep for Sweep {
    fn to_json(&self) -> serde_json::Result<(&'static str, serde_json::Value)> {
        Ok((Self::NAME, serde_json::to_value(self)?))
    }

    /// The prior is estimated from the rows of every sweep.
    fn next_read(&self) -> Option<StepOutput> {
        Some(StepOutput::Factors)
    }

    /// When sampling, only τ, the key and ω of the fixed side's state are read.
    fn get_required_state_columns(&self, column_count: usize) -> Range<usize> {
        let layout = self.likelihood.get_layout(self.prior_precision.len() - 1);
        let start = layout.noise_multiplier_column();
        let end = start + 2 + usize::from(layout.has_row_weights);
        if self.sampling.is_some() { start..end } else { 0..column_count }
    }

    fn is_state_compatible(&self, block: RowBlock, rows: &Factors) -> bool {
        let layout = self.likelihood.get_layout(rows.vectors.column_count());
        let fixed_width = block.fixed_factors.state.column_count();
        self.prior_precision.len() == layout.factors + 1
            && layout.has_row_weights != self.likelihood.has_labels()
            && block.prior_means.is_some_and(|matrix| matrix.column_count() == layout.factors + 1)
            && rows.state.column_count() == layout.block_width()
            && (fixed_width == layout.block_width()
                || fixed_width == self.get_required_state_columns(layout.block_width()).len())
    }

    /// `block.prior_means` holds each row minus its prior mean. Returns Σ ω_u ω_i τ_u τ_i error² for
    /// ratings, and the cross-entropy before the update for labels.
    fn run(&self, job: &Job, block: RowBlock, rows: &mut Factors) -> Result<StepSums> {
        let RowBlock { side, matrix, fixed_factors: fixed, .. } = block;
        let (likelihood, prior_precision) = (self.likelihood, &self.prior_precision[..]);
        let conditional = RowConditional { side, likelihood, prior_precision, fixed };
        let layout = conditional.layout();
        let is_state_sliced = fixed.state.column_count() < layout.block_width();
        let first_column = if is_state_sliced { 0 } else { layout.noise_multiplier_column() };
        let get_scalars = |j: usize| {
            let scalars = &fixed.state.row(j)[first_column..];
            let weight = if layout.has_row_weights { scalars[0] * scalars[2] } else { scalars[0] };
            ([fixed.bias[j], weight], scalars[1].to_bits())
        };
        let fixed_scalars = (0..fixed.row_count()).map(get_scalars).collect();
        let gather_count = matrix.entry_count();
        let vectors = GatherTable::new(job, fixed.vectors.view(), gather_count)?;
        let variance_gather_count = if self.sampling.is_some() { 0 } else { gather_count };
        let variances = GatherTable::new(job, fixed.state.view(), variance_gather_count)?;
        let fixed_rows = FixedRows { vectors: vectors.view(), bias: &fixed.bias };
        let context = SweepContext {
            sweep: self,
            conditional,
            fixed_vectors: vectors.view(),
            fixed_variances: variances.view(),
            residuals: block.prior_means.expect("a sweep requires `prior_means`"),
            fixed_scalars,
        };
        let tasks =
            run_half_step(job, matrix, rows, fixed_rows, |index, history, row, system, task| {
                if !history.is_empty() {
                    context.update_row(index, history, row, system, task);
                }
            })?;
        Ok([tasks.iter().map(|task: &TaskState| task.loss).sum(), 0.0])
    }
}

impl SweepContext<'_> {
    fn update_row(
        &self,
        index: usize,
        history: SparseRow,
        row: &mut RowMut,
        system: &mut RowSystem,
        task: &mut TaskState,
    ) {
        let conditional = &self.conditional;
        let (layout, fixed_vectors) = (conditional.layout(), self.fixed_vectors);
        let has_labels = conditional.likelihood.has_labels();
        let noise_precision = conditional.get_noise_precision(row.as_ref());
        let TaskState { loss, prior_mean, variance_term, unperturbed_targets, entry_keys, .. } =
            task;
        prior_mean.clear();
        prior_mean.extend(row.vector[..layout.factors].iter().chain([&*row.bias]));
        prior_mean.iter_mut().zip(self.residuals.row(index)).for_each(|(x, r)| *x -= r);
        let fixed_scalars = &self.fixed_scalars[..];
        let get_scalars = move |column: usize| fixed_scalars[column].0;
        *loss += f64::from(conditional.load_entries(history, row.as_ref(), get_scalars, system));
        unperturbed_targets.clear();
        unperturbed_targets.extend_from_slice(system.entries.targets());

        let mut generator = None;
        if let Some(SamplingOptions { seed, stream, solver_steps }) = self.sweep.sampling {
            let key = row.state[layout.key_column()].to_bits();
            let generator = generator.insert(random::create_generator(seed, stream, key));
            entry_keys.clear();
            entry_keys.extend(history.columns().iter().map(move |&j| fixed_scalars[j as usize].1));
            if has_labels {
                let (entries, scratch) = (&mut system.entries, &mut task.exponential_samples);
                sample_polya_gamma_weights(
                    generator,
                    conditional.likelihood,
                    history.values(),
                    entry_keys,
                    entries,
                    scratch,
                );
            }
            variance_term.resize(layout.factors, 0.0);
            conditional.set_prior(row.as_ref(), noise_precision, prior_mean, variance_term, system);

            let scale = ((2.0 - OVER_RELAXATION) / (OVER_RELAXATION * noise_precision)).sqrt();
            perturb_system(generator, scale, entry_keys, system, &mut task.random_bits);
            let method = SolveMethod::Inexact {
                steps: solver_steps,
                max_short_row_entries: MAX_SHORT_ROW_ENTRIES,
                relaxation: OVER_RELAXATION,
            };
            system.solve(fixed_vectors, row.vector, row.bias, method);
        } else {
            variance_term.resize(layout.block_width(), 0.0);
            estimate_weighted_sum(self.fixed_variances, &system.entries, variance_term);
            conditional.set_prior(row.as_ref(), noise_precision, prior_mean, variance_term, system);
            let relaxation = match self.sweep.updates_noise_multipliers {
                true => VARIATIONAL_RELAXATION,
                false => FIRST_VARIATIONAL_RELAXATION,
            };
            let method =
                SolveMethod::Inexact { steps: 2, max_short_row_entries: u32::MAX, relaxation };
            system.solve(fixed_vectors, row.vector, row.bias, method);
        }
        conditional.store_variances(noise_precision, system, row);
        if has_labels {
            return;
        }

        let mut squared_error = compute_squared_error(unperturbed_targets, system);
        if generator.is_none() {
            squared_error +=
                conditional.compute_error_variance(noise_precision, row.as_ref(), variance_term);
        }
        let weight = row.state[layout.weight_column()];
        let rating_count = row.state[layout.effective_count_column()];
        let multiplier = &mut row.state[layout.noise_multiplier_column()];
        if self.sweep.updates_noise_multipliers {
            let (mean, shape) = conditional.infer_noise_multiplier(rating_count, squared_error);
            // A shard receives its rows from another process, so the parameters can be invalid.
            *multiplier = match (generator, Gamma::new(shape, mean / shape)) {
                (Some(mut generator), Ok(posterior)) => generator.sample(posterior),
                _ => mean,
            };
        }
        *loss += f64::from(weight * *multiplier * squared_error);
    }
}
