//! Model size and iteration counts. They depend on the size of the data, never on elapsed time.

use serde::{Deserialize, Serialize};

use super::implicit_features::ACTIVITY_FEATURE_COUNT;
use super::observations::Observations;
use super::resume::PreviousFit;
use super::weights::sum_as_f64;
use crate::kernel::Loss;
use crate::solver::DataChange;
use crate::sparse::{DuplicatePolicy, Sides};

/// The caller's settings. [`Plan::new`] chooses those that are `None`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Settings {
    pub loss: Loss,
    pub factors: Option<usize>,
    pub iterations: Option<usize>,
    pub seed: u64,
    /// With [`DuplicatePolicy::Count`], labels are packed counts.
    pub on_duplicate: Option<DuplicatePolicy>,
}

/// The resolved settings, which Python exposes as `settings_`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Plan {
    pub factors: usize,
    /// Number of factors that the data can support. The prior holds the others at zero.
    pub rank: usize,
    pub iterations: usize,
    /// Number of leading iterations that are variational. The remaining ones are Gibbs sweeps.
    #[serde(rename = "variational")]
    pub variational_iterations: usize,
    /// Number of leading iterations that are excluded from the average.
    #[serde(rename = "first_averaged")]
    pub burn_in_iterations: usize,
    /// Number of singular vectors of the observation indicator matrix.
    #[serde(rename = "patterns")]
    pub implicit_feature_count: usize,
    /// Subspace iteration steps for those singular vectors.
    pub power_steps: usize,
    /// Conjugate-gradient steps per sampled row. Too few bias the samples of short rows.
    pub sampling_steps: usize,
    /// The limit for [`Self::double_factors`].
    #[serde(skip)]
    max_factors: usize,
    #[serde(skip)]
    max_rank: usize,
}

impl Plan {
    /// The iterations follow from the number of entries, and the model size from their weights.
    pub fn new(settings: &Settings, observations: &Observations) -> Self {
        /// With fewer iterations, the Monte Carlo error exceeds the gain from sampling.
        const MIN_SAMPLING_ITERATIONS: usize = 16;
        const MAX_DEFAULT_FACTORS: usize = 256;
        let Observations { counts, weights, .. } = observations;
        let rating_count = observations.compute_effective_count().round() as usize;
        let row_counts = Sides::from_fn(|side| {
            sum_as_f64(&weights[side].compute_prior_weights()).round() as usize
        });
        let total_rows = row_counts.user + row_counts.item;
        let entry_count: usize = counts.user.iter().map(|&count| count as usize).sum();
        let rated_row_count = counts.user.iter().chain(&counts.item).filter(|&&n| n > 0).count();
        // A binary label carries less information than a rating, and supports a smaller model.
        let has_few_labels = settings.loss == Loss::Logistic && rating_count < 300_000;
        let max_iterations = if has_few_labels { 110 } else { 250 };
        let default_iterations = (100_000_000 / (entry_count + 16 * rated_row_count))
            .clamp(MIN_SAMPLING_ITERATIONS, max_iterations);
        let iterations = settings.iterations.unwrap_or(default_iterations);
        let is_sampling = iterations >= MIN_SAMPLING_ITERATIONS;
        let variational_iterations = if is_sampling { 4 } else { iterations };
        let burn_in_iterations =
            if is_sampling { variational_iterations + iterations / 10 } else { iterations - 1 };

        let max_rank =
            rating_count.isqrt().div_ceil(2).min(row_counts.user).min(row_counts.item).max(1);
        let is_sparse = rating_count < 32 * row_counts.user.max(row_counts.item);
        let default_factors = if has_few_labels || rating_count < 5 * total_rows {
            16
        } else if is_sampling && rating_count >= 3_000_000 && !is_sparse {
            64
        } else {
            32
        };
        let factors = settings.factors.unwrap_or(max_rank.min(default_factors));
        let can_grow = settings.factors.is_none() && settings.loss == Loss::Squared;
        let has_wide_features = iterations >= 50 && rating_count >= 50_000 && !has_few_labels;
        // Including the activity features, both widths are whole cache lines.
        let feature_width = if has_wide_features { 96 } else { 32 };
        Self {
            factors,
            rank: factors.min(max_rank),
            iterations,
            variational_iterations,
            burn_in_iterations,
            implicit_feature_count: feature_width - ACTIVITY_FEATURE_COUNT,
            power_steps: if is_sampling { 2 } else { 1 },
            sampling_steps: if is_sparse { 6 } else { 3 },
            max_factors: if can_grow { max_rank.min(MAX_DEFAULT_FACTORS) } else { factors },
            max_rank,
        }
    }

    /// Whether any iteration is a Gibbs sweep.
    pub fn is_sampling(&self) -> bool {
        self.variational_iterations < self.iterations
    }

    /// This plan with the factor count of `previous`, or a higher one if that may grow.
    pub fn with_previous_factors(self, previous: &PreviousFit) -> Self {
        let (factors, max_factors) = match previous.can_grow {
            true => (self.factors.max(previous.factor_count()), self.max_factors),
            false => (previous.factor_count(), 0),
        };
        Self { factors, rank: factors.min(self.max_rank), max_factors, ..self }
    }

    /// This plan for a chain that starts from a previous fit. Sampling then needs no variational
    /// iterations.
    pub fn shorten_for_refit(self, change: &DataChange) -> Self {
        const MIN_SHARE: f32 = 0.22;
        let iterations = change.scale_iterations(self.iterations, MIN_SHARE);
        let (variational_iterations, burn_in_iterations) = match self.is_sampling() {
            true => (0, iterations.div_ceil(8)),
            false => (iterations, iterations - 1),
        };
        Self { iterations, variational_iterations, burn_in_iterations, ..self }
    }

    /// This plan with up to twice the factors, or `None` if they cannot grow.
    pub fn double_factors(self) -> Option<Self> {
        let factors = self.max_factors.min(2 * self.factors);
        (factors > self.factors).then_some(Self { factors, rank: factors, ..self })
    }
}
