//! The column layout of [`crate::solver::Factors::state`].
//!
//! A row has up to three blocks. Each holds one value per factor, one for the bias, and a scalar:
//!
//! | block | values | scalar |
//! |---|---|---|
//! | `Variance` | the posterior variances | τ, the row's multiplier of the noise precision α |
//! | `ImplicitEffect` | the row's term in the prior mean of the rows that share a rating with it | 1 if the row had ratings in the fit |
//! | `FeatureEffect` | the side features' term in the row's own prior mean | unused |
//!
//! The row's random key follows τ, and then, with `has_row_weights`, the scalars of
//! [`super::weights::RowWeights`].
//!
//! During the fit the state has only the first block. A side without features omits the last.

use std::ops::Range;

use crate::dense::pad_to_cache_line;

/// A normal f32 below 2 whose bits hold 29 bits of `key`. Sums over the state stay finite with it.
pub fn encode_key(key: u32) -> f32 {
    f32::from_bits(1 << 29 | key >> 3)
}

#[derive(Clone, Copy)]
pub enum StateBlock {
    Variance,
    ImplicitEffect,
    FeatureEffect,
}

#[derive(Clone, Copy)]
pub struct StateLayout {
    pub factors: usize,
    pub has_row_weights: bool,
}

impl StateLayout {
    #[inline]
    pub fn block_width(self) -> usize {
        let weight_column_count = if self.has_row_weights { 3 } else { 0 };
        pad_to_cache_line::<f32>(self.factors + 3 + weight_column_count)
    }

    /// All columns of `block`, including its scalar and its padding.
    #[inline]
    pub fn get_block_columns(self, block: StateBlock) -> Range<usize> {
        block as usize * self.block_width()..(block as usize + 1) * self.block_width()
    }

    /// The columns of `block` for the factors and the bias.
    #[inline]
    pub fn get_value_columns(self, block: StateBlock) -> Range<usize> {
        self.get_block_columns(block).start..self.get_scalar_column(block)
    }

    #[inline]
    pub fn get_scalar_column(self, block: StateBlock) -> usize {
        self.get_block_columns(block).start + self.factors + 1
    }

    /// The column of τ.
    #[inline]
    pub fn noise_multiplier_column(self) -> usize {
        self.get_scalar_column(StateBlock::Variance)
    }

    /// The column of [`encode_key`] during the fit. As part of the state, it reaches a cluster's
    /// shards with the rows.
    #[inline]
    pub fn key_column(self) -> usize {
        self.noise_multiplier_column() + 1
    }

    /// The column of the row's weight ω. It requires `has_row_weights`, as the next two do.
    #[inline]
    pub fn weight_column(self) -> usize {
        self.noise_multiplier_column() + 2
    }

    /// The column of Σ_j ω_j over the row's ratings in the fit.
    #[inline]
    pub fn effective_count_column(self) -> usize {
        self.noise_multiplier_column() + 3
    }

    /// The column of the id that the row shares with its duplicates, or 0.
    #[inline]
    pub fn duplicate_group_column(self) -> usize {
        self.noise_multiplier_column() + 4
    }
}
