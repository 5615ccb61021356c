//! The sigmoid and the vectorized cross-entropy, finite and accurate for any logit.

use std::f64::consts::{LN_2, LOG2_E};

use fearless_simd::{dispatch, prelude::*};

use super::Entries;
use super::level::get_dispatch_level;
use super::simd::{MAX_LANES, Vector, load, mask_first_lanes, splat, store};
use crate::real::Real;

pub fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

/// Replaces the logistic loss with its quadratic upper bound (Jaakkola and Jordan), which is tight
/// at the current logits, so that a least-squares step cannot increase the loss. Returns the loss.
///
/// On input, the weights of `entries` hold the other side's biases, its targets hold the labels,
/// and `dots` holds x·y_j. On output, the weights and targets are those of the bound.
pub(super) fn apply_quadratic_bound(entries: &mut Entries, dots: &mut Vec<f32>, bias: f32) -> f32 {
    dots.resize(entries.len() + MAX_LANES, 0.0);
    dispatch!(get_dispatch_level(), simd => apply_quadratic_bound_simd(simd, entries, dots, bias))
}

#[inline(always)]
fn apply_quadratic_bound_simd<S: Simd>(
    simd: S,
    entries: &mut Entries,
    dots: &[f32],
    bias: f32,
) -> f32 {
    let zero = splat::<f32, S>(simd, 0.0);
    let mut loss_sum = zero;
    for offset in (0..entries.len()).step_by(S::f32s::LEN) {
        let row_score = load(simd, dots, offset) + bias;
        let logit = row_score + load(simd, &entries.weights, offset);
        let label = load(simd, &entries.targets, offset);
        let (loss, derivative) = compute_cross_entropy::<S, f32>(simd, logit, label);
        // The weight is (sigmoid(s) − ½) / s, whose limit at s = 0 is ¼.
        let is_near_zero = logit.abs().simd_lt(0.01);
        let weight = is_near_zero.select(zero + 0.25, (derivative + label - 0.5) / logit);
        let is_entry = mask_first_lanes::<f32, S>(simd, entries.len() - offset);
        loss_sum += is_entry.select(loss, zero);
        store::<f32, S>(is_entry.select(weight, zero), &mut entries.weights, offset);
        store::<f32, S>(row_score - derivative / weight, &mut entries.targets, offset);
    }
    loss_sum.reduce_sum()
}

/// For logit s and label t, returns the loss max(s, 0) − t s + ln(1 + e^−|s|) and its derivative
/// sigmoid(s) − t.
#[inline(always)]
pub(super) fn compute_cross_entropy<S: Simd, T: Real>(
    simd: S,
    logit: Vector<T, S>,
    label: Vector<T, S>,
) -> (Vector<T, S>, Vector<T, S>) {
    // Using the less likely class avoids cancellation in small losses and derivatives.
    let min_odds = exp_nonpositive::<S, T>(simd, -logit.abs());
    let min_probability = min_odds / (min_odds + T::one());
    let is_positive = logit.simd_gt(splat::<T, S>(simd, 0.0));
    // The predicted class (0 or 1) minus the label.
    let class_error = is_positive.select(-label + T::one(), -label);
    let loss = logit.mul_add(class_error, ln_1p::<S, T>(simd, min_odds));
    (loss, class_error + is_positive.select(-min_probability, min_probability))
}

/// e^x for x ≤ 0, computed as 2^n e^r with |r| ≤ ln(2)/2 and the Taylor series of e^r.
#[inline(always)]
pub(super) fn exp_nonpositive<S: Simd, T: Real>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    /// The leading 9 bits of ln 2, so that the product with n is exact.
    const LN_2_HIGH: f64 = 0.693359375;
    let exponent_bias = f64::from(T::EXPONENT_BIAS);
    let x = x.max(splat::<T, S>(simd, (2.0 - exponent_bias) * LN_2));
    let n = (x * T::from_f64(LOG2_E)).round_ties_even();
    let r = x - n * T::from_f64(LN_2_HIGH) - n * T::from_f64(LN_2 - LN_2_HIGH);
    let mut series = splat::<T, S>(simd, 1.0);
    for degree in (1..T::FRACTION_BITS / 5 + 4).rev() {
        series =
            (r * T::from_f64(1.0 / f64::from(degree))).mul_add(series, splat::<T, S>(simd, 1.0));
    }
    // Adding 2^FRACTION_BITS puts n + exponent_bias in the low bits. Shifting those into the
    // exponent field gives 2^n.
    let exponent = n + T::from_f64((1u64 << T::FRACTION_BITS) as f64 + exponent_bias);
    series * Vector::<T, S>::from_bits(exponent.to_bits() << T::FRACTION_BITS)
}

/// ln(1 + x) for x in [0, 1], computed from the series of 2 atanh(z) with z = x / (2 + x).
#[inline(always)]
fn ln_1p<S: Simd, T: Real>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let z = x / (x + T::from_f64(2.0));
    let mut series = splat::<T, S>(simd, 0.0);
    for term in (0..T::FRACTION_BITS / 3).rev() {
        series = series.mul_add(z * z, splat::<T, S>(simd, 2.0 / f64::from(2 * term + 1)));
    }
    series * z
}

/// Replaces each value, which must be positive and normal, by its natural logarithm.
pub fn apply_ln(values: &mut [f32]) {
    dispatch!(get_dispatch_level(), simd => {
        let (lines, remainder) = values.as_chunks_mut::<MAX_LANES>();
        let mut last_line = [1.0; MAX_LANES];
        last_line[..remainder.len()].copy_from_slice(remainder);
        for line in lines.iter_mut().chain([&mut last_line]) {
            apply_ln_simd(simd, line);
        }
        remainder.copy_from_slice(&last_line[..remainder.len()]);
    });
}

/// ln(2^e m) = e ln 2 + ln m, for m in [1, 2).
#[inline(always)]
fn apply_ln_simd<S: Simd>(simd: S, values: &mut [f32; MAX_LANES]) {
    for offset in (0..MAX_LANES).step_by(S::f32s::LEN) {
        let bits: S::u32s = load(simd, values, offset).bitcast();
        let mantissa: S::f32s = (bits & 0x007f_ffff | 1f32.to_bits()).bitcast();
        let exponent = (bits >> 23).bitcast::<S::i32s>().to_float::<S::f32s>() - 127.0;
        let logarithm = exponent * LN_2 as f32 + ln_1p::<S, f32>(simd, mantissa - 1.0);
        store::<f32, S>(logarithm, values, offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ln_matches_the_standard_library() {
        let values: Vec<f32> = (0..203).map(|power| 1.37f32.powi(power)).collect();
        let mut logarithms = values.clone();
        apply_ln(&mut logarithms);
        assert_eq!(logarithms[0], 0.0);
        for (value, logarithm) in values.iter().zip(logarithms) {
            assert!((value.ln() - logarithm).abs() <= 4.0 * f32::EPSILON * logarithm);
        }
    }
}
