//! Candidate generation for maximum inner product search, one cache-sized tile of items at a time.
//!
//! In the coordinates of a [`QueryBasis`], a score is bias_i + α p_i + |r| |y_i| cos(r, y_i), where α
//! and p_i are the projections of the query and the item on the mean query. Setting the cosine to 1
//! gives an upper bound that lets a query skip whole tiles. In the other tiles the cosine is computed
//! from directions quantized to 16 bits, with half the memory traffic and twice the throughput of
//! f32, and a bounded error. The caller receives the items whose score interval reaches its
//! threshold, and scores only those exactly.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{dispatch, prelude::*};

use super::level::get_dispatch_level;
use super::simd::{load, store};
use super::{QueryBasis, TopNThreshold};
use crate::dense::PaddedMatrix;
use crate::error::Result;

/// Items per tile: one for each bit of a `u64` mask.
pub const TILE_ITEMS: usize = 64;
/// Queries scored together, limited by the number of SIMD registers.
const QUERIES_PER_GROUP: usize = 6;
/// The norm of a quantized direction. Its square, and so every partial dot product, fits an `i32`.
const QUANTIZED_NORM: f64 = 32_000.0;

/// Quantized item vectors, transposed within each tile. The item in `slot` is at lane
/// `slot % TILE_ITEMS` of tile `slot / TILE_ITEMS`.
pub struct ItemTiles {
    /// One row per tile, indexed by factor pair and then by lane. Each `f32` stores two `i16`.
    directions: PaddedMatrix,
    /// One row per tile, indexed by lane.
    norms: PaddedMatrix,
    /// p_i, in the layout of `norms`.
    projections: PaddedMatrix,
    /// For each tile, the largest of `norms`, and the smallest and the largest of `projections`.
    extremes: Vec<[f32; 3]>,
    basis: QueryBasis,
    factor_pair_count: usize,
    /// Bounds the error of a cosine from the quantization of both directions.
    max_cosine_error: f32,
    /// Bounds the f32 rounding error of q · y, as a fraction of |q| |y|.
    max_rounding_error: f32,
}

/// The per-query state of [`scan_tiles`].
pub trait CandidateCollector {
    /// A lower bound on the n-th best score. The scan pushes each candidate's lower bound into it.
    fn running_threshold_mut(&mut self) -> &mut TopNThreshold;
    /// Returns the score that an item of `tile` must reach: at least the running threshold.
    fn get_tile_threshold(&self, tile: usize) -> f32;
    /// Returns a mask with one bit for each lane of `tile` that the query may return.
    fn get_allowed_mask(&self, tile: usize) -> u64;
    fn get_tile_biases(&self, tile: usize) -> &[f32; TILE_ITEMS];
    /// Receives an item whose score is at most `upper_bound`, which reached the tile's threshold.
    fn push_candidate(&mut self, slot: usize, upper_bound: f32);
}

impl ItemTiles {
    pub fn zeros(slot_count: usize, factor_count: usize, basis: QueryBasis) -> Result<Self> {
        let tile_count = slot_count.div_ceil(TILE_ITEMS);
        let factor_pair_count = factor_count.div_ceil(2);
        let quantization_error = 1.01 * (factor_count as f64).sqrt() / QUANTIZED_NORM;
        Ok(Self {
            directions: PaddedMatrix::zeros(tile_count, factor_pair_count * TILE_ITEMS)?,
            norms: PaddedMatrix::zeros(tile_count, TILE_ITEMS)?,
            projections: PaddedMatrix::zeros(tile_count, TILE_ITEMS)?,
            extremes: vec![[0.0, f32::MAX, f32::MIN]; tile_count],
            basis,
            factor_pair_count,
            max_cosine_error: quantization_error as f32,
            max_rounding_error: (factor_count + 16) as f32 * f32::EPSILON,
        })
    }

    pub fn basis(&self) -> &QueryBasis {
        &self.basis
    }

    pub fn tile_count(&self) -> usize {
        self.norms.row_count()
    }

    /// Stores `scale * vector` in `slot`. `scale` must be non-negative. `vector` must be padded,
    /// and is overwritten.
    pub fn set_vector(&mut self, slot: usize, vector: &mut [f32], scale: f32) {
        let (tile, lane) = (slot / TILE_ITEMS, slot % TILE_ITEMS);
        let projection = self.basis.transform_item(vector);
        let factor_pairs = cast_slice_mut(self.directions.row_mut(tile))[lane..].iter_mut();
        let norm = quantize_direction(vector, factor_pairs.step_by(TILE_ITEMS));
        self.set_magnitudes(slot, scale * norm, scale * projection);
    }

    fn set_magnitudes(&mut self, slot: usize, norm: f32, projection: f32) {
        let (tile, lane) = (slot / TILE_ITEMS, slot % TILE_ITEMS);
        self.norms.row_mut(tile)[lane] = norm;
        self.projections.row_mut(tile)[lane] = projection;
        let [max_norm, min, max] = self.extremes[tile];
        self.extremes[tile] = [max_norm.max(norm), min.min(projection), max.max(projection)];
    }

