//! The conditional posterior of one row, given the rows of the other side.
//!
//! [`RowSystem`] receives it divided by the row's noise precision t = α τ: weights ω_j τ_j, ridge
//! ρ λ / t. The variational update adds the variance term d = Σ_j w_j var(y_j) to the ridge. Labels
//! have t = 1, and weights from the Pólya–Gamma augmentation of the logistic likelihood.

use serde::{Deserialize, Serialize};

use super::layout::{StateBlock, StateLayout};
use crate::kernel::{BiasPrior, RowSystem, add_weighted_rows, run_vectorized};
use crate::solver::{Factors, RowMut, RowRef};
use crate::sparse::{BinomialCount, Side, SparseRow};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Likelihood {
    /// (rating − `mean`) / `std_dev` is normal around the score, with precision α τ_u τ_i. A model
    /// from file format version 1 has none of the options.
    Gaussian {
        mean: f32,
        std_dev: f32,
        /// α.
        noise_precision: f32,
        /// Whether rows have the weights of [`super::weights`].
        has_row_weights: bool,
        /// See [`Self::compute_prior_scale`].
        scales_user_prior: bool,
        /// For heavy-tailed values: a residual e beyond δ has the Huber weight δ / |e|.
        huber_threshold: Option<f32>,
    },
    /// An entry is one label, 0 or 1.
    Logistic,
    /// An entry is a packed [`BinomialCount`].
    Binomial,
}

impl Likelihood {
    pub fn has_labels(self) -> bool {
        !matches!(self, Self::Gaussian { .. })
    }

    pub fn is_robust(self) -> bool {
        matches!(self, Self::Gaussian { huber_threshold: Some(_), .. })
    }

    #[inline]
    pub fn get_layout(self, factors: usize) -> StateLayout {
        let has_row_weights = matches!(self, Self::Gaussian { has_row_weights: true, .. });
        StateLayout { factors, has_row_weights }
    }

    /// The factor ρ by which a row's prior precision exceeds λ.
    ///
    /// A user who spreads their ratings widely has both more noise and larger factors, so ρ = τ^¼.
    /// With ρ = 1, a low τ would also shrink that user's factors.
    #[inline]
    pub fn compute_prior_scale(self, side: Side, noise_multiplier: f32) -> f32 {
        match (self, side) {
            (Self::Gaussian { scales_user_prior: true, .. }, Side::User) => {
                noise_multiplier.sqrt().sqrt()
            }
            _ => 1.0,
        }
    }

    /// The mean label of an entry, and its number of labels.
    #[inline(always)]
    pub fn decode_label(self, value: f32) -> (f32, f32) {
        if !matches!(self, Self::Binomial) {
            return (value, 1.0);
        }
        let count = BinomialCount::unpack(value.into());
        (count.rate(), count.trials as f32)
    }
}

/// The inputs that all rows of one side share.
#[derive(Clone, Copy)]
pub struct RowConditional<'a> {
    pub side: Side,
    pub likelihood: Likelihood,
    /// λ for each factor, then for the bias.
    pub prior_precision: &'a [f32],
    /// The rows of the other side.
    pub fixed: &'a Factors,
}

