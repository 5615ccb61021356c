//! Implicit features as in SVD++: features of which entries of a row are observed, whatever their
//! values. They are the row's rating count and its projection on the leading singular vectors of
//! the 0/1 observation matrix.

use faer::Mat;
use serde::{Deserialize, Serialize};

use super::RandomStream;
use super::plan::Plan;
use super::weights::{RowWeights, sum_as_f64};

use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::add_scaled;
use crate::runtime::Job;
use crate::solver::regression::sum_columns;
use crate::solver::{RatingStore, RowKeys};
use crate::sparse::{Side, Sides};
use crate::{dense, random};

/// Number of columns before the singular vectors: the intercept, ln n and 1/√n.
pub const ACTIVITY_FEATURE_COUNT: usize = 3;
/// With a lower bound, the rare items of one user form a singular vector of their own, and the prior
/// attributes that user's bias to them.
const MIN_NORMALIZER: f32 = 20.0;
/// An eigenvalue below this fraction of the largest is rounding error.
const EIGENVALUE_TOLERANCE: f64 = 1e-5;

/// Maps a row's rating count n to standardized ln n and 1/√n.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ActivityEncoder {
    /// `[min, max]` to which n is clamped. Too few rows lie below `min` for a regression, which
    /// would overfit them and rank an item first for a single top rating.
    count_range: [u32; 2],
    mean: [f32; 2],
    scale: [f32; 2],
    /// See [`Self::compute_normalizer`]. It is 0 in a model from file format version 1.
    min_normalizer: f32,
}

impl ActivityEncoder {
    fn from_counts(counts: &[f32], weights: &[f32]) -> Self {
        let rows = counts.iter().copied().zip(weights.iter().map(|&weight| f64::from(weight)));
        let mut sorted: Vec<_> = rows.filter(|&(_, weight)| weight > 0.0).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total_weight = sum_as_f64(weights);
        let mut skipped_weight = (total_weight / 50.0).max(8.0).min(total_weight / 2.0);
        let first_index = sorted.iter().position(|(_, weight)| {
            skipped_weight -= weight;
            skipped_weight < 0.0
        });
        let count_range = [first_index.unwrap_or(0), sorted.len() - 1]
            .map(|i| (sorted[i].0.round() as u32).max(1));
        let min_normalizer = MIN_NORMALIZER;
        let unscaled = Self { count_range, mean: [0.0; 2], scale: [1.0; 2], min_normalizer };
        let compute_mean = |term: &dyn Fn([f32; ACTIVITY_FEATURE_COUNT]) -> f32| {
            let terms = sorted.iter().map(|&(n, w)| w * f64::from(term(unscaled.encode_count(n))));
            (terms.sum::<f64>() / total_weight) as f32
        };
        let mean = [1, 2].map(|k| compute_mean(&|raw| raw[k]));
        let std_dev = [1, 2].map(|k| compute_mean(&|raw| (raw[k] - mean[k - 1]).powi(2)).sqrt());
        Self { mean, scale: std_dev.map(|std_dev| 1.0 / (std_dev + 1e-3)), ..unscaled }
    }

    fn clamp_count(&self, count: f32) -> f32 {
        count.max(self.count_range[0].max(1) as f32)
    }

    /// The n that normalizes a row's implicit features: `count`, raised to the minimum count and
    /// to `min_normalizer`. A shorter row is treated as if its missing ratings were average.
    pub fn compute_normalizer(&self, count: f32) -> f32 {
        self.clamp_count(count).max(self.min_normalizer)
    }

    /// The activity features of a row with `count` ratings.
    pub fn encode_count(&self, count: f32) -> [f32; ACTIVITY_FEATURE_COUNT] {
        let count = self.clamp_count(count).min(self.count_range[1] as f32);
        let raw = [count.ln(), count.sqrt().recip()];
        let [log, inverse_root] = [0, 1].map(|k| (raw[k] - self.mean[k]) * self.scale[k]);
        [1.0, log, inverse_root]
    }
}

/// A row's features are its activity features, then Σ_j (basis_j / √n − mean / n) over its ratings.
pub struct ImplicitFeatures {
    pub activity: ActivityEncoder,
    /// One row per row of the other side.
    pub basis: PaddedMatrix,
    pub mean: Vec<f32>,
    /// The features of every row, times the square root of its prior weight. That root is thus
    /// the first column, and a row without ratings is zero.
    pub matrix: PaddedMatrix,
    /// Each column maps a row of `matrix` to a principal component of unit variance, largest first.
    principal_axes: Mat<f32>,
}

