//! The search indexes of a model, each built on first use.

use std::sync::{Arc, Mutex};

use serde::Deserialize;

use super::score_bounds::ScoreBounds;
use crate::error::Result;
use crate::rank::MipsIndex;
use crate::runtime::lock;
use crate::scoring::Scorer;
use crate::scoring::temporal::{Horizon, RankerCache};
use crate::sparse::Side;

/// Each index is a copy of one side's vectors, so only the newest few are retained.
const MAX_CACHED_INDEXES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SimilarityMetric {
    /// The cosine, shrunk for neighbors with short histories: among thousands of vectors that were
    /// fitted to one or two ratings, some align with the query by chance.
    Weighted,
    Cosine,
    /// The squared distance, smallest first.
    Euclidean,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum IndexKey {
    Recommend { novelty: f32, horizon: Option<Horizon> },
    Similar(Side, SimilarityMetric),
}

/// A horizon, and the `history_version` of a model.
type BoundsKey = (Horizon, Option<u64>);

#[derive(Default)]
pub(super) struct IndexCache {
    indexes: Mutex<Vec<(IndexKey, Arc<MipsIndex>)>>,
    pub rankers: RankerCache,
    /// They are larger than the user vectors, so only the newest are retained.
    score_bounds: Mutex<Option<(BoundsKey, Arc<ScoreBounds>)>>,
}

impl IndexCache {
    pub fn get_score_bounds(&self, key: BoundsKey, scorer: &Scorer) -> Result<Arc<ScoreBounds>> {
        let mut cached = lock(&self.score_bounds);
        let bounds = match cached.take().filter(|entry| entry.0 == key) {
            Some((_, bounds)) => bounds,
            None => Arc::new(ScoreBounds::new(scorer)?),
        };
        *cached = Some((key, bounds.clone()));
        Ok(bounds)
    }

    pub fn get_or_build(
        &self,
        key: IndexKey,
        build_index: impl FnOnce() -> Result<MipsIndex>,
    ) -> Result<Arc<MipsIndex>> {
        if let Some((_, index)) = lock(&self.indexes).iter().find(|entry| entry.0 == key) {
            return Ok(index.clone());
        }
        // Built outside the lock, so that no reader waits for an index that it does not need.
        let index = Arc::new(build_index()?);
        let mut entries = lock(&self.indexes);
        entries.retain(|entry| entry.0 != key);
        entries.insert(0, (key, index.clone()));
        entries.truncate(MAX_CACHED_INDEXES);
        Ok(index)
    }
}
