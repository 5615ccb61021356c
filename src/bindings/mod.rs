//! The `cofi_rs._core` extension: convert, release the GIL, call, map errors.

mod call;
mod cluster;
mod convert;
mod course;
mod dislikes;
mod evaluation;
mod features;
mod filter;
mod fit;
mod ids;
mod model;
mod options;
mod ratings;
mod serialization;
mod source;
mod text;
mod vectors;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::error::Error;
use crate::{kernel, runtime};

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            Error::Threads(_) => PyOSError::new_err(message),
            Error::Cancelled => PyKeyboardInterrupt::new_err(message),
        }
    }
}

#[pyfunction(name = "simd_levels")]
fn list_simd_levels() -> Vec<&'static str> {
    kernel::list_simd_levels()
}

#[pyfunction(name = "simd_level")]
fn get_simd_level() -> &'static str {
    kernel::get_simd_level()
}

#[pyfunction]
fn set_simd_level(name: &str) -> PyResult<()> {
    Ok(kernel::set_simd_level(name)?)
}

#[pyfunction]
fn start_trace() {
    runtime::start_trace();
}

/// Returns the parallel regions since `start_trace`, as JSON.
#[pyfunction]
fn stop_trace() -> PyResult<String> {
    serde_json::to_string(&runtime::stop_trace()).map_err(convert::to_value_error)
}

#[pymodule(gil_used = true)]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(list_simd_levels, module)?)?;
    module.add_function(wrap_pyfunction!(get_simd_level, module)?)?;
    module.add_function(wrap_pyfunction!(set_simd_level, module)?)?;
    module.add_function(wrap_pyfunction!(start_trace, module)?)?;
    module.add_function(wrap_pyfunction!(stop_trace, module)?)?;
    module.add_class::<features::PyFeatures>()?;
    module.add_class::<filter::PyItemGroups>()?;
    module.add_class::<filter::PyItemSet>()?;
    module.add_class::<cluster::PyHistoryShard>()?;
    module.add_class::<cluster::PyShard>()?;
    module.add_class::<model::PyModel>()?;
    module.add_class::<model::PyRetainedModel>()?;
    module.add_class::<ratings::PyRatings>()?;
    course::register_functions(module)?;
    dislikes::register_functions(module)?;
    evaluation::register_functions(module)?;
    fit::register_functions(module)?;
    ids::register_functions(module)?;
    text::register_functions(module)?;
    vectors::register_functions(module)?;
    Ok(())
}
