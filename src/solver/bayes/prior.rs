//! The hierarchical prior of one side's rows.
//!
//! Coordinate k of a row (x, b) is normal with precision λ_k. Its mean is a ridge regression on the
//! row's implicit features and side features.

use faer::linalg::solvers::DenseSolveCore;
use faer::{Mat, Side::Lower};
use rand::Rng;
use rand_distr::{Gamma, StandardNormal};

use super::implicit_features::{ACTIVITY_FEATURE_COUNT, ImplicitFeatures};
use super::plan::Plan;
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result};
use crate::kernel::{Loss, add_scaled};
use crate::runtime::Job;
use crate::solver::Factors;
use crate::solver::regression::{
    Evidence, Regression, SideFeatures, StreamSeed, add_effects, sum_columns,
};
use crate::{dense, random};

/// λ of the factors beyond [`Plan::rank`], which holds them at zero.
const UNUSED_FACTOR_PRECISION: f32 = 1e8;

pub struct Prior<'a> {
    pub implicit_features: ImplicitFeatures,
    /// One row per implicit feature; one column per factor, then one for the bias.
    pub coefficients: Mat<f32>,
    pub side_regression: Option<Regression<'a>>,
    /// λ for each factor, then for the bias.
    pub precision: Vec<f32>,
    /// Each row minus its prior mean.
    pub residuals: PaddedMatrix,
    /// The Gram matrix of the implicit features.
    gram: Mat<f64>,
    /// For the factors and for the bias: the ridges of the intercept, the activity features and
    /// the singular vectors.
    ridges: [[f64; 3]; 2],
    initial_precision: Vec<f32>,
    /// The weight of `initial_precision` in the gamma hyperprior of λ, as a number of rows.
    pseudo_count: f64,
    /// The square root of each row's prior weight; 0 for a row without ratings.
    sqrt_weights: Vec<f32>,
}

impl<'a> Prior<'a> {
    /// The initial prior mean is zero for the factors, and `rows.bias` for the bias.
    pub fn new(
        job: &Job,
        implicit_features: ImplicitFeatures,
        side_features: Option<&'a SideFeatures>,
        rows: &Factors,
        plan: &Plan,
        loss: Loss,
    ) -> Result<Self> {
        // Ratings are standardized, but logits have no fixed scale, so their hyperprior is weaker.
        let (first_factor_precision, bias_precision, pseudo_count) =
            if loss == Loss::Squared { (4.5, 5.0, 30.0) } else { (1.2, 1.0, 2.0) };
        let features = &implicit_features.matrix;
        let gram = dense::multiply_transposed(job, features, features)?;
        // On a tiny matrix, the full pseudo-count would outweigh the rows and shrink all factors.
        let pseudo_count = f64::min(pseudo_count, gram[(0, 0)] / 4.0);
        // With λ_k ∝ √k, the prior variance of the score grows only logarithmically with the rank.
        let factor_precisions = (1..=plan.factors).map(|k| match k <= plan.rank {
            true => first_factor_precision * (k as f32).sqrt(),
            false => UNUSED_FACTOR_PRECISION,
        });
        let precision: Vec<_> = factor_precisions.chain([bias_precision]).collect();
        let sqrt_weights: Vec<_> = (0..rows.row_count()).map(|row| features.row(row)[0]).collect();
        let column_count = plan.factors + 1;
        let mut residuals = PaddedMatrix::zeros(rows.row_count(), column_count)?;
        residuals
            .for_each_row(job, |row, values| add_scaled(1.0, rows.vectors.row(row), values))?;
        let side_regression = side_features
            .map(|features| {
                Regression::new(job, features, &sqrt_weights, plan.factors, column_count)
            })
            .transpose()?;
        Ok(Self {
            coefficients: Mat::zeros(features.column_count(), column_count),
            side_regression,
            gram,
            ridges: [[Evidence::INITIAL_RIDGE; 3]; 2],
            initial_precision: precision.clone(),
            precision,
            pseudo_count,
            residuals,
            implicit_features,
            sqrt_weights,
        })
    }

