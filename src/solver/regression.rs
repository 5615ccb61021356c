//! Ridge regression of factors on side features, with one learned ridge per group of columns.
//!
//! Coordinate descent maintains the residuals, so an update costs one pass over the nonzero
//! features. The ridges maximize the marginal likelihood (the evidence), which shrinks the
//! coefficients of an uninformative group to zero.

use std::collections::HashMap;

use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::kernel::{add_scaled, run_vectorized};
use crate::random;
use crate::runtime::{Job, chunk_ranges};
use crate::sparse::{Csr, SparseRow};

/// The side features of one side.
pub struct SideFeatures {
    matrix: Csr,
    groups: Vec<u32>,
    /// For each column: its word's index in the vocabulary of the fit, if it is a word of a text.
    words: Vec<Option<u32>>,
}

impl SideFeatures {
    pub const MAX_WORD_COUNT: usize = 1 << 24;

    /// `groups` holds the group index of each column of `matrix`.
    pub fn new(matrix: Csr, groups: Vec<u32>) -> Result<Self> {
        let column_count = matrix.column_count();
        ensure!(
            groups.len() == column_count
                && groups.iter().all(|&group| (group as usize) < column_count),
            "groups must hold one index below {column_count} for each of the {column_count} \
             feature columns, got {} indices",
            groups.len()
        );
        Ok(Self { matrix, groups, words: vec![None; column_count] })
    }

    /// Marks the columns that are words. A negative element of `words` marks none.
    pub fn with_words(self, words: &[i64]) -> Result<Self> {
        let (column_count, limit) = (self.groups.len(), Self::MAX_WORD_COUNT);
        let indices = words.iter().filter(|&&word| word >= 0);
        ensure!(
            words.len() == column_count
                && indices.clone().is_sorted_by(|a, b| a < b)
                && indices.clone().all(|&word| word < limit as i64),
            "words must have {column_count} elements, whose indices ascend and are below {limit}"
        );
        Ok(Self { words: words.iter().map(|&word| word.try_into().ok()).collect(), ..self })
    }

    /// The size of the vocabulary; 0 without a column of text.
    pub fn word_count(&self) -> usize {
        self.words.iter().flatten().last().map_or(0, |&word| word as usize + 1)
    }

    /// The words of each row as a unit vector, with one column for each of `word_count` words.
    pub fn extract_documents(&self, job: &Job, word_count: usize) -> Result<Csr> {
        Csr::from_fn(job, self.matrix.row_count(), word_count, |row| {
            let to_word_entry = |(column, value): (u32, f32)| {
                let word = self.words[column as usize].filter(|&word| (word as usize) < word_count);
                word.filter(|_| value > 0.0).map(|word| (word, value))
            };
            let mut entries: Vec<_> =
                self.matrix.row(row).iter().filter_map(to_word_entry).collect();
            let norm = entries.iter().map(|entry| entry.1 * entry.1).sum::<f32>().sqrt();
            entries.iter_mut().for_each(|entry| entry.1 /= norm);
            entries
        })
    }

    pub fn matrix(&self) -> &Csr {
        &self.matrix
    }
}

/// The seed and the stream id for [`random::create_generator`].
#[derive(Clone, Copy)]
pub struct StreamSeed {
    pub seed: u64,
    pub stream: u64,
}

/// sum += scale × Σ_f value_f coefficients_f.
pub fn add_effects(scale: f32, features: SparseRow, coefficients: &PaddedMatrix, sum: &mut [f32]) {
    for (column, value) in features.iter() {
        add_scaled(scale * value, coefficients.row(column as usize), sum);
    }
}

/// The sufficient statistics of one group's coefficients for the update of its ridge.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// Number of coefficients that the data, rather than the ridge, determines.
    pub effective_parameter_count: f64,
    /// Σ coefficient² × the precision of its target column.
    pub weighted_square_sum: f64,
}

impl Evidence {
    pub const INITIAL_RIDGE: f64 = 10.0;

    /// The fixed-point update of the ridge that maximizes the evidence.
    pub fn estimate_ridge(self) -> f64 {
        ((self.effective_parameter_count + 1e-3) / (self.weighted_square_sum + 1e-9))
            .clamp(1e-2, 1e6)
    }
}

pub struct Regression<'a> {
    features: &'a SideFeatures,
    /// The transposed features, each entry scaled by the square root of its row's weight.
    weighted_transpose: Csr,
    /// Number of leading target columns that are factors. The others are biases.
    factors: usize,
    /// For each group: the ridge for the factors, and that for the biases.
    ridges: Vec<[f32; 2]>,
    /// The key of each feature's random draws, which only sampling needs.
    keys: Vec<u32>,
    /// One row per feature, and one column per target.
    pub coefficients: PaddedMatrix,
}