    /// Copies `source_slot` of `source`, which must have the same basis, to `slot`.
    pub fn copy_vector(&mut self, slot: usize, source: &Self, source_slot: usize) {
        let (tile, lane) = (slot / TILE_ITEMS, slot % TILE_ITEMS);
        let (source_tile, source_lane) = (source_slot / TILE_ITEMS, source_slot % TILE_ITEMS);
        let pairs = cast_slice_mut::<f32, u32>(self.directions.row_mut(tile));
        let source_pairs = cast_slice::<f32, u32>(source.directions.row(source_tile));
        for start in (0..self.factor_pair_count).map(|pair| pair * TILE_ITEMS) {
            pairs[start + lane] = source_pairs[start + source_lane];
        }
        let [norms, projections] = [&source.norms, &source.projections].map(PaddedMatrix::values);
        self.set_magnitudes(slot, norms[source_slot], projections[source_slot]);
    }
}

/// Writes `vector`, scaled to [`QUANTIZED_NORM`] and rounded, to `direction`. Returns its norm.
#[inline(always)]
fn quantize_direction<'a>(
    vector: &[f32],
    direction: impl Iterator<Item = &'a mut [i16; 2]>,
) -> f32 {
    // The square of an f32 cannot underflow in f64.
    let mut square_sums = [0.0; 8];
    for chunk in vector.as_chunks::<8>().0 {
        square_sums
            .iter_mut()
            .zip(chunk)
            .for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    let norm = square_sums.iter().sum::<f64>().sqrt();
    let scale = if norm > 0.0 { QUANTIZED_NORM / norm } else { 0.0 };
    for (output, pair) in direction.zip(vector.as_chunks::<2>().0) {
        // Adding 1.5 × 2^52 leaves the nearest integer in the low bits.
        *output =
            pair.map(|value| (f64::from(value) * scale + (3u64 << 51) as f64).to_bits() as i16);
    }
    norm as f32
}

/// For the query in each row of `queries`, pushes to the collector at the same index every allowed
/// item whose score may reach that collector's threshold.
pub fn scan_tiles(
    tiles: &ItemTiles,
    queries: &PaddedMatrix,
    collectors: &mut [impl CandidateCollector],
) {
    dispatch!(get_dispatch_level(), simd => scan_tiles_simd(simd, tiles, queries, collectors));
}

#[derive(Clone, Copy, Default)]
struct QuantizedQuery<'a> {
    /// The index of the query and of its collector.
    index: usize,
    /// α and |r|.
    projection: f32,
    norm: f32,
    /// Bounds the error of a score, for an item of norm 1.
    max_error: f32,
    /// Two `i16` factors in each element.
    direction: &'a [i32],
    /// The lanes of the current tile that are allowed and pass the norm bound.
    lane_mask: u64,
}

#[inline(always)]
fn scan_tiles_simd<S: Simd>(
    simd: S,
    tiles: &ItemTiles,
    queries: &PaddedMatrix,
    collectors: &mut [impl CandidateCollector],
) {
    let mut directions = vec![0i32; collectors.len() * tiles.factor_pair_count];
    let mut unassigned = directions.as_mut_slice();
    let mut quantized_queries = Vec::with_capacity(collectors.len());
    let mut residual = vec![0.0; queries.padded_width()];
    for index in 0..collectors.len() {
        let direction =
            unassigned.split_off_mut(..tiles.factor_pair_count).expect("one direction per query");
        residual.copy_from_slice(queries.row(index));
        let projection = tiles.basis.transform_query(&mut residual);
        let norm = quantize_direction(&residual, cast_slice_mut(direction).iter_mut());
        let max_error =
            norm * tiles.max_cosine_error + (norm + projection.abs()) * tiles.max_rounding_error;
        quantized_queries.push(QuantizedQuery {
            index,
            projection,
            norm,
            max_error,
            direction,
            lane_mask: 0,
        });
    }
    let mut active_queries = quantized_queries.clone();
    for tile in 0..tiles.tile_count() {
        let norms = &tiles.norms.row(tile)[..TILE_ITEMS];
        let projections = &tiles.projections.row(tile)[..TILE_ITEMS];
        let [max_norm, min_projection, max_projection] = tiles.extremes[tile];
        let (max_norm, min_projection, max_projection) = (
            S::f32s::splat(simd, max_norm),
            S::f32s::splat(simd, min_projection),
            S::f32s::splat(simd, max_projection),
        );
        let mut active_count = 0;
        for (collector, query) in collectors.iter_mut().zip(&quantized_queries) {
            let norm_bound = S::f32s::splat(simd, query.norm + query.max_error);
            let threshold = collector.get_tile_threshold(tile);
            let biases = collector.get_tile_biases(tile);
            // Most tiles fail a cheaper bound, from the tile's extremes.
            let mut max_biases = load(simd, biases, 0);
            for offset in (S::f32s::LEN..TILE_ITEMS).step_by(S::f32s::LEN) {
                max_biases = max_biases.max(load(simd, biases, offset));
            }
            let projected =
                (min_projection * query.projection).max(max_projection * query.projection);
            let tile_bound = max_norm.mul_add(norm_bound, projected) + max_biases;
            if tile_bound.simd_ge(threshold).all_false() {
                continue;
            }
            let mut bound_mask = 0;
            for offset in (0..TILE_ITEMS).step_by(S::f32s::LEN) {
                let projected = load(simd, projections, offset) * query.projection;
                let upper_bound = load(simd, norms, offset).mul_add(norm_bound, projected)
                    + load(simd, biases, offset);
                bound_mask |= upper_bound.simd_ge(threshold).to_bitmask() << offset;
            }
            let lane_mask = bound_mask & collector.get_allowed_mask(tile);
            active_queries[active_count] = QuantizedQuery { lane_mask, ..*query };
            active_count += usize::from(lane_mask != 0);
        }
        for group in active_queries[..active_count].chunks(QUERIES_PER_GROUP) {
            // Four accumulators per query fit AVX-512's 32 registers; two fit 16 registers.
            match (group.len(), S::f32s::LEN) {
                (1, _) => score_tile::<S, 1, 4>(simd, tiles, tile, group, collectors),
                (_, 16) => {
                    score_tile::<S, QUERIES_PER_GROUP, 4>(simd, tiles, tile, group, collectors)
                }
                _ => score_tile::<S, QUERIES_PER_GROUP, 2>(simd, tiles, tile, group, collectors),
            }
        }
    }
}

