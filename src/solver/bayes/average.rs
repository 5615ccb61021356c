//! The average of the Gibbs samples.
//!
//! Scores are invariant to X → X A, Y → Y A⁻ᵀ, so the chain drifts in rotation and in scale, and a
//! plain average would blur. Each sample is therefore whitened by the users' prior precision λ, and
//! then rotated onto the running average (orthogonal Procrustes), before it is added. A refit rotates
//! it onto the previous fit instead.

use faer::Mat;

use super::chain::Chain;
use super::resume::PreviousFit;

use crate::dense;
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::add_scaled;
use crate::runtime::Job;
use crate::solver::Factors;
use crate::sparse::{Side, Sides};

/// Sums over the samples, each term divided by the final sample count. Precisions are averaged as
/// variances.
pub struct SideAverage {
    /// The state is the variance block, with 1/τ in place of τ.
    pub rows: Factors,
    pub implicit_coefficients: Mat<f32>,
    pub side_coefficients: PaddedMatrix,
    pub prior_variance: Vec<f32>,
}

pub struct SampleAverage<'a> {
    pub sides: Sides<SideAverage>,
    pub noise_variance: f32,
    sample_weight: f32,
    /// λ of the users in the previous fit, or else in the first sample. Every sample is rescaled to it.
    reference_precision: Vec<f32>,
    previous_items: Option<&'a PaddedMatrix>,
}

impl<'a> SampleAverage<'a> {
    pub fn new(
        chain: &Chain,
        sample_count: usize,
        previous: Option<&'a PreviousFit>,
    ) -> Result<Self> {
        let sides = Sides::try_from_fn(|side| -> Result<_> {
            let (rows, prior) = (&chain.rows[side], &chain.priors[side]);
            let (implicit_count, column_count) = prior.coefficients.shape();
            let regression = prior.side_regression.as_ref();
            let side_feature_count = regression.map_or(0, |r| r.coefficients.row_count());
            let state_width = rows.state.column_count();
            Ok(SideAverage {
                rows: Factors::zeros(rows.row_count(), column_count - 1, state_width)?,
                implicit_coefficients: Mat::zeros(implicit_count, column_count),
                side_coefficients: PaddedMatrix::zeros(side_feature_count, column_count)?,
                prior_variance: vec![0.0; column_count],
            })
        })?;
        Ok(Self {
            sides,
            noise_variance: 0.0,
            sample_weight: 1.0 / sample_count as f32,
            reference_precision: previous.map_or_else(Vec::new, |previous| {
                previous.posterior.priors.user.precision[..chain.plan.factors].to_vec()
            }),
            previous_items: previous.map(|previous| &previous.start.rows.item.vectors),
        })
    }

    pub fn add_sample(&mut self, job: &Job, chain: &Chain) -> Result<()> {
        let (weight, factors) = (self.sample_weight, chain.plan.factors);
        let user_precision = &chain.priors.user.precision[..factors];
        let mut rotation = Mat::<f32>::identity(factors, factors);
        if self.reference_precision.is_empty() {
            self.reference_precision = user_precision.to_vec();
        } else {
            rotation = self.compute_alignment(job, chain)?;
        }
        self.noise_variance += weight / chain.noise_precision();
        let multiplier_column = chain.likelihood.get_layout(factors).noise_multiplier_column();
        for side in Side::BOTH {
            let exponent = if side == Side::User { 0.5 } else { -0.5 };
            let [sample_scales, reference_scales] = [user_precision, &self.reference_precision]
                .map(|precision| precision.iter().map(|p| p.powf(exponent)).collect::<Vec<_>>());
            // The last row and column leave the bias unchanged.
            let transform =
                Mat::from_fn(factors + 1, factors + 1, |i, j| match i.max(j) < factors {
                    true => sample_scales[i] * rotation[(i, j)] / reference_scales[j],
                    false => f32::from(i == j),
                });
            // The rotation mixes only factors of similar variance, so variances are only rescaled.
            let scale_ratios = sample_scales.iter().zip(&reference_scales).map(|(s, r)| s / r);
            let variance_weights: Vec<_> =
                scale_ratios.chain([1.0]).map(|ratio| weight * ratio * ratio).collect();

            let (rows, prior, sum) =
                (&chain.rows[side], &chain.priors[side], &mut self.sides[side]);
            let factor_transform = transform.submatrix(0, 0, factors, factors);
            dense::add_product(
                job,
                weight,
                &rows.vectors,
                factor_transform,
                &mut sum.rows.vectors,
            )?;
            add_scaled(weight, &rows.bias, &mut sum.rows.bias);
            sum.rows.state.for_each_row(job, |row, sums| {
                let state = rows.state.row(row);
                sums[multiplier_column] += weight / state[multiplier_column];
                let variances = sums.iter_mut().zip(state).zip(&variance_weights);
                variances.for_each(|((sum, variance), weight)| *sum += weight * variance);
            })?;
            sum.implicit_coefficients += &prior.coefficients * &transform * faer::Scale(weight);
            if let Some(regression) = &prior.side_regression {
                let sum = &mut sum.side_coefficients;
                dense::add_product(job, weight, &regression.coefficients, transform.as_ref(), sum)?;
            }
            let variances =
                sum.prior_variance.iter_mut().zip(&prior.precision).zip(&variance_weights);
            variances.for_each(|((sum, precision), weight)| *sum += weight / precision);
        }
        Ok(())
    }

    /// The rotation C (CᵀC)^−½ that minimizes the distance of the whitened item vectors from their
    /// average. C is the cross product of the two, with each item weighted by its rating count.
    fn compute_alignment(&self, job: &Job, chain: &Chain) -> Result<Mat<f32>> {
        let (items, factors) = (&chain.rows.item.vectors, chain.plan.factors);
        let mut weighted_items = PaddedMatrix::zeros(items.row_count(), factors)?;
        weighted_items.for_each_row(job, |item, values| {
            add_scaled(chain.weighted_counts.item[item], items.row(item), values);
        })?;
        let average_items = self.previous_items.unwrap_or(&self.sides.item.rows.vectors);
        let cross_product = dense::multiply_transposed(job, &weighted_items, average_items)?;
        let user_precision = &chain.priors.user.precision;

        let mut cross_product = Mat::from_fn(factors, factors, |i, j| {
            cross_product[(i, j)]
                / f64::from((user_precision[i] * self.reference_precision[j]).sqrt())
        });
        // The diagonal jitter keeps the rotation at the identity for factors that are nearly zero.
        let jitter = 1e-5 * cross_product.norm_max() + 1e-30;
        (0..factors).for_each(|k| cross_product[(k, k)] += jitter);
        let (eigenvalues, eigenvectors) =
            dense::decompose_symmetric(&(cross_product.transpose() * &cross_product))?;
        let get_singular_value = |k: usize| eigenvalues[k].max(1e-4 * jitter * jitter).sqrt();
        let scaled_vectors =
            Mat::from_fn(factors, factors, |i, j| eigenvectors[(i, j)] / get_singular_value(j));
        let rotation = cross_product * scaled_vectors * eigenvectors.transpose();
        Ok(Mat::from_fn(factors, factors, |i, j| rotation[(i, j)] as f32))
    }
}
