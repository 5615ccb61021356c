//! The start of a refit: the rows of the previous fit, and how much their data has changed since.

use super::Factors;
use crate::sparse::Sides;

/// With this change, a refit runs as many iterations as a fresh fit.
const FULL_FIT_CHANGE: f32 = 0.2;

pub struct WarmStart<'a> {
    /// The previous row of each current id. A new id has the previous unknown-id row.
    pub rows: Sides<Factors>,
    pub change: &'a DataChange,
}

/// The entries that were added, removed or given another value, as a share of all, at most 1.
pub struct DataChange {
    pub overall: f32,
    /// It is 1 for a row that had no entries.
    pub by_row: Sides<Vec<f32>>,
}

impl DataChange {
    /// How many of the `iterations` of a fresh fit a refit runs. It is `min_share` of them if the
    /// data is unchanged, and at least 1.
    pub fn scale_iterations(&self, iterations: usize, min_share: f32) -> usize {
        let share = min_share + (1.0 - min_share) * self.overall / FULL_FIT_CHANGE;
        ((share * iterations as f32).round() as usize).max(1).min(iterations)
    }
}
