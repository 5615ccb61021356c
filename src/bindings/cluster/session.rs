//! The calls from one fit into Python.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::runtime::{Job, lock};

pub struct Session<'a> {
    /// The job whose progress is reported.
    job: &'a Job,
    progress_callback: Option<&'a Py<PyAny>>,
    /// An exception from the cluster or the callback. The solver sees [`Error::Cancelled`].
    exception: Mutex<Option<PyErr>>,
}

impl<'a> Session<'a> {
    pub fn new(job: &'a Job, progress_callback: Option<&'a Py<PyAny>>) -> Self {
        Self { job, progress_callback, exception: Mutex::default() }
    }

    /// Returns the solver's `result`, or the Python exception that cancelled the solver.
    pub fn finish_fit<R>(&self, result: Result<R>) -> PyResult<R> {
        if let Some(exception) = lock(&self.exception).take() {
            return Err(exception);
        }
        let result = result?;
        Python::attach(|py| self.report_progress(py)).map(|()| result)
    }

    /// Acquires the GIL, reports pending progress, and passes `object` to `call`.
    pub(super) fn call_object<R>(
        &self,
        object: &Py<PyAny>,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>,
    ) -> Result<R> {
        let result = Python::attach(|py| {
            self.report_progress(py)?;
            call(object.bind(py))
        });
        result.map_err(|exception| {
            *lock(&self.exception) = Some(exception);
            Error::Cancelled
        })
    }

    fn report_progress(&self, py: Python<'_>) -> PyResult<()> {
        if let (Some(callback), Some(progress)) = (self.progress_callback, self.job.take_progress())
        {
            callback.call1(py, (progress.completed, progress.total, progress.cost))?;
        }
        Ok(())
    }
}
