//! Matrix-free conjugate gradient with the Jacobi preconditioner M = diag(A). Each step makes one
//! pass over the row's entries.

use fearless_simd::prelude::*;

use super::workspace::{BiasPrior, Workspace};
use crate::kernel::gather::{Gather, MAX_CHUNK_ENTRIES, is_sampled_chunk};
use crate::kernel::simd::{load, splat, store};
use crate::kernel::table::Encoding;

/// The iteration stops when rᵀM⁻¹r falls to this fraction of its initial value: the limit of f32.
const RESIDUAL_TOLERANCE: f32 = 1e-12;
/// The iteration stops when pᵀAp / pᵀMp falls to this value. Such a direction p is rounding noise
/// in the null space of an unregularized row.
const MIN_RELATIVE_CURVATURE: f32 = 1e-6;

/// Sets the solution to z = (x, b), the residual to Σ_j w_j (t_j − x·y_j − b) (y_j, 1) + d (m − z),
/// the preconditioner, and `scores[j]` to x·y_j + b. Returns ½ Σ_j w_j (t_j − x·y_j − b)².
#[inline(always)]
pub(super) fn initialize_workspace<S: Simd>(
    rows: Gather<S, f32, impl Encoding<f32>>,
    x: &[f32],
    bias: f32,
    bias_prior: Option<BiasPrior>,
    workspace: Workspace,
    scores: &mut [f32],
    samples_diagonal: bool,
) -> f32 {
    let Gather { simd, entries, .. } = rows;
    let Workspace { ridge, prior_mean, solution, residual, diagonal, inverse_diagonal, .. } =
        workspace;
    let (width, lane_count) = (x.len(), S::f32s::LEN);
    let zero = splat::<f32, S>(simd, 0.0);
    for offset in (0..width).step_by(lane_count) {
        let (x, d) = (load(simd, x, offset), load(simd, ridge, offset));
        store::<f32, S>(x, solution, offset);
        store::<f32, S>(d * (load(simd, prior_mean, offset) - x), residual, offset);
        store::<f32, S>(zero, diagonal, offset);
    }
    let (mut square_sum, mut error_sum, mut weight_sum) = (zero, zero, zero);
    let mut weighted_errors = [0.0; MAX_CHUNK_ENTRIES];
    let mut sampled_weight_sum = zero;
    for chunk in rows.iter_chunks() {
        let mut chunk_weight = zero;
        for start in rows.iter_blocks(&chunk) {
            let score = rows.compute_dots::<false>(start, x) + bias;
            let weight = load(simd, &entries.weights, start);
            let error = load(simd, &entries.targets, start) - score;
            let weighted_error = weight * error;
            store::<f32, S>(score, scores, start);
            store::<f32, S>(weighted_error, &mut weighted_errors, start - chunk.start);
            square_sum = weighted_error.mul_add(error, square_sum);
            error_sum += weighted_error;
            chunk_weight += weight;
        }
        weight_sum += chunk_weight;
        if !samples_diagonal || is_sampled_chunk(&chunk) {
            let weights = &entries.weights[chunk.clone()];
            rows.add_rows_and_squares(chunk, &weighted_errors, residual, weights, diagonal);
            sampled_weight_sum += chunk_weight;
        } else {
            rows.add_rows(chunk, &weighted_errors, residual);
        }
    }
    let sample_scale =
        weight_sum.reduce_sum() / sampled_weight_sum.reduce_sum().max(f32::MIN_POSITIVE);
    for offset in (0..width).step_by(lane_count) {
        let sum = load(simd, diagonal, offset).mul_add(sample_scale, load(simd, ridge, offset));
        store::<f32, S>(sum, diagonal, offset);
    }
    let (bias_ridge, bias_residual, bias_diagonal) = match bias_prior {
        Some(BiasPrior { ridge, mean }) => {
            (ridge, error_sum.reduce_sum() + ridge * (mean - bias), weight_sum.reduce_sum() + ridge)
        }
        None => (0.0, 0.0, 0.0),
    };
    store::<f32, S>(to_first_lane(simd, bias), solution, width);
    store::<f32, S>(to_first_lane(simd, bias_ridge), ridge, width);
    store::<f32, S>(to_first_lane(simd, bias_residual), residual, width);
    store::<f32, S>(to_first_lane(simd, bias_diagonal), diagonal, width);
    for offset in (0..width + lane_count).step_by(lane_count) {
        let diagonal = load(simd, diagonal, offset);
        let inverse = diagonal.simd_gt(f32::MIN_POSITIVE).select(diagonal.recip(), zero);
        store::<f32, S>(inverse, inverse_diagonal, offset);
    }
    0.5 * square_sum.reduce_sum()
}

