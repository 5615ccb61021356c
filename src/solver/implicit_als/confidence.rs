//! Converts raw counts to the confidences that weight the least-squares problem:
//!
//! ```text
//! c_ui = log2(1 + value_ui / g_u) × weight_u × weight_i
//! ```
//!
//! where g_u is the geometric mean of the user's values, so that the unit does not matter.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::runtime::Job;
use crate::solver::InMemoryRatings;
use crate::sparse::{Ratings, Side, Sides, SparseRow};

/// A balanced weight is proportional to the row's entry count to this power.
const BALANCE_EXPONENTS: Sides<f32> = Sides { user: -0.5, item: -0.25 };

/// A row's factors in its confidences. They are the first columns of the row's state.
#[derive(Clone, Copy)]
pub struct RowWeights {
    /// 0 for a row without a positive value.
    pub weight: f32,
    /// g_u for a user, and 1 for an item.
    pub geometric_mean: f32,
}

impl RowWeights {
    pub const COLUMN_COUNT: usize = 2;

    #[inline]
    pub fn from_state(state: &[f32]) -> Self {
        Self { weight: state[0], geometric_mean: state[1] }
    }

    pub fn write_state(self, state: &mut [f32]) {
        state[..Self::COLUMN_COUNT].copy_from_slice(&[self.weight, self.geometric_mean]);
    }
}

/// log2(1 + value / geometric_mean).
#[inline]
pub fn scale_value(value: f32, geometric_mean: f32) -> f32 {
    if value == geometric_mean && value > 0.0 {
        return 1.0;
    }
    // As accurate as `ln_1p` in f32, and several times as fast.
    let ratio = (value / geometric_mean.max(f32::MIN_POSITIVE)).clamp(0.0, 1e30);
    (1.0 + f64::from(ratio)).log2() as f32
}

#[inline]
pub fn compute_confidence(user: RowWeights, item: RowWeights, value: f32) -> f32 {
    scale_value(value, user.geometric_mean) * user.weight * item.weight
}

/// Balanced weights fall with a row's entry count, so that active users and popular items do not
/// dominate the factors.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Weighting {
    /// They make each side's weights average 1 over the entries. `None` makes every weight 1.
    balance_scales: Option<Sides<f32>>,
}

impl Weighting {
    /// `lengths` has the entry count of each row.
    pub fn new(lengths: &Sides<Vec<u32>>, is_balanced: bool) -> Self {
        let compute_scale = |side: Side| {
            let exponent = 1.0 + f64::from(BALANCE_EXPONENTS[side]);
            let lengths = lengths[side].iter().map(|&length| f64::from(length));
            (lengths.clone().sum::<f64>() / lengths.map(|n| n.powf(exponent)).sum::<f64>()) as f32
        };
        Self { balance_scales: is_balanced.then(|| Sides::from_fn(compute_scale)) }
    }

    /// For a row with `count` positive values.
    pub fn compute_weight(self, side: Side, count: usize) -> f32 {
        match (count, self.balance_scales) {
            (0, _) => 0.0,
            (_, None) => 1.0,
            (_, Some(scales)) => scales[side] * (count as f32).powf(BALANCE_EXPONENTS[side]),
        }
    }

    pub fn compute_row_weights(self, side: Side, history: SparseRow) -> RowWeights {
        let weight = self.compute_weight(side, count_positive_values(history));
        let geometric_mean = if side == Side::User { compute_geometric_mean(history) } else { 1.0 };
        RowWeights { weight, geometric_mean }
    }
}

/// Indexing leaves only positive values, but a model file can hold any.
pub fn count_positive_values(history: SparseRow) -> usize {
    history.values().iter().filter(|&&value| value > 0.0).count()
}

/// Of the positive values; 1 if there are none.
pub fn compute_geometric_mean(history: SparseRow) -> f32 {
    let first_value = history.values().first().copied().unwrap_or(1.0);
    if first_value > 0.0 && history.values().iter().all(|&value| value == first_value) {
        return first_value;
    }
    let positive_values = history.values().iter().filter(|&&value| value > 0.0);
    let log_sum: f64 = positive_values.map(|value| f64::from(value.ln())).sum();
    (log_sum / count_positive_values(history).max(1) as f64).exp() as f32
}

/// The sparsity pattern of `ratings`, with confidences as its values.
pub struct ConfidenceMatrix {
    pub weighting: Weighting,
    pub row_weights: Sides<Vec<RowWeights>>,
    ratings: Arc<Ratings>,
    /// `None` where they equal the ratings.
    confidences: Option<Sides<Vec<f32>>>,
}

impl ConfidenceMatrix {
    pub fn new(job: &Job, ratings: &Arc<Ratings>, is_balanced: bool) -> Result<Self> {
        let weighting =
            Weighting::new(&Sides::from_fn(|side| ratings[side].row_lengths()), is_balanced);
        let row_weights = Sides::try_from_fn(|side| {
            let weigh_row = |row| weighting.compute_row_weights(side, ratings[side].row(row));
            job.map(ratings[side].partition_rows(), |rows| rows.map(weigh_row).collect::<Vec<_>>())
                .map(|parts| parts.concat())
        })?;
        let to_confidence = |user: usize, item: usize, value| {
            compute_confidence(row_weights.user[user], row_weights.item[item], value)
        };
        let is_binary = ratings.user.values().iter().fold(true, |all, &value| all & (value == 1.0));
        let confidences = if is_binary && !is_balanced {
            None
        } else {
            Some(Sides {
                user: ratings.user.map_values(job, to_confidence)?,
                item: ratings.item.map_values(job, |i, u, value| to_confidence(u, i, value))?,
            })
        };
        Ok(Self { weighting, row_weights, ratings: ratings.clone(), confidences })
    }
}

impl InMemoryRatings for ConfidenceMatrix {
    fn ratings(&self) -> &Ratings {
        &self.ratings
    }

    #[inline]
    fn values(&self, side: Side) -> &[f32] {
        self.confidences.as_ref().map_or(self.ratings[side].values(), |values| &values[side])
    }
}
