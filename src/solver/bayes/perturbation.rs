//! Perturbation sampling: the noise that turns a row solve into a sample of the row's posterior.
//!
//! If each target and each prior mean is perturbed by noise of its own variance, the minimizer of
//! the row's least-squares problem has the posterior's mean and covariance.

use std::sync::LazyLock;

use rand::Rng;

use super::conditional::Likelihood;
use crate::kernel::{Entries, RowSystem, run_vectorized};

/// Returns a function from the key of an entry's column to random bits, of which the high ones are
/// the best. Unlike a stream, it gives the other entries the same bits when the row gains one.
fn create_entry_hash([offset, multiplier]: [u32; 2]) -> impl Fn(u32) -> u32 + Copy {
    move |key: u32| {
        let product = key.wrapping_add(offset).wrapping_mul(multiplier | 1);
        (product ^ product >> 15).wrapping_mul(0x846c_a68b)
    }
}

/// Adds noise of variance `scale`² / weight to each target, and `scale`² / ridge to the prior mean.
///
/// A target's noise is a Rademacher variable. Its weighted sum over the row is approximately
/// normal. `entry_keys` has the key of each entry's column.
pub fn perturb_system(
    generator: &mut impl Rng,
    scale: f32,
    entry_keys: &[u32],
    system: &mut RowSystem,
    random_bits: &mut Vec<u32>,
) {
    let (weights, targets) = system.entries.weights_and_targets_mut();
    let hash_entry = create_entry_hash(generator.random());
    run_vectorized(
        #[inline(always)]
        || {
            for ((target, weight), &key) in targets.iter_mut().zip(&*weights).zip(entry_keys) {
                let noise = f32::from_bits(scale.to_bits() ^ (hash_entry(key) & 1 << 31));
                *target += noise / weight.sqrt();
            }
        },
    );
    if let Some(prior) = &mut system.bias_prior {
        prior.mean += scale * approximate_normal(generator.random()) / prior.ridge.sqrt();
    }
    let (ridges, means) = system.ridge_and_prior_mean_mut();
    random_bits.resize(ridges.len(), 0);
    generator.fill(&mut random_bits[..]);
    let coordinates = means.iter_mut().zip(&*ridges).zip(&*random_bits);
    run_vectorized(
        #[inline(always)]
        || {
            for ((mean, ridge), &bits) in coordinates {
                *mean += scale * approximate_normal(bits) / ridge.sqrt();
            }
        },
    );
}

/// The sum of the four bytes of `bits`, standardized to mean 0 and variance 1. Unlike an exact
/// normal sampler, it vectorizes.
#[inline(always)]
fn approximate_normal(bits: u32) -> f32 {
    let pair_sums = (bits & 0x00ff_00ff) + (bits >> 8 & 0x00ff_00ff);
    let sum = (pair_sums & 0xffff) + (pair_sums >> 16);
    (sum as i32 - 510) as f32 / 21_845f32.sqrt()
}

/// The means of 256 equiprobable bins of the standard exponential distribution.
static EXPONENTIAL_BIN_MEANS: LazyLock<[f32; 256]> = LazyLock::new(|| {
    let integrate_tail = |bin_count: usize| {
        let probability = bin_count as f64 / 256.0;
        probability * (1.0 - probability.max(f64::MIN_POSITIVE).ln())
    };
    std::array::from_fn(|bin| (256.0 * (integrate_tail(bin + 1) - integrate_tail(bin))) as f32)
});

/// Replaces each label's weight, the mean of a Pólya–Gamma variable, by a sample of that variable,
/// and adjusts the target to match.
///
/// The sample is a shifted exponential with the exact mean, a standard deviation within 2% and
/// approximately the right skewness. With symmetric samples the logits would drift away from 0.
pub fn sample_polya_gamma_weights(
    generator: &mut impl Rng,
    likelihood: Likelihood,
    labels: &[f32],
    entry_keys: &[u32],
    entries: &mut Entries,
    exponential_samples: &mut Vec<f32>,
) {
    let bin_means = &*EXPONENTIAL_BIN_MEANS;
    let hash_entry = create_entry_hash(generator.random());
    exponential_samples.clear();
    exponential_samples
        .extend(entry_keys.iter().map(|&key| bin_means[(hash_entry(key) >> 24) as usize]));
    // The loop vectorizes only where the variant is a constant.
    run_vectorized(
        #[inline(always)]
        || match likelihood {
            Likelihood::Logistic => {
                apply_samples(Likelihood::Logistic, labels, exponential_samples, entries)
            }
            _ => apply_samples(likelihood, labels, exponential_samples, entries),
        },
    );
}

/// An entry of n labels has the weight PG(n, s), which is the sum of n variables PG(1, s).
#[inline(always)]
fn apply_samples(likelihood: Likelihood, labels: &[f32], samples: &[f32], entries: &mut Entries) {
    let (weights, targets) = entries.weights_and_targets_mut();
    let terms = weights.iter_mut().zip(targets).zip(labels.iter().zip(samples));
    for ((weight, target), (&value, sample)) in terms {
        let (label, trial_count) = likelihood.decode_label(value);
        let mean = *weight / trial_count;
        let relative_variance = mean * (4.0 - 32.0 / 3.0 * mean * mean.sqrt()) / trial_count;
        let sampled_mean = mean + mean * relative_variance.sqrt() * (sample - 1.0);
        *weight = sampled_mean * trial_count;
        *target += (label - 0.5) * (mean - sampled_mean) / (mean * sampled_mean);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random;
    use crate::sparse::{DuplicatePolicy, SparseVector};

    #[test]
    fn sampled_weights_have_polya_gamma_moments() {
        const SAMPLE_COUNT: u32 = 200_000;
        let labels = (0..SAMPLE_COUNT).map(|j| (j, 1.0)).collect();
        let labels = SparseVector::from_entries(labels, DuplicatePolicy::Latest);
        let labels = labels.as_row();
        for logit in [0.1f32, 1.0, 2.0, 4.0, 8.0, 20.0] {
            let z = f64::from(logit);
            let mean = (z / 2.0).tanh() / (2.0 * z);
            let variance = (z.sinh() - z) / (4.0 * z.powi(3) * (z / 2.0).cosh().powi(2));
            let mut entries = Entries::default();
            entries.load(labels, |_, _| (mean as f32, 0.5 / mean as f32));
            let generator = &mut random::create_generator(0, 0, 0);
            sample_polya_gamma_weights(
                generator,
                Likelihood::Logistic,
                labels.values(),
                labels.columns(),
                &mut entries,
                &mut Vec::new(),
            );

            let compute_moment = |order| {
                let terms = entries.weights().iter().map(|&w| (f64::from(w) - mean).powi(order));
                terms.sum::<f64>() / f64::from(SAMPLE_COUNT)
            };
            assert!(compute_moment(1).abs() < 0.01 * mean);
            assert!(((compute_moment(2) / variance).sqrt() - 1.0).abs() < 0.025, "logit={logit}");
            let mut terms = entries.weights().iter().zip(entries.targets());
            assert!(terms.all(|(weight, target)| (weight * target - 0.5).abs() < 1e-4));
        }
    }
}
