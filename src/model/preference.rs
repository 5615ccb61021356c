//! Converts ratings and labels to the values of a choice model.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::history::HistoryStore;
use crate::runtime::Job;
use crate::sparse::{DuplicatePolicy, Ratings, ValueSummary};

/// A dislike lies in this lowest fraction of the range of the values, and below their mean.
const DISLIKE_RANGE_FRACTION: f64 = 0.2;
const LIKE_SLOPE: f32 = 0.4;
const DISLIKE_SLOPE: f32 = 0.5;
/// Bounds the weight of an outlier, and of a rare click.
const MAX_STANDARD_SCORE: f32 = 2.5;

/// With z the standard score of a value, its choice value is
///
/// ```text
/// exp(LIKE_SLOPE z)                 for a value of at least `dislike_threshold`
/// DISLIKE_SLOPE min(z + 1, 0)       for a lower one
/// ```
///
/// A user's factors follow the positive values only. A negative one subtracts the item's
/// item-item weights.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PreferenceScale {
    mean: f32,
    std_dev: f32,
    dislike_threshold: f32,
}

impl PreferenceScale {
    pub fn new(values: ValueSummary) -> Self {
        let range_threshold = values.min + DISLIKE_RANGE_FRACTION * (values.max - values.min);
        Self {
            mean: values.mean as f32,
            std_dev: (values.std_dev as f32).max(f32::MIN_POSITIVE),
            dislike_threshold: range_threshold.min(values.mean) as f32,
        }
    }

    pub fn validate_parameters(self) -> Result<()> {
        let is_finite = [self.mean, self.std_dev].iter().all(|value| value.is_finite());
        ensure!(is_finite && self.std_dev > 0.0, "the preference scale is invalid: {self:?}");
        Ok(())
    }

    /// `stored_value` is a value of a history that was merged by `policy`.
    #[inline]
    pub fn is_dislike(self, stored_value: f32, policy: DuplicatePolicy) -> bool {
        policy.decode_value(stored_value) < self.dislike_threshold
    }

    pub fn to_choice_value(self, stored_value: f32, policy: DuplicatePolicy) -> f32 {
        if self.is_dislike(stored_value, policy) {
            let value = policy.decode_value(stored_value);
            DISLIKE_SLOPE * (self.standardize_value(value) + 1.0).min(0.0)
        } else {
            self.to_positive_value(stored_value, policy)
        }
    }

    /// [`Self::to_choice_value`] as if no value were a dislike.
    pub fn to_positive_value(self, stored_value: f32, policy: DuplicatePolicy) -> f32 {
        (LIKE_SLOPE * self.standardize_value(policy.decode_value(stored_value))).exp()
    }

    fn standardize_value(self, value: f32) -> f32 {
        ((value - self.mean) / self.std_dev).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    }

    /// The pairs of `histories`, which must have had no update, with their choice values.
    pub fn convert_histories(self, job: &Job, histories: &HistoryStore) -> Result<HistoryStore> {
        let policy = histories.duplicate_policy();
        let ratings = Ratings::try_from_fn(|side| {
            histories.fitted_ratings()[side]
                .convert_values(job, |value| self.to_choice_value(value, policy))
        })?;
        Ok(HistoryStore::new(ratings, DuplicatePolicy::Latest).with_counts_of(histories))
    }
}
