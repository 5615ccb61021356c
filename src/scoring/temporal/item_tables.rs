//! What the signals need to know about all items, at one position of the timeline.

use std::ops::Range;
use std::sync::Arc;

use super::added_embeddings::AddedEmbeddings;
use super::popularity::{ItemCounts, Popularity};
use super::signals::{ItemSignals, compute_item_signals};
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::{normalize, prefetch_slice};
use crate::solver::sequence_embedding::DIMENSION;
use crate::solver::transitions::TransitionTable;

/// Only the leading factors are used. The solver orders them by variance.
pub const MAX_FACTORS: usize = 64;
/// Added to each factor's variance before whitening, as a fraction of the mean variance.
const WHITENING_RIDGE: f64 = 2.0;

/// Item factors, whitened and scaled to length 1.
pub struct FactorDirections {
    pub vectors: PaddedMatrix,
    /// Each whitened vector's length, over the root mean square of all.
    relative_norms: Vec<f32>,
    /// The factor by which whitening multiplies each column.
    column_scales: Vec<f32>,
}

impl FactorDirections {
    /// `get_factors(item)` is a padded vector of `factor_count` values. The solver leaves their
    /// Gram matrix diagonal, so whitening scales each column.
    pub fn new<'a>(
        item_count: usize,
        factor_count: usize,
        get_factors: impl Fn(usize) -> &'a [f32],
    ) -> Result<Self> {
        let mut vectors = PaddedMatrix::zeros(item_count, factor_count.min(MAX_FACTORS))?;
        let mut square_sums = vec![0.0f64; vectors.padded_width()];
        for item in 0..item_count {
            for (sum, &value) in square_sums.iter_mut().zip(get_factors(item)) {
                *sum += f64::from(value) * f64::from(value);
            }
        }
        let mean = square_sums.iter().sum::<f64>() / vectors.column_count() as f64;
        let to_scale = |sum: &f64| (sum + WHITENING_RIDGE * mean + 1e-20).powf(-0.5) as f32;
        let column_scales: Vec<f32> = square_sums.iter().map(to_scale).collect();
        let whiten_row = |item| {
            let factors = get_factors(item).iter().zip(&column_scales);
            let row = vectors.row_mut(item);
            row.iter_mut().zip(factors).for_each(|(out, (value, scale))| *out = value * scale);
            normalize(row)
        };
        let norms: Vec<f32> = (0..item_count).map(whiten_row).collect();
        let square_sum: f64 = norms.iter().map(|&norm| f64::from(norm).powi(2)).sum();
        let scale = (square_sum / item_count.max(1) as f64 + 1e-20).powf(-0.5) as f32;
        let relative_norms = norms.iter().map(|norm| norm * scale).collect();
        Ok(Self { vectors, relative_norms, column_scales })
    }
}

pub struct ItemTables {
    /// Two blocks for each item: its padded factor direction, and its embedding. Each has length
    /// 1 or 0.
    pub vectors: PaddedMatrix,
    pub signals: Vec<ItemSignals>,
    pub transitions: Arc<TransitionTable>,
    pub now: f32,
    pub(super) factor_norms: Vec<f32>,
    pub(super) column_scales: Vec<f32>,
}

impl ItemTables {
    /// Items past the end of `embeddings` or `popularity` were added later, and count as zero.
    pub fn new(
        directions: FactorDirections,
        embeddings: &PaddedMatrix,
        added_embeddings: &AddedEmbeddings,
        transitions: Arc<TransitionTable>,
        popularity: &Popularity,
    ) -> Result<Self> {
        let FactorDirections { vectors: factors, mut relative_norms, column_scales } = directions;
        let (item_count, factor_width) = (factors.row_count(), factors.padded_width());
        let mut vectors = PaddedMatrix::zeros(item_count, factor_width + DIMENSION)?;
        let mut signals = Vec::with_capacity(item_count);
        for (item, factor_norm) in relative_norms.iter_mut().enumerate() {
            let counts: ItemCounts = popularity.items.get(item).copied().unwrap_or_default();
            let (direction, embedding) = vectors.row_mut(item).split_at_mut(factor_width);
            direction.copy_from_slice(factors.row(item));
            if let Some(sum) = added_embeddings.0.get(&(item as u32)) {
                embedding.copy_from_slice(sum);
                normalize(embedding);
                // An update cannot grow factors from users who have no other item.
                *factor_norm = factor_norm.max(1.0);
            } else if item < embeddings.row_count() {
                embedding.copy_from_slice(embeddings.row(item));
            }
            signals.push(compute_item_signals(&counts, *factor_norm));
        }
        let (now, factor_norms) = (popularity.now, relative_norms);
        Ok(Self { vectors, signals, transitions, now, factor_norms, column_scales })
    }

    pub fn item_count(&self) -> usize {
        self.signals.len()
    }

    #[inline]
    pub(super) fn prefetch_signals(&self, item: u32) {
        prefetch_slice(&self.signals[item as usize]);
    }

    /// The columns of `vectors` that hold the factor direction, and the embedding.
    #[inline]
    pub fn block_ranges(&self) -> [Range<usize>; 2] {
        let width = self.vectors.padded_width();
        [0..width - DIMENSION, width - DIMENSION..width]
    }
}
