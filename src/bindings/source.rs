//! The ratings of a fit, in this process or on a cluster.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::call::{ThreadCount, run_on_caller, run_with_progress};
use super::cluster::{Session, ShardedRatings};
use super::features::{FeaturePair, get_features_by_side};
use super::ratings::PyRatings;
use crate::error::{Result, ensure};
use crate::runtime::Job;
use crate::solver::RatingStore;
use crate::sparse::{DuplicatePolicy, Side, Sides};
use crate::training::{FitResult, TrainingData};

/// The random key of each user and of each item.
pub type KeyPair<'py> = (PyReadonlyArray1<'py, u32>, PyReadonlyArray1<'py, u32>);

pub enum RatingSource {
    Local(Py<PyRatings>),
    Sharded(Box<ShardedRatings>),
}

impl FromPyObject<'_, '_> for RatingSource {
    type Error = PyErr;

    fn extract(ratings: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match ratings.cast::<PyRatings>() {
            Ok(local) => Ok(Self::Local(local.to_owned().unbind())),
            Err(_) if ratings.hasattr("fingerprints")? => {
                Ok(Self::Sharded(Box::new(ratings.extract()?)))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl RatingSource {
    /// Runs `fit`, and periodically calls `progress(completed, total, cost)`. `policy` is the one
    /// with which the ratings were indexed.
    pub fn run_fit(
        &self,
        keys: &KeyPair,
        features: &FeaturePair,
        policy: DuplicatePolicy,
        threads: ThreadCount,
        progress: Option<Py<PyAny>>,
        fit: impl FnOnce(&Job, TrainingData) -> Result<FitResult> + Send,
    ) -> PyResult<FitResult> {
        let (features, progress) = (get_features_by_side(features), progress.as_ref());
        let py = keys.0.py();
        let keys = Sides { user: keys.0.as_slice()?, item: keys.1.as_slice()? };
        let fit = |job: &Job, data: TrainingData| {
            for side in Side::BOTH {
                let (key_count, row_count) = (keys[side].len(), data.histories.shape()[side]);
                ensure!(key_count == row_count, "got {key_count} keys for {row_count} {side}s");
            }
            fit(job, data)
        };
        match self {
            Self::Local(ratings) => run_with_progress(py, threads, progress, |job| {
                let histories = &ratings.get().0;
                let store = &**histories.fitted_ratings();
                fit(job, TrainingData { store, source: histories, histories, features, keys })
            }),
            // On the calling thread, where Ctrl-C interrupts a wait for the cluster.
            Self::Sharded(sharded) => run_on_caller(py, threads, |job| {
                let histories = &sharded.to_empty_histories(job, policy)?;
                let session = Session::new(job, progress);
                let (store, source) =
                    (sharded.open_store(&session), &sharded.open_histories(&session));
                let store: &dyn RatingStore = match &store {
                    Some(store) => store,
                    None => &**histories.fitted_ratings(),
                };
                session
                    .finish_fit(fit(job, TrainingData { store, source, histories, features, keys }))
            })?,
        }
    }
}