impl<'a> Regression<'a> {
    /// A regression of `target_count` columns, of which the first `factors` share their ridges.
    pub fn new(
        job: &Job,
        features: &'a SideFeatures,
        sqrt_weights: &[f32],
        factors: usize,
        target_count: usize,
    ) -> Result<Self> {
        let (row_count, expected_count) = (features.matrix.row_count(), sqrt_weights.len());
        ensure!(
            row_count == expected_count,
            "the side features have {row_count} rows, but there are {expected_count} ids"
        );
        let (offsets, rows, mut values) = features.matrix.transpose(job)?.into_parts();
        values.iter_mut().zip(&rows).for_each(|(value, &row)| *value *= sqrt_weights[row as usize]);
        Ok(Self {
            features,
            weighted_transpose: Csr::new(offsets, rows, values, row_count)?,
            factors,
            ridges: vec![[Evidence::INITIAL_RIDGE as f32; 2]; features.groups.len()],
            keys: Vec::new(),
            coefficients: PaddedMatrix::zeros(features.groups.len(), target_count)?,
        })
    }

    /// A feature has no id, and a new tag or word shifts the columns. So its key is a hash of the
    /// lowest of its `row_keys`, and of its rank among the features with that same row.
    pub fn derive_keys(&mut self, row_keys: &[u32]) {
        let mut feature_counts = HashMap::<u32, u64>::new();
        let compute_key = |entries: SparseRow| {
            let row_key =
                entries.columns().iter().map(|&row| row_keys[row as usize]).min().unwrap_or(0);
            let rank = feature_counts.entry(row_key).or_default();
            *rank += 1;
            random::mix_bits(*rank << 32 | u64::from(row_key)) as u32
        };
        self.keys = self.weighted_transpose.iter().map(compute_key).collect();
    }

    pub fn features(&self) -> &'a Csr {
        &self.features.matrix
    }

    /// Updates the coefficients of each feature in turn, then the ridges. `residuals` must be
    /// scaled by the square roots of the weights, and `precision` is that of each of its columns.
    /// With `sampling`, coefficients are sampled from their posterior instead of set to its mean.
    pub fn update_coefficients(
        &mut self,
        job: &Job,
        residuals: &mut PaddedMatrix,
        precision: &[f32],
        sampling: Option<StreamSeed>,
    ) -> Result<()> {
        let mut evidence = vec![[Evidence::default(); 2]; self.ridges.len()];
        let [mut step, mut noise] = [(); 2].map(|()| vec![0.0; residuals.padded_width()]);
        for (feature, entries) in self.weighted_transpose.iter().enumerate() {
            job.check_cancelled()?;
            step.fill(0.0);
            add_effects(1.0, entries, residuals, &mut step);
            if let Some(StreamSeed { seed, stream }) = sampling {
                let mut generator = random::create_generator(seed, stream, self.keys[feature]);
                random::fill_normal(&mut generator, 1.0, &mut noise[..precision.len()]);
            }
            let squared_norm: f32 = entries.values().iter().map(|value| value * value).sum();
            let group = self.features.groups[feature] as usize;
            let coefficients = self.coefficients.row_mut(feature);
            for (k, &precision) in precision.iter().enumerate() {
                let ridge_index = usize::from(k >= self.factors);
                let curvature = squared_norm + self.ridges[group][ridge_index];
                let mean = (step[k] + squared_norm * coefficients[k]) / curvature;
                let evidence = &mut evidence[group][ridge_index];
                evidence.effective_parameter_count += f64::from(squared_norm / curvature);
                evidence.weighted_square_sum += f64::from(precision * mean * mean);
                // A feature that occurs in no weighted row keeps coefficients of zero.
                let std_dev =
                    if squared_norm > 0.0 { (precision * curvature).sqrt().recip() } else { 0.0 };
                let coefficient = mean + std_dev * noise[k];
                (step[k], coefficients[k]) = (coefficient - coefficients[k], coefficient);
            }
            for (row, value) in entries.iter() {
                add_scaled(-value, &step, residuals.row_mut(row as usize));
            }
        }
        for (ridges, evidence) in self.ridges.iter_mut().zip(evidence) {
            *ridges = evidence.map(|evidence| evidence.estimate_ridge() as f32);
        }
        Ok(())
    }
}

/// target ≈ intercept + Σ_f value_f coefficients_f.
pub struct RegressionFit {
    pub intercept: Vec<f32>,
    pub coefficients: PaddedMatrix,
    /// The residual variance of each target column.
    pub variance: Vec<f32>,
}

