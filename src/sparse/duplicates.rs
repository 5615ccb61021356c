//! The treatment of a (user, item) pair that occurs more than once.

use serde::{Deserialize, Serialize};

use super::{BinomialCount, SparseRow};
use crate::real::Real;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DuplicatePolicy {
    /// Keeps the last value in input order.
    Latest,
    /// Adds the values, which are event counts. A count of 0 creates no entry.
    Sum,
    /// Counts every occurrence of a 0/1 label. A merged value is a packed [`BinomialCount`].
    Count,
    /// As [`Self::Sum`], but a value of the opposite sign replaces the sum so far. A negative value
    /// is a dislike.
    Signed,
}

impl DuplicatePolicy {
    pub const ALL: [Self; 4] = [Self::Latest, Self::Sum, Self::Count, Self::Signed];

    /// Whether an input row with `value` is dropped.
    #[inline]
    pub fn ignores<T: Real>(self, value: T) -> bool {
        matches!(self, Self::Sum | Self::Signed) && value == T::zero()
    }

    /// Combines two values of one pair. A sum saturates at the largest finite value.
    pub fn merge<T: Real>(self, earlier: T, later: T) -> T {
        match self {
            Self::Latest => later,
            Self::Sum => num_traits::Float::min(earlier + later, T::max_value()),
            Self::Signed if (earlier < T::zero()) != (later < T::zero()) => later,
            Self::Signed => num_traits::clamp(earlier + later, -T::max_value(), T::max_value()),
            Self::Count => {
                let [earlier, later] = [earlier, later].map(|v| BinomialCount::unpack(v.widen()));
                T::from_f64(earlier.merge(later).pack())
            }
        }
    }

    /// What a merged value means to the caller: under [`Self::Count`], the pair's mean label.
    pub fn decode_value(self, value: f32) -> f32 {
        if self == Self::Count { BinomialCount::unpack(value.into()).rate() } else { value }
    }

    /// The mean of the decoded values of `row`, or `None` if it is empty.
    pub fn compute_mean(self, row: SparseRow) -> Option<f64> {
        let sum: f64 = row.values().iter().map(|&value| f64::from(self.decode_value(value))).sum();
        (!row.is_empty()).then(|| sum / row.len() as f64)
    }
}