impl RowConditional<'_> {
    #[inline]
    pub fn layout(&self) -> StateLayout {
        self.likelihood.get_layout(self.prior_precision.len() - 1)
    }

    #[inline]
    pub fn get_prior_scale(&self, row: RowRef) -> f32 {
        let noise_multiplier = row.state[self.layout().noise_multiplier_column()];
        self.likelihood.compute_prior_scale(self.side, noise_multiplier)
    }

    /// The row's noise precision t = α τ.
    #[inline]
    pub fn get_noise_precision(&self, row: RowRef) -> f32 {
        match self.likelihood {
            Likelihood::Gaussian { noise_precision, .. } => {
                noise_precision * row.state[self.layout().noise_multiplier_column()]
            }
            Likelihood::Logistic | Likelihood::Binomial => 1.0,
        }
    }

    /// Loads the weights and targets of `history`. `get_scalars` returns `[bias, ω τ]` of a fixed
    /// row, and is called once per entry, in order. Returns the cross-entropy of the entries' mean
    /// labels, or 0 for ratings.
    #[inline]
    pub fn load_entries(
        &self,
        history: SparseRow,
        row: RowRef,
        mut get_scalars: impl FnMut(usize) -> [f32; 2],
        system: &mut RowSystem,
    ) -> f32 {
        let (vectors, biases) = (self.fixed.vectors.view(), &self.fixed.bias);
        match self.likelihood {
            Likelihood::Gaussian { mean, std_dev, huber_threshold, .. } => {
                let scale = std_dev.recip();
                system.entries.load(history, move |column, value| {
                    let [bias, weight] = get_scalars(column);
                    (weight, (value - mean) * scale - bias)
                });
                if let Some(threshold) = huber_threshold {
                    system.score_entries(vectors, row.vector);
                    let (weights, targets) = system.entries.weights_and_targets_mut();
                    for ((weight, target), dot) in
                        weights.iter_mut().zip(targets).zip(&system.scores)
                    {
                        *weight *= threshold / (dot + row.bias - *target).abs().max(threshold);
                    }
                }
                0.0
            }
            Likelihood::Logistic => {
                system.load_labels(history, row.vector, row.bias, vectors, biases)
            }
            Likelihood::Binomial => {
                let (rates, trial_counts): (Vec<_>, Vec<_>) =
                    history.values().iter().map(|&v| self.likelihood.decode_label(v)).unzip();
                let labels = SparseRow::new(history.columns(), &rates);
                let loss = system.load_labels(labels, row.vector, row.bias, vectors, biases);
                let weights = system.entries.weights_and_targets_mut().0.iter_mut();
                weights.zip(trial_counts).for_each(|(weight, count)| *weight *= count);
                loss
            }
        }
    }

    /// Sets `sum` to Σ_j w_j × (`block` of fixed row j's state), over the loaded entries.
    pub fn sum_fixed_state(&self, block: StateBlock, system: &RowSystem, sum: &mut Vec<f32>) {
        let columns = self.layout().get_block_columns(block);
        sum.clear();
        sum.resize(columns.len(), 0.0);
        add_weighted_rows(
            self.fixed.state.view().slice_columns(columns).into(),
            &system.entries,
            sum,
        );
    }

    /// Sets the ridge to ρ λ / t + d and scales `prior_mean` by (ρ λ / t) / ridge, where t is
    /// `noise_precision` and d is `variance_term` (zero when sampling).
    #[inline]
    pub fn set_prior(
        &self,
        row: RowRef,
        noise_precision: f32,
        prior_mean: &[f32],
        variance_term: &[f32],
        system: &mut RowSystem,
    ) {
        let factors = self.layout().factors;
        let ridge_scale = self.get_prior_scale(row) / noise_precision;
        let bias_ridge = self.prior_precision[factors] * ridge_scale;
        system.bias_prior = Some(BiasPrior { ridge: bias_ridge, mean: prior_mean[factors] });
        let (ridges, scaled_means) = system.ridge_and_prior_mean_mut();
        let inputs = self.prior_precision.iter().zip(prior_mean).zip(variance_term);
        run_vectorized(
            #[inline(always)]
            || {
                for ((ridge, scaled_mean), ((precision, mean), variance_term)) in
                    ridges.iter_mut().zip(scaled_means).zip(inputs)
                {
                    *ridge = precision * ridge_scale + variance_term;
                    *scaled_mean = mean * precision * ridge_scale / *ridge;
                }
            },
        );
    }

    /// Sets the row's variances to the inverse diagonal of the last solve's precision matrix.
    #[inline]
    pub fn store_variances(&self, noise_precision: f32, system: &mut RowSystem, row: &mut RowMut) {
        let (diagonal, bias_diagonal) = system.diagonal();
        row.state[diagonal.len()] = (noise_precision * bias_diagonal).recip();
        let coordinates = row.state.iter_mut().zip(diagonal);
        run_vectorized(
            #[inline(always)]
            || coordinates.for_each(|(variance, d)| *variance = (noise_precision * d).recip()),
        );
    }

    /// What the posterior variances of both sides add to the expected squared error.
    pub fn compute_error_variance(
        &self,
        noise_precision: f32,
        row: RowRef,
        variance_term: &[f32],
    ) -> f32 {
        let factors = self.layout().factors;
        let fixed_side_variance: f32 =
            row.vector[..factors].iter().zip(variance_term).map(|(x, d)| x * x * d).sum();
        let scale = self.get_prior_scale(row);
        let effective_parameter_count: f32 =
            self.prior_precision.iter().zip(row.state).map(|(p, v)| 1.0 - scale * p * v).sum();
        fixed_side_variance
            + variance_term[factors]
            + effective_parameter_count.max(0.0) / noise_precision
    }

    /// The mean and the shape of the gamma posterior of τ, for a row with `rating_count` ratings.
    pub fn infer_noise_multiplier(&self, rating_count: f32, squared_error: f32) -> (f32, f32) {
        /// Without this bound, ratings far from the prior mean would be treated as pure noise.
        const MIN_MULTIPLIER: f32 = 0.25;
        // The prior of τ has mean 1 and the weight of this many ratings.
        let pseudo_count = match self.side {
            Side::User => 25.0,
            Side::Item => 60.0,
        };
        let total_count = pseudo_count + rating_count;
        let mean = match self.likelihood {
            Likelihood::Gaussian { noise_precision, .. } => {
                total_count / (pseudo_count + noise_precision * squared_error)
            }
            Likelihood::Logistic | Likelihood::Binomial => 1.0,
        };
        (mean.max(MIN_MULTIPLIER), total_count / 2.0)
    }
}

/// Σ_j w_j (s_j − t_j)² over the `scores` s of `system`, which it overwrites. t comes from `targets`
/// instead of the loaded entries.
pub fn compute_squared_error(targets: &[f32], system: &mut RowSystem) -> f32 {
    const LANES: usize = 16;
    let terms = system.scores.iter_mut().zip(system.entries.weights()).zip(targets);
    let mut sums = [0.0; LANES];
    run_vectorized(
        #[inline(always)]
        || terms.for_each(|((score, w), t)| *score = w * (*score - t).powi(2)),
    );
    let (chunks, remainder) = system.scores.as_chunks::<LANES>();
    chunks.iter().for_each(|terms| sums.iter_mut().zip(terms).for_each(|(sum, t)| *sum += t));
    sums.iter().chain(remainder).sum()
}
