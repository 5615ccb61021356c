//! The client's handle to a rating matrix that is sharded over a cluster.

use std::sync::Arc;

use numpy::{Element, PyReadonlyArray1};
use pyo3::prelude::*;

use super::remote_histories::RemoteHistories;
use super::remote_store::RemoteStore;
use super::session::Session;
use crate::error::Result;
use crate::history::{HistoryFingerprints, HistoryStore, TrainingCounts};
use crate::runtime::Job;
use crate::sparse::{DuplicatePolicy, Sides, ValueSummary};
use crate::training::sharded::ShardedHistories;

/// Extracted from a `cofi_rs.distributed.sharded_ratings.ShardedRatings`.
#[derive(FromPyObject)]
pub struct ShardedRatings {
    histories: Py<PyAny>,
    /// `None` for implicit feedback.
    #[pyo3(from_py_with = extract_matrix)]
    matrix: Option<Arc<ShardedMatrix>>,
    /// Statistics of the input values, after duplicates are merged.
    statistics: RatingStatistics,
    /// The fingerprint of each user's items.
    #[pyo3(from_py_with = extract_vector)]
    fingerprints: Vec<u32>,
}

/// Extracted from a `cofi_rs.distributed.history_shards.ShardedMatrix`.
#[derive(FromPyObject)]
pub struct ShardedMatrix {
    pub coordinator: Py<PyAny>,
    pub statistics: RatingStatistics,
}

impl ShardedRatings {
    pub fn open_store<'a>(&self, session: &'a Session) -> Option<RemoteStore<'a>> {
        self.matrix.clone().map(|matrix| RemoteStore::new(session, matrix))
    }

    pub fn open_histories<'a>(
        &'a self,
        session: &'a Session,
    ) -> ShardedHistories<RemoteHistories<'a>> {
        let shards = Python::attach(|py| self.histories.clone_ref(py));
        ShardedHistories {
            shards: RemoteHistories { session, shards },
            shape: Sides::from_fn(|side| self.statistics.counts[side].len()),
        }
    }

    /// What the fitted model stores: counts and fingerprints instead of the histories.
    pub fn to_empty_histories(&self, job: &Job, policy: DuplicatePolicy) -> Result<HistoryStore> {
        let RatingStatistics { counts, means, .. } = &self.statistics;
        let fingerprints = HistoryFingerprints::new(self.fingerprints.clone(), counts.item.len());
        let training_counts = TrainingCounts {
            counts: counts.clone(),
            item_means: means.item.clone(),
            fingerprints: Some(fingerprints),
        };
        HistoryStore::from_training_counts(job, training_counts, policy)
    }
}

#[derive(FromPyObject)]
pub struct RatingStatistics {
    /// The number of entries in each row.
    #[pyo3(from_py_with = extract_vectors_by_side)]
    pub counts: Sides<Vec<u32>>,
    /// The mean value of each row, or 0 for an empty row.
    #[pyo3(from_py_with = extract_vectors_by_side)]
    pub means: Sides<Vec<f64>>,
    #[pyo3(from_py_with = extract_summary)]
    pub summary: ValueSummary,
}

fn extract_matrix(matrix: &Bound<'_, PyAny>) -> PyResult<Option<Arc<ShardedMatrix>>> {
    Ok(matrix.extract::<Option<ShardedMatrix>>()?.map(Arc::new))
}

fn extract_vector<T: Element + Copy>(array: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    Ok(array.extract::<PyReadonlyArray1<T>>()?.as_slice()?.to_vec())
}

fn extract_vectors_by_side<T: Element + Copy>(
    arrays: &Bound<'_, PyAny>,
) -> PyResult<Sides<Vec<T>>> {
    Ok(Sides {
        user: extract_vector(&arrays.get_item("user")?)?,
        item: extract_vector(&arrays.get_item("item")?)?,
    })
}

fn extract_summary(fields: &Bound<'_, PyAny>) -> PyResult<ValueSummary> {
    fields.extract().map(from_summary_fields)
}

/// The count, mean, standard deviation, minimum and maximum.
pub(super) type SummaryFields = (usize, f64, f64, f64, f64);

pub(super) fn from_summary_fields((count, mean, std_dev, min, max): SummaryFields) -> ValueSummary {
    ValueSummary { count, mean, std_dev, min, max }
}

pub(super) fn to_summary_fields(summary: ValueSummary) -> SummaryFields {
    (summary.count, summary.mean, summary.std_dev, summary.min, summary.max)
}