/// What a subspace iteration starts from.
enum Start<'a> {
    Random {
        column_keys: &'a [u32],
        seed: u64,
    },
    /// For each column, the sum of the other side's basis over its entries. Both sides have similar
    /// singular vectors, so this replaces the two products of the first step.
    ColumnSums(PaddedMatrix),
}

impl ImplicitFeatures {
    pub fn compute_for_both_sides(
        job: &Job,
        ratings: &dyn RatingStore,
        weights: &Sides<RowWeights>,
        keys: RowKeys,
        plan: &Plan,
        seed: u64,
    ) -> Result<Sides<Self>> {
        let compute = |side, start| Self::compute(job, ratings, side, weights, plan, start);
        let (user, user_sums) =
            compute(Side::User, Start::Random { column_keys: keys.item, seed })?;
        Ok(Sides { user, item: compute(Side::Item, Start::ColumnSums(user_sums))?.0 })
    }

    /// Runs subspace iteration on the observation matrix, with its rows scaled by count^−½ and its
    /// columns by count^−¼. Rows and columns count with their `weights`.
    ///
    /// The features span the singular vectors without being aligned to them. Close singular values
    /// leave their vectors ill-determined, and the sampler's noise is drawn in these coordinates.
    ///
    /// Also returns the [`Start::ColumnSums`] for the other side.
    fn compute(
        job: &Job,
        ratings: &dyn RatingStore,
        side: Side,
        weights: &Sides<RowWeights>,
        plan: &Plan,
        start: Start,
    ) -> Result<(Self, PaddedMatrix)> {
        let (row_counts, columns) = (&weights[side].effective_counts, &weights[side.other()]);
        let row_weights = weights[side].compute_prior_weights();
        let activity = ActivityEncoder::from_counts(row_counts, &row_weights);
        let normalizers: Vec<_> =
            row_counts.iter().map(|&n| activity.compute_normalizer(n)).collect();
        let weighted_inverses: Vec<_> =
            row_weights.iter().zip(&normalizers).map(|(weight, n)| weight / n).collect();
        let compute_column_scale = |(&count, weight): (&f32, &f32)| match count > 0.0 {
            true => count.max(1.0).powf(-0.25) * weight.sqrt(),
            false => 0.0,
        };
        let column_scales: Vec<_> = columns
            .effective_counts
            .iter()
            .zip(&columns.weights)
            .map(compute_column_scale)
            .collect();

        let total_weight = sum_as_f64(&row_weights);
        let width = plan.implicit_feature_count;
        let mut basis = PaddedMatrix::zeros(0, width)?;
        if let Start::Random { column_keys, seed } = start {
            let stream = RandomStream::ImplicitFeatures.encode_id(side, 0);
            basis = PaddedMatrix::zeros(column_scales.len(), width)?;
            basis.for_each_row(job, |row, values| {
                let mut generator = random::create_generator(seed, stream, column_keys[row]);
                random::fill_normal(&mut generator, column_scales[row], &mut values[..width]);
            })?;
        }
        let mut column_sums = if let Start::ColumnSums(sums) = start { Some(sums) } else { None };
        for _ in 0..plan.power_steps {
            let right = match column_sums.take() {
                Some(sums) => scale_rows(job, sums, &column_scales)?,
                None => {
                    let left = ratings.multiply_pattern(job, side, &basis, &weighted_inverses)?;
                    ratings.multiply_pattern(job, side.other(), &left, &column_scales)?
                }
            };
            let (eigenvalues, eigenvectors) =
                dense::decompose_symmetric(&dense::multiply_transposed(job, &right, &right)?)?;
            let rank = compute_numerical_rank(&eigenvalues, eigenvalues[0]);
            let whitening =
                compose_symmetric(&eigenvectors, rank, |k| eigenvalues[k].sqrt().recip());
            basis = dense::multiply(job, &right, whitening.as_ref())?;
            basis = scale_rows(job, basis, &column_scales)?;
        }

        let take_roots = |values: &[f32]| values.iter().map(|v| v.sqrt()).collect::<Vec<_>>();
        let (row_scales, sqrt_weights) = (take_roots(&weighted_inverses), take_roots(&row_weights));
        let row_sums = ratings.multiply_pattern(job, side, &basis, &vec![1.0; row_scales.len()])?;
        let mut projections = PaddedMatrix::zeros(row_scales.len(), width)?;
        projections
            .for_each_row(job, |row, x| add_scaled(row_scales[row], row_sums.row(row), x))?;
        let get_fraction = |row: usize| sqrt_weights[row] * row_counts[row] / normalizers[row];
        let fraction_sum: f64 =
            (0..row_counts.len()).map(|row| f64::from(sqrt_weights[row] * get_fraction(row))).sum();
        let mean =
            sum_columns(job, &projections, |row, x| sqrt_weights[row] * x / fraction_sum as f32)?;
        projections.for_each_row(job, |row, x| add_scaled(-get_fraction(row), &mean, x))?;
        // So far each row of `basis` includes its weight, which a fold-in applies by itself.
        basis.for_each_row(job, |row, x| x.iter_mut().for_each(|x| *x /= columns.weights[row]))?;

        // Drop the directions that are rounding error, and scale the variances to sum to 1.
        let gram = dense::multiply_transposed(job, &projections, &projections)?;
        let (eigenvalues, eigenvectors) = dense::decompose_symmetric(&gram)?;
        let mean_square = mean.iter().map(|&m| f64::from(m * m)).sum::<f64>();
        let rank =
            compute_numerical_rank(&eigenvalues, eigenvalues[0] + total_weight * mean_square);
        let total: f64 = eigenvalues[..rank].iter().sum();
        let projector = compose_symmetric(&eigenvectors, rank, |_| (total_weight / total).sqrt());
        let transform = Mat::from_fn(width, ACTIVITY_FEATURE_COUNT + width, |i, j| {
            j.checked_sub(ACTIVITY_FEATURE_COUNT).map_or(0.0, |j| projector[(i, j)])
        });
        let principal_axes = Mat::from_fn(ACTIVITY_FEATURE_COUNT + width, rank, |i, k| {
            // The sign of an eigenvector is arbitrary, so it is fixed here.
            let scale = (total / eigenvalues[k]).sqrt().copysign(eigenvectors.col(k).sum());
            i.checked_sub(ACTIVITY_FEATURE_COUNT)
                .map_or(0.0, |i| (scale * eigenvectors[(i, k)]) as f32)
        });
        let mut matrix = dense::multiply(job, &projections, transform.as_ref())?;
        matrix.for_each_row(job, |row, values| {
            add_scaled(sqrt_weights[row], &activity.encode_count(row_counts[row]), values);
        })?;
        let transform = projector.as_ref();
        let transform_mean = |c: faer::ColRef<f32>| c.iter().zip(&mean).map(|(t, m)| t * m).sum();
        let features = Self {
            activity,
            basis: dense::multiply(job, &basis, transform)?,
            mean: transform.col_iter().map(transform_mean).collect(),
            matrix,
            principal_axes,
        };
        Ok((features, row_sums))
    }

