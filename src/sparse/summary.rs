//! Summary statistics of the values of a sparse matrix.

use serde::{Deserialize, Serialize};

use super::Csr;
use crate::error::Result;
use crate::real::Real;
use crate::runtime::Job;

const VALUES_PER_TASK: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ValueSummary {
    pub count: usize,
    pub mean: f64,
    /// The population standard deviation.
    pub std_dev: f64,
    pub min: f64,
    pub max: f64,
}

impl ValueSummary {
    /// The summary of the values of all `parts`.
    pub fn merge(parts: &[Self]) -> Self {
        let count = parts.iter().map(|part| part.count).sum::<usize>();
        let average = |get_value: &dyn Fn(&Self) -> f64| {
            let sum: f64 = parts.iter().map(|part| part.count as f64 * get_value(part)).sum();
            sum / count.max(1) as f64
        };
        // Shifting by the largest part's mean gives constant values a deviation of exactly 0.
        let pivot = parts.iter().max_by_key(|part| part.count).map_or(0.0, |part| part.mean);
        let mean = pivot + average(&|part| part.mean - pivot);
        let variance = average(&|part| part.std_dev.powi(2) + (part.mean - mean).powi(2));
        let min = parts.iter().fold(f64::INFINITY, |min, part| part.min.min(min));
        let max = parts.iter().fold(f64::NEG_INFINITY, |max, part| part.max.max(max));
        Self { count, mean, std_dev: variance.sqrt(), min, max }
    }
}

/// The range of some values, and the sums of their differences from a pivot.
#[derive(Clone, Copy)]
struct Moments {
    sum: f64,
    square_sum: f64,
    min: f64,
    max: f64,
}

impl Moments {
    const EMPTY: Self =
        Self { sum: 0.0, square_sum: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    fn from_value(value: f64, pivot: f64) -> Self {
        let difference = value - pivot;
        Self { sum: difference, square_sum: difference * difference, min: value, max: value }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            square_sum: self.square_sum + other.square_sum,
            min: if other.min < self.min { other.min } else { self.min },
            max: if other.max > self.max { other.max } else { self.max },
        }
    }
}

impl<T: Real> Csr<T> {
    pub fn summarize_values(&self, job: &Job) -> Result<ValueSummary> {
        self.summarize_mapped_values(job, |value| value)
    }

    /// The summary of `transform` of each value.
    pub fn summarize_mapped_values(
        &self,
        job: &Job,
        transform: impl Fn(T) -> T + Sync,
    ) -> Result<ValueSummary> {
        let read_value = |&value: &T| transform(value).widen();
        // Shifting by one of the values avoids cancellation in the variance when the mean is large.
        let pivot = self.values.first().map_or(0.0, read_value);
        let partial_moments = job.map(self.values.chunks(VALUES_PER_TASK), |values| {
            let moments = values.iter().map(|value| Moments::from_value(read_value(value), pivot));
            moments.fold(Moments::EMPTY, Moments::merge)
        })?;
        let Moments { sum, square_sum, min, max } =
            partial_moments.into_iter().fold(Moments::EMPTY, Moments::merge);
        let count = self.entry_count();
        let divisor = count.max(1) as f64;
        let std_dev = (square_sum / divisor - (sum / divisor).powi(2)).max(0.0).sqrt();
        Ok(ValueSummary { count, mean: pivot + sum / divisor, std_dev, min, max })
    }
}
