//! The state of the Markov chain, and one iteration over both sides.

use faer::Mat;

use super::RandomStream;
use super::conditional::Likelihood;
use super::implicit_features::ImplicitFeatures;
use super::layout::encode_key;
use super::observations::Observations;
use super::plan::{Plan, Settings};
use super::prior::Prior;
use super::resume::PreviousFit;
use super::sweep::{SamplingOptions, Sweep};
use super::weights::{RowWeights, sum_as_f64};
use crate::error::Result;

use crate::dense::{self, PaddedMatrix};
use crate::kernel::add_scaled;
use crate::memory;
use crate::random::Draw;
use crate::runtime::Job;
use crate::solver::regression::{SideFeatures, StreamSeed, sum_columns};
use crate::solver::{Factors, RatingStore, RowKeys};
use crate::sparse::{Side, Sides};

const INITIAL_STD_DEV: f32 = 0.2;

pub struct Chain<'a> {
    pub plan: Plan,
    pub likelihood: Likelihood,
    pub rows: Sides<Factors>,
    pub priors: Sides<Prior<'a>>,
    pub weights: &'a Sides<RowWeights>,
    /// Σ ω_u ω_i over the ratings of each row.
    pub weighted_counts: Sides<Vec<f32>>,
    ratings: &'a dyn RatingStore,
    rating_count: f64,
    seed: u64,
}

impl<'a> Chain<'a> {
    /// Initializes the user vectors to zero and the item vectors to their implicit features, which
    /// are correlated with the final factors.
    pub fn new(
        job: &Job,
        ratings: &'a dyn RatingStore,
        features: Sides<Option<&'a SideFeatures>>,
        keys: RowKeys,
        settings: &Settings,
        observations: &'a Observations,
        plan: Plan,
    ) -> Result<Self> {
        let (seed, likelihood) = (settings.seed, observations.likelihood);
        let Observations { counts, weights, .. } = observations;
        // Five matrices: the means, the variances, the average of each, and the prior's residuals.
        let total_rows = counts.user.len() + counts.item.len();
        memory::ensure_available_for_matrices(5, total_rows, plan.factors)?;
        let layout = likelihood.get_layout(plan.factors);
        let initial_item_bias = observations.label_counts.log_odds() as f32;

        let mut rows = Sides::try_from_fn(|side| {
            Factors::zeros(counts[side].len(), plan.factors, layout.block_width())
        })?;
        let Sides { user: user_features, item: item_features } =
            ImplicitFeatures::compute_for_both_sides(job, ratings, weights, keys, &plan, seed)?;
        let mut initialize_side = |side: Side, implicit: ImplicitFeatures| -> Result<_> {
            let rows = &mut rows[side];
            rows.state.for_each_row(job, |row, state| {
                state[layout.noise_multiplier_column()] = 1.0;
                state[layout.key_column()] = encode_key(keys[side][row]);
                weights[side].write_state(row, layout, state);
            })?;
            if side == Side::Item {
                let stream = RandomStream::Initialization.encode_id(side, 0);
                rows.randomize(job, &counts.item, keys.item, seed, stream, INITIAL_STD_DEV)?;
                let components = implicit.compute_principal_components(job, plan.factors)?;
                rows.vectors.for_each_row(job, |item, vector| {
                    let sqrt_weight = implicit.matrix.row(item)[0].max(f32::MIN_POSITIVE);
                    let components = &components.row(item)[..components.column_count()];
                    for (x, component) in vector.iter_mut().zip(components) {
                        *x = INITIAL_STD_DEV * component / sqrt_weight;
                    }
                    vector[plan.rank..].fill(0.0);
                })?;
                let biases = rows.bias.iter_mut().zip(&counts.item);
                let rated_biases = biases.filter(|(_, count)| **count > 0);
                rated_biases.for_each(|(bias, _)| *bias = initial_item_bias);
            }
            let mut prior = Prior::new(job, implicit, features[side], rows, &plan, settings.loss)?;
            prior
                .side_regression
                .iter_mut()
                .for_each(|regression| regression.derive_keys(keys[side]));
            Ok(prior)
        };
        let priors = Sides {
            user: initialize_side(Side::User, user_features)?,
            item: initialize_side(Side::Item, item_features)?,
        };
        ratings.send_factors(job, &rows)?;
        let weighted_counts = Sides::from_fn(|side| weights[side].compute_weighted_counts());
        let rating_count = sum_as_f64(&weighted_counts.user);
        Ok(Self {
            plan,
            likelihood,
            rows,
            priors,
            weights,
            weighted_counts,
            ratings,
            rating_count,
            seed,
        })
    }