/// Bounds the scores in `tile` for up to `QUERIES` queries, `VECTORS` SIMD vectors of items at a
/// time, and pushes the candidates.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
fn score_tile<S: Simd, const QUERIES: usize, const VECTORS: usize>(
    simd: S,
    tiles: &ItemTiles,
    tile: usize,
    group: &[QuantizedQuery],
    collectors: &mut [impl CandidateCollector],
) {
    let (lane_count, pair_count) = (S::f32s::LEN, tiles.factor_pair_count);
    let item_directions =
        &cast_slice::<f32, [i16; 2 * TILE_ITEMS]>(tiles.directions.row(tile))[..pair_count];
    // A group of fewer than `QUERIES` is padded with copies of its last query.
    let mut query_directions: [&[i32]; QUERIES] = [&[]; QUERIES];
    for query in 0..QUERIES {
        query_directions[query] = &group[query.min(group.len() - 1)].direction[..pair_count];
    }
    let mut dots = [[0.0; TILE_ITEMS]; QUERIES];
    for first_lane in (0..TILE_ITEMS).step_by(VECTORS * lane_count) {
        let mut sums = [[S::i32s::splat(simd, 0); VECTORS]; QUERIES];
        for pair in 0..pair_count {
            for query in 0..QUERIES {
                let q: S::i16s = S::i32s::splat(simd, query_directions[query][pair]).bitcast();
                for i in 0..VECTORS {
                    let y = &item_directions[pair][2 * (first_lane + i * lane_count)..]
                        [..2 * lane_count];
                    sums[query][i] += S::i16s::from_slice(simd, y).pairwise_dot_product(q);
                }
            }
        }
        for query in 0..QUERIES {
            for i in 0..VECTORS {
                let dot = sums[query][i].to_float();
                store::<f32, S>(dot, &mut dots[query], first_lane + i * lane_count);
            }
        }
    }

    let norms = &tiles.norms.row(tile)[..TILE_ITEMS];
    let projections = &tiles.projections.row(tile)[..TILE_ITEMS];
    let cosine_scale = (QUANTIZED_NORM * QUANTIZED_NORM).recip() as f32;
    for (query, dots) in group.iter().zip(&dots) {
        let collector = &mut collectors[query.index];
        let threshold = collector.get_tile_threshold(tile);
        let biases = collector.get_tile_biases(tile);
        let [mut lower_bounds, mut upper_bounds] = [[0.0; TILE_ITEMS]; 2];
        let mut candidate_mask = 0;
        for offset in (0..TILE_ITEMS).step_by(lane_count) {
            let (norm, bias) = (load(simd, norms, offset), load(simd, biases, offset));
            let projected = load(simd, projections, offset) * query.projection;
            let unit_dot = load(simd, dots, offset) * cosine_scale * query.norm;
            let upper_bound = (unit_dot + query.max_error).mul_add(norm, projected) + bias;
            let lower_bound = (unit_dot - query.max_error).mul_add(norm, projected) + bias;
            candidate_mask |= upper_bound.simd_ge(threshold).to_bitmask() << offset;
            store::<f32, S>(upper_bound, &mut upper_bounds, offset);
            store::<f32, S>(lower_bound, &mut lower_bounds, offset);
        }
        candidate_mask &= query.lane_mask;
        while candidate_mask != 0 {
            let lane = candidate_mask.trailing_zeros() as usize;
            collector.running_threshold_mut().push(simd, lower_bounds[lane]);
            collector.push_candidate(tile * TILE_ITEMS + lane, upper_bounds[lane]);
            candidate_mask &= candidate_mask - 1;
        }
    }
}
