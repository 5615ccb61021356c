//! Vectors for an external inner-product index.

use numpy::{IntoPyArray, PyArray2};
use pyo3::prelude::*;

use super::call::{ThreadCount, run_job};
use super::convert::EnumName;
use super::model::PyModel;
use super::options::IndexArray;
use crate::sparse::Side;

/// Of one row, in multiply-adds. A user's pool under a horizon is the most expensive case.
const ROW_COST: usize = 1 << 19;

#[pyfunction]
fn export_vectors<'py>(
    py: Python<'py>,
    model: &PyModel,
    side: EnumName<Side>,
    indices: IndexArray,
    threads: ThreadCount,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let indices = indices.as_slice()?;
    let cost = ROW_COST.saturating_mul(indices.len().saturating_sub(1));
    let vectors = run_job(py, threads, cost, |job| model.0.export_vectors(job, side.0, indices));
    Ok(vectors?.into_pyarray(py))
}

pub fn register_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(export_vectors, module)?)
}