    /// Makes this new chain a short one from `previous`, with noise that no earlier refit has drawn.
    pub fn resume_from(&mut self, job: &Job, previous: &PreviousFit) -> Result<()> {
        self.plan = self.plan.shorten_for_refit(previous.start.change);
        self.seed = Draw::new(self.seed, previous.generation.into()).0;
        previous.initialize_chain(job, self)?;
        self.ratings.send_factors(job, &self.rows)
    }

    /// α for ratings, and 1 for labels.
    pub fn noise_precision(&self) -> f32 {
        match self.likelihood {
            Likelihood::Gaussian { noise_precision, .. } => noise_precision,
            Likelihood::Logistic | Likelihood::Binomial => 1.0,
        }
    }

    /// The smallest eigenvalue, over both sides, of Σ x xᵀ in units of the summed posterior
    /// variances. It is about 1 or less if the data leaves some direction undetermined.
    pub fn compute_min_signal_to_noise(&self, job: &Job) -> Result<f64> {
        let (factors, mut min_ratio) = (self.plan.factors, f64::INFINITY);
        for side in Side::BOTH {
            let (rows, weights) = (&self.rows[side], self.weights[side].compute_prior_weights());
            let variances = sum_columns(job, &rows.state, |row, v| weights[row] * v)?;
            let mut weighted_vectors = PaddedMatrix::zeros(rows.row_count(), factors)?;
            weighted_vectors
                .for_each_row(job, |row, x| add_scaled(weights[row], rows.vectors.row(row), x))?;
            let gram = dense::multiply_transposed(job, &weighted_vectors, &rows.vectors)?;
            let ratios = Mat::from_fn(factors, factors, |i, j| {
                gram[(i, j)] / (f64::from(variances[i]) * f64::from(variances[j])).sqrt()
            });
            min_ratio = min_ratio.min(dense::decompose_symmetric(&ratios)?.0[factors - 1]);
        }
        Ok(min_ratio)
    }

    /// Updates the users, their prior, the items and their prior. Returns the training loss.
    pub fn run_iteration(&mut self, job: &Job, iteration: usize) -> Result<f64> {
        let (seed, is_sampling) = (self.seed, iteration >= self.plan.variational_iterations);
        // The rows of iteration 0 depend more on the initialization than on the data.
        let updates_hyperparameters = iteration > 0;
        let mut loss = 0.0;
        for side in Side::BOTH {
            let prior = &mut self.priors[side];

            let sweep = Sweep {
                likelihood: self.likelihood,
                prior_precision: prior.precision.clone(),
                sampling: is_sampling.then(|| SamplingOptions {
                    seed,
                    stream: RandomStream::Rows.encode_id(side, iteration),
                    solver_steps: self.plan.sampling_steps,
                }),
                updates_noise_multipliers: updates_hyperparameters,
            };
            let residuals = Some(&prior.residuals);
            [loss, _] = self.ratings.run_half_step(job, side, &sweep, residuals, &mut self.rows)?;
            self.ratings.fetch_factors(job, side, &mut self.rows[side])?;
            if let Likelihood::Gaussian { noise_precision, .. } = &mut self.likelihood {
                if updates_hyperparameters || side == Side::Item {
                    *noise_precision = ((self.rating_count + 2.0) / (loss + 1.0)) as f32;
                }
                loss /= 2.0;
            }
            let stream = RandomStream::Prior.encode_id(side, iteration);
            let sampling = is_sampling.then_some(StreamSeed { seed, stream });
            let rows = &self.rows[side];
            let column = self.likelihood.get_layout(self.plan.factors).noise_multiplier_column();
            let get_scale =
                |row| self.likelihood.compute_prior_scale(side, rows.state.row(row)[column]);
            let prior_scales: Vec<_> = (0..rows.row_count()).map(get_scale).collect();
            prior.update(job, rows, &prior_scales, updates_hyperparameters, sampling)?;
        }
        Ok(loss)
    }
}