    /// Refits the regressions to `rows` and, if `updates_hyperparameters`, the ridges and λ. With
    /// `sampling`, `rows` is a Gibbs sample and the coefficients and λ are sampled too.
    /// `prior_scales` holds ρ of each row, which only the update of λ takes into account.
    pub fn update(
        &mut self,
        job: &Job,
        rows: &Factors,
        prior_scales: &[f32],
        updates_hyperparameters: bool,
        sampling: Option<StreamSeed>,
    ) -> Result<()> {
        let factors = rows.vectors.column_count();
        self.residuals.for_each_row(job, |row, values| {
            values[..factors].copy_from_slice(&rows.vectors.row(row)[..factors]);
            values[factors] = rows.bias[row];
            if let Some(regression) = &self.side_regression {
                let features = regression.features().row(row);
                add_effects(-1.0, features, &regression.coefficients, values);
            }
            let sqrt_weight = self.sqrt_weights[row];
            if sqrt_weight != 1.0 {
                values.iter_mut().for_each(|value| *value *= sqrt_weight);
            }
        })?;
        // Each side feature has a generator of its own in the same stream.
        let mut generator = sampling
            .map(|StreamSeed { seed, stream }| random::create_generator(seed, stream, u32::MAX));
        let penalties =
            self.update_coefficients(job, updates_hyperparameters, generator.as_mut())?;
        let (features, coefficients) = (&self.implicit_features.matrix, self.coefficients.as_ref());
        dense::add_product(job, -1.0, features, coefficients, &mut self.residuals)?;
        if let Some(regression) = &mut self.side_regression {
            regression.update_coefficients(job, &mut self.residuals, &self.precision, sampling)?;
        }
        if updates_hyperparameters {
            self.update_precision(job, rows, prior_scales, &penalties, generator)?;
        }
        // The regressions take weighted residuals, but a sweep takes unweighted ones.
        for (row, &sqrt_weight) in self.sqrt_weights.iter().enumerate() {
            if sqrt_weight > 0.0 && sqrt_weight != 1.0 {
                self.residuals.row_mut(row).iter_mut().for_each(|value| *value /= sqrt_weight);
            }
        }
        Ok(())
    }

    /// Sets λ to its posterior mean, or with a `generator` to a sample.
    fn update_precision(
        &mut self,
        job: &Job,
        rows: &Factors,
        prior_scales: &[f32],
        penalties: &[f64],
        mut generator: Option<impl Rng>,
    ) -> Result<()> {
        let mut square_sums = sum_columns(job, &self.residuals, |row, residual| {
            prior_scales[row] * residual * residual
        })?;
        let mut count = self.pseudo_count + self.gram[(0, 0)];
        match generator {
            Some(_) => count += self.gram.nrows() as f64,
            None => {
                let weight_variance =
                    |row: usize, v: f32| prior_scales[row] * self.sqrt_weights[row].powi(2) * v;
                add_scaled(1.0, &sum_columns(job, &rows.state, weight_variance)?, &mut square_sums);
            }
        }
        let chi_squared = Gamma::new(count / 2.0, 2.0).expect("shape and scale are positive");
        for (k, precision) in self.precision.iter_mut().enumerate() {
            let pseudo_sum = self.pseudo_count / f64::from(self.initial_precision[k]);
            let count = generator.as_mut().map_or(count, |generator| generator.sample(chi_squared));
            *precision = (count / (f64::from(square_sums[k]) + penalties[k] + pseudo_sum)) as f32;
        }
        Ok(())
    }

    /// Regresses `residuals` on the implicit features. Returns each column's penalty,
    /// Σ_f ridge_f × coefficient_f².
    fn update_coefficients(
        &mut self,
        job: &Job,
        updates_ridges: bool,
        mut generator: Option<&mut impl Rng>,
    ) -> Result<Vec<f64>> {
        let get_group = |feature: usize| {
            usize::from(feature > 0) + usize::from(feature >= ACTIVITY_FEATURE_COUNT)
        };
        let (feature_count, factors) = (self.gram.nrows(), self.precision.len() - 1);
        let cross_products =
            dense::multiply_transposed(job, &self.implicit_features.matrix, &self.residuals)?;
        let mut penalties = vec![0.0; factors + 1];
        for (ridges, columns) in self.ridges.iter_mut().zip([0..factors, factors..factors + 1]) {
            // The Gram matrix was summed in f32, so the ridge must exceed its rounding error.
            let stable_ridges = ridges.map(|ridge| ridge + 1e-5 * self.gram[(0, 0)]);
            let mut system = self.gram.clone();
            (0..feature_count).for_each(|f| system[(f, f)] += stable_ridges[get_group(f)]);
            let cholesky = system.llt(Lower).map_err(|error| Error::Invalid(error.to_string()))?;
            let inverse = cholesky.inverse();
            let means = &inverse * cross_products.subcols(columns.start, columns.len());
            let mut noise = Mat::<f64>::zeros(feature_count, columns.len());
            if let Some(generator) = &mut generator {
                let sample_normal = |_, _| generator.sample(StandardNormal);
                noise = Mat::from_fn(feature_count, columns.len(), sample_normal);
                cholesky.L().transpose().solve_upper_triangular_in_place(noise.as_mut());
            }

            let mut evidence = [Evidence::default(); 3];
            for (offset, column) in columns.enumerate() {
                let precision = f64::from(self.precision[column]);
                for feature in 0..feature_count {
                    let (group, mean) = (get_group(feature), means[(feature, offset)]);
                    let (ridge, evidence) = (stable_ridges[group], &mut evidence[group]);
                    evidence.effective_parameter_count += 1.0 - ridge * inverse[(feature, feature)];
                    evidence.weighted_square_sum += precision * mean.powi(2);
                    let coefficient = mean + noise[(feature, offset)] / precision.sqrt();
                    self.coefficients[(feature, column)] = coefficient as f32;
                    penalties[column] += ridge * coefficient * coefficient;
                }
            }
            if updates_ridges {
                *ridges = evidence.map(Evidence::estimate_ridge);
            }
        }
        Ok(penalties)
    }
}
