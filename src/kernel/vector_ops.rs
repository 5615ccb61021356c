//! Dot products and weighted sums of padded rows.

use fearless_simd::{dispatch, prelude::*};

use super::gather::is_sampled_chunk;
use super::level::{get_dispatch_level, run_vectorized};
use super::simd::{MAX_LANES, Vector, load, splat};
use super::table::dispatch_gather;
use super::{Entries, TableView};
use crate::real::Real;

/// Returns a·b. Both slices must have the same length, a whole number of cache lines.
#[inline]
pub fn dot<T: Real>(a: &[T], b: &[T]) -> T {
    dispatch!(get_dispatch_level(), simd => dot_simd(simd, a, b))
}

#[inline(always)]
fn dot_simd<S: Simd, T: Real>(simd: S, a: &[T], b: &[T]) -> T {
    let lane_count = Vector::<T, S>::LEN;
    debug_assert!(a.len() == b.len() && a.len().is_multiple_of(lane_count));
    let mut sum = splat::<T, S>(simd, 0.0);
    for (a, b) in a.chunks_exact(lane_count).zip(b.chunks_exact(lane_count)) {
        sum = load(simd, a, 0).mul_add(load(simd, b, 0), sum);
    }
    sum.reduce_sum()
}

/// Scales a padded vector to length 1, and returns its former length. A vector that is zero, or
/// nearly so, becomes zero and returns 0.
#[inline]
pub fn normalize(vector: &mut [f32]) -> f32 {
    let norm = dot(vector, vector).sqrt();
    let (norm, scale) = if norm > 1e-15 { (norm, norm.recip()) } else { (0.0, 0.0) };
    vector.iter_mut().for_each(|value| *value *= scale);
    norm
}

/// sum += scale × values, over the length of the shorter slice.
#[inline]
pub fn add_scaled<T: Real>(scale: T, values: &[T], sum: &mut [T]) {
    run_vectorized(
        #[inline(always)]
        || sum.iter_mut().zip(values).for_each(|(sum, &value)| *sum += scale * value),
    );
}

/// Sets `dots[j]` to y_j·x, where y_j is the row of `table` at the column of entry j.
pub fn compute_entry_dots(table: TableView, entries: &Entries, x: &[f32], dots: &mut Vec<f32>) {
    dots.resize(entries.len() + MAX_LANES, 0.0);
    dispatch_gather!(table, entries, |rows| for start in rows.iter_blocks(&rows.entry_range()) {
        let block_dots = rows.compute_dots::<true>(start, x);
        block_dots.store_slice(&mut dots[start..][..block_dots.as_slice().len()]);
    });
    dots.truncate(entries.len());
}

/// sum += Σ_j weight_j y_j, where y_j is the row of `table` at the column of entry j.
pub fn add_weighted_rows(table: TableView, entries: &Entries, sum: &mut [f32]) {
    dispatch_gather!(table, entries, |rows| for chunk in rows.iter_chunks() {
        rows.add_rows(chunk.clone(), &entries.weights[chunk], sum);
    });
}

/// Estimates Σ_j weight_j y_j from a sample of a long row's entries, and writes it to `sum`. The
/// weights and the rows of `table` must not be negative.
pub fn estimate_weighted_sum(table: TableView, entries: &Entries, sum: &mut [f32]) {
    sum.fill(0.0);
    let (mut weight_sum, mut sampled_weight_sum) = (0.0, 0.0);
    dispatch_gather!(table, entries, |rows| for chunk in rows.iter_chunks() {
        let chunk_weight = rows.sum_weights(&chunk);
        weight_sum += chunk_weight;
        if is_sampled_chunk(&chunk) {
            sampled_weight_sum += chunk_weight;
            rows.add_rows(chunk.clone(), &entries.weights[chunk], sum);
        }
    });
    if sampled_weight_sum < weight_sum {
        let scale = weight_sum / sampled_weight_sum.max(f32::MIN_POSITIVE);
        sum.iter_mut().for_each(|value| *value *= scale);
    }
}

/// 0 for the zero vector, whose cosine with every vector is then 0.
#[inline]
pub fn compute_inverse_norm(vector: &[f32]) -> f32 {
    let squared_norm = dot(vector, vector);
    if squared_norm > 0.0 { squared_norm.sqrt().recip() } else { 0.0 }
}
