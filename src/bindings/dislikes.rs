//! The two steps around a fit to data with dislikes.

use pyo3::prelude::*;

use super::call::{ThreadCount, run_job};
use super::model::PyModel;
use super::ratings::PyRatings;
use super::source::RatingSource;
use crate::sparse::DuplicatePolicy;

/// The training data of `ratings`, which were indexed with the policy "signed".
#[pyfunction]
fn select_likes(py: Python<'_>, ratings: &PyRatings, threads: ThreadCount) -> PyResult<PyRatings> {
    run_job(py, threads, usize::MAX, |job| ratings.0.select_likes(job).map(PyRatings))
}

/// `model` must have been fitted to the likes of `ratings`.
#[pyfunction]
fn attach_dislikes(py: Python<'_>, model: &PyModel, ratings: RatingSource) -> PyResult<PyModel> {
    run_job(py, None, 0, |job| {
        let histories = match &ratings {
            RatingSource::Local(ratings) => ratings.get().0.clone(),
            RatingSource::Sharded(sharded) => {
                sharded.to_empty_histories(job, DuplicatePolicy::Signed)?
            }
        };
        model.0.with_dislikes(histories).map(PyModel)
    })
}

pub fn register_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(select_likes, module)?)?;
    module.add_function(wrap_pyfunction!(attach_dislikes, module)?)
}