/// Adds to the solution `relaxation` times the approximation of A⁻¹ r that at most `max_steps`
/// steps give, and updates `scores` to match. `score_deltas` is scratch space of the same length.
#[inline(always)]
pub(super) fn update_solution<S: Simd>(
    rows: Gather<S, f32, impl Encoding<f32>>,
    max_steps: usize,
    relaxation: f32,
    workspace: Workspace,
    scores: &mut [f32],
    score_deltas: &mut [f32],
) {
    let Gather { simd, entries, width, .. } = rows;
    let Workspace {
        ridge, solution, residual, diagonal, inverse_diagonal, direction, product, ..
    } = workspace;
    let (lane_count, mut weighted_deltas) = (S::f32s::LEN, [0.0; MAX_CHUNK_ENTRIES]);
    let offsets = (0..width + lane_count).step_by(lane_count);
    let zero = splat::<f32, S>(simd, 0.0);
    let (mut initial_rho, mut previous_rho) = (0.0, 0.0);
    for step in 0..max_steps {
        // ρ = rᵀM⁻¹r.
        let mut rho = zero;
        for offset in offsets.clone() {
            let r = load(simd, residual, offset);
            rho = (r * load(simd, inverse_diagonal, offset)).mul_add(r, rho);
        }
        let rho = rho.reduce_sum();
        if step == 0 {
            initial_rho = rho;
        }
        if rho <= RESIDUAL_TOLERANCE * initial_rho {
            return;
        }

        // p = M⁻¹r + (ρ / previous ρ) p, and the ridge terms of A p and of the curvature pᵀAp.
        let (mut curvature, mut diagonal_curvature) = (zero, zero);
        for offset in offsets.clone() {
            let mut p = load(simd, residual, offset) * load(simd, inverse_diagonal, offset);
            if step > 0 {
                p += load(simd, direction, offset) * (rho / previous_rho);
            }
            let ridge_product = load(simd, ridge, offset) * p;
            curvature = ridge_product.mul_add(p, curvature);
            diagonal_curvature = (load(simd, diagonal, offset) * p).mul_add(p, diagonal_curvature);
            store::<f32, S>(p, direction, offset);
            store::<f32, S>(ridge_product, product, offset);
        }
        previous_rho = rho;

        // The entries' terms. The last step needs no new residual, so it skips A p: half the work.
        let is_last_step = step + 1 == max_steps;
        let (p, p_bias) = (&direction[..width], direction[width]);
        let mut weighted_delta_sum = zero;
        for chunk in rows.iter_chunks() {
            for start in rows.iter_blocks(&chunk) {
                let score_delta = if is_last_step {
                    rows.compute_dots::<true>(start, p)
                } else {
                    rows.compute_dots::<false>(start, p)
                } + p_bias;
                let weighted_delta = load(simd, &entries.weights, start) * score_delta;
                store::<f32, S>(score_delta, score_deltas, start);
                store::<f32, S>(weighted_delta, &mut weighted_deltas, start - chunk.start);
                curvature = weighted_delta.mul_add(score_delta, curvature);
                weighted_delta_sum += weighted_delta;
            }
            if !is_last_step {
                rows.add_rows(chunk, &weighted_deltas, product);
            }
        }
        let bias_product =
            load(simd, product, width) + to_first_lane(simd, weighted_delta_sum.reduce_sum());
        store::<f32, S>(bias_product, product, width);

        let curvature = curvature.reduce_sum();
        if curvature <= MIN_RELATIVE_CURVATURE * diagonal_curvature.reduce_sum() {
            return;
        }
        let step_size = rho / curvature;
        let relaxed_size = relaxation * step_size;
        for start in rows.iter_blocks(&rows.entry_range()) {
            let score = load(simd, scores, start) + load(simd, score_deltas, start) * relaxed_size;
            store::<f32, S>(score, scores, start);
        }
        for offset in offsets.clone() {
            let z = load(simd, solution, offset) + load(simd, direction, offset) * relaxed_size;
            let r = load(simd, residual, offset) - load(simd, product, offset) * step_size;
            store::<f32, S>(z, solution, offset);
            store::<f32, S>(r, residual, offset);
        }
    }
}

/// Returns the vector (value, 0, ..., 0).
#[inline(always)]
fn to_first_lane<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::mask32s::from_bitmask(simd, 1).select(S::f32s::splat(simd, value), S::f32s::splat(simd, 0.0))
}
