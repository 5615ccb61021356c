//! Maps a score to a prediction.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::kernel::{run_vectorized, sigmoid};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum OutputTransform {
    /// `offset + scale × score`, clipped to the range of the training ratings.
    Rating { offset: f64, scale: f64, low: f64, high: f64 },
    /// The score itself, which only orders items.
    Score,
    /// The sigmoid of `offset + scale × score`.
    Probability { offset: f64, scale: f64 },
}

impl OutputTransform {
    /// Rejects coefficients that no fit produces, as a crafted file may hold.
    pub fn validate_parameters(self) -> Result<()> {
        const MAX_MAGNITUDE: f64 = 1e17;
        let (offset, scale) = self.offset_and_scale();
        let is_ordered = !matches!(self, Self::Rating { low, high, .. } if low > high);
        ensure!(
            offset.abs() <= MAX_MAGNITUDE && (0.0..=MAX_MAGNITUDE).contains(&scale) && is_ordered,
            "the output transform is invalid: {self:?}"
        );
        Ok(())
    }

    /// The affine map from a score to the caller's units, before clipping or the sigmoid.
    pub fn offset_and_scale(self) -> (f64, f64) {
        match self {
            Self::Rating { offset, scale, .. } | Self::Probability { offset, scale } => {
                (offset, scale)
            }
            Self::Score => (0.0, 1.0),
        }
    }

    #[inline(always)]
    pub fn transform_score(self, score: f32) -> f64 {
        let score = f64::from(score);
        match self {
            Self::Rating { offset, scale, low, high } => {
                // Unlike `max` and `min`, these comparisons are one instruction each.
                let rating = offset + scale * score;
                let rating = if rating > low { rating } else { low };
                if rating < high { rating } else { high }
            }
            // The clamp keeps the result off 0 and 1, even in f32, so that a log loss is finite.
            Self::Probability { offset, scale } => {
                sigmoid((offset + scale * score).clamp(-16.0, 16.0))
            }
            Self::Score => score,
        }
    }

    pub fn transform_in_place(self, scores: &mut [f32]) {
        #[inline(always)]
        fn transform_all(output: OutputTransform, scores: &mut [f32]) {
            scores.iter_mut().for_each(|score| *score = output.transform_score(*score) as f32);
        }
        // The loop vectorizes only where the variant is known at compile time.
        run_vectorized(
            #[inline(always)]
            || match self {
                Self::Rating { offset, scale, low, high } => {
                    transform_all(Self::Rating { offset, scale, low, high }, scores);
                }
                Self::Probability { .. } => transform_all(self, scores),
                Self::Score => {}
            },
        );
    }

    /// Widens the clipping range to include `min_value` and `max_value`.
    pub fn widen_range(mut self, min_value: f64, max_value: f64) -> Self {
        if let Self::Rating { low, high, .. } = &mut self {
            (*low, *high) = (low.min(min_value), high.max(max_value));
        }
        self
    }

    /// Narrows the clipping range to `min_value` and `max_value`, which were stored as f32.
    pub fn narrow_range(mut self, min_value: f64, max_value: f64) -> Self {
        if let Self::Rating { low, high, .. } = &mut self {
            for (bound, value) in [(low, min_value), (high, max_value)] {
                if *bound as f32 != value as f32 {
                    *bound = value;
                }
            }
        }
        self
    }
}