    /// Up to `max_count` principal components of each row of `matrix`.
    pub fn compute_principal_components(
        &self,
        job: &Job,
        max_count: usize,
    ) -> Result<PaddedMatrix> {
        let axes = self.principal_axes.subcols(0, max_count.min(self.principal_axes.ncols()));
        dense::multiply(job, &self.matrix, axes)
    }
}

fn scale_rows(job: &Job, mut matrix: PaddedMatrix, scales: &[f32]) -> Result<PaddedMatrix> {
    matrix.for_each_row(job, |row, values| values.iter_mut().for_each(|x| *x *= scales[row]))?;
    Ok(matrix)
}

/// Σ_k `get_eigenvalue(k)` v_k v_kᵀ over the first `rank` of `eigenvectors`.
fn compose_symmetric(
    eigenvectors: &Mat<f64>,
    rank: usize,
    get_eigenvalue: impl Fn(usize) -> f64,
) -> Mat<f32> {
    let size = eigenvectors.nrows();
    let scaled = Mat::from_fn(size, rank, |i, k| eigenvectors[(i, k)] * get_eigenvalue(k));
    let product = scaled * eigenvectors.subcols(0, rank).transpose();
    Mat::from_fn(size, size, |i, j| product[(i, j)] as f32)
}

/// Number of `eigenvalues`, in descending order, that are not negligible relative to `reference`.
fn compute_numerical_rank(eigenvalues: &[f64], reference: f64) -> usize {
    eigenvalues.iter().take_while(|&&value| value > EIGENVALUE_TOLERANCE * reference).count()
}