/// Regresses `targets`, of which the first `factors` columns share their ridges. Rows of weight 0
/// are ignored. Without `features` the result is the weighted mean and variance.
pub fn fit_regression(
    job: &Job,
    features: Option<&SideFeatures>,
    (targets, factors): (&PaddedMatrix, usize),
    weights: &[f32],
) -> Result<RegressionFit> {
    const ITERATIONS: usize = 20;
    let target_count = targets.column_count();
    let count = weights.iter().filter(|&&weight| weight > 0.0).count().max(1) as f32;
    let mean_weight = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() as f32 / count;
    let sqrt_weights: Vec<_> =
        weights.iter().map(|weight| (weight / mean_weight.max(1e-30)).sqrt()).collect();
    let mut residuals = PaddedMatrix::zeros(targets.row_count(), target_count)?;
    residuals.for_each_row(job, |row, x| add_scaled(sqrt_weights[row], targets.row(row), x))?;

    let mut intercept = vec![0.0; target_count];
    // Moves the mean of the residuals into `intercept`, and returns their variance.
    let mut center_residuals = |residuals: &mut PaddedMatrix| -> Result<Vec<f32>> {
        let mean = sum_columns(job, residuals, |row, value| sqrt_weights[row] * value / count)?;
        residuals.for_each_row(job, |row, values| add_scaled(-sqrt_weights[row], &mean, values))?;
        add_scaled(1.0, &mean, &mut intercept);
        sum_columns(job, residuals, |_, value| value * value / count)
    };
    let mut variance = center_residuals(&mut residuals)?;
    let Some(features) = features else {
        let coefficients = PaddedMatrix::zeros(0, target_count)?;
        return Ok(RegressionFit { intercept, coefficients, variance });
    };
    let mut regression = Regression::new(job, features, &sqrt_weights, factors, target_count)?;
    for _ in 0..ITERATIONS {
        let precision: Vec<_> = variance.iter().map(|variance| 1.0 / (variance + 1e-9)).collect();
        regression.update_coefficients(job, &mut residuals, &precision, None)?;
        variance = center_residuals(&mut residuals)?;
    }
    Ok(RegressionFit { intercept, coefficients: regression.coefficients, variance })
}

/// For each column of `matrix`, the sum of `term(row, value)` over the rows.
pub fn sum_columns(
    job: &Job,
    matrix: &PaddedMatrix,
    term: impl Fn(usize, f32) -> f32 + Sync,
) -> Result<Vec<f32>> {
    let partial_sums = job.map(chunk_ranges(matrix.row_count(), 2048), |rows| {
        let mut sums = vec![0.0; matrix.padded_width()];
        run_vectorized(
            #[inline(always)]
            || {
                for row in rows {
                    let values = matrix.row(row);
                    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += term(row, value));
                }
            },
        );
        sums
    })?;
    let sum_column =
        |column: usize| partial_sums.iter().map(|sums| f64::from(sums[column])).sum::<f64>() as f32;
    Ok((0..matrix.column_count()).map(sum_column).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regression_recovers_informative_feature_and_shrinks_noise_feature() {
        const ROW_COUNT: usize = 2000;
        let mut samples = vec![0.0; 3 * ROW_COUNT];
        random::fill_normal(&mut random::create_generator(0, 0, 0), 1.0, &mut samples);
        let (values, errors) = samples.split_at(2 * ROW_COUNT);
        let mut targets = PaddedMatrix::zeros(ROW_COUNT, 1).unwrap();
        for row in 0..ROW_COUNT {
            targets.row_mut(row)[0] = 3.0 + 2.0 * values[2 * row] + 0.5 * errors[row];
        }
        // Row 0 has weight 0, so its outlier must be ignored.
        targets.row_mut(0)[0] = 1e6;
        let weights: Vec<_> = (0..ROW_COUNT).map(|row| f32::from(row > 0)).collect();
        let offsets = (0..=ROW_COUNT).map(|row| 2 * row).collect();
        let matrix = Csr::new(offsets, [0, 1].repeat(ROW_COUNT), values.to_vec(), 2).unwrap();
        let features = SideFeatures::new(matrix, vec![0, 1]).unwrap();

        let fit =
            fit_regression(&Job::default(), Some(&features), (&targets, 1), &weights).unwrap();
        assert!((fit.intercept[0] - 3.0).abs() < 0.05);
        assert!((fit.coefficients.row(0)[0] - 2.0).abs() < 0.05);
        assert!(fit.coefficients.row(1)[0].abs() < 0.02);
        assert!((fit.variance[0] - 0.25).abs() < 0.03);
    }
}
