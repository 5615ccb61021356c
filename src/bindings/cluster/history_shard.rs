//! `_core.HistoryShard`: the histories of consecutive users, on a worker.

use pyo3::prelude::*;

use super::shard::PyShard;
use crate::bindings::call::{ThreadCount, run_job};
use crate::bindings::convert::Json;
use crate::bindings::ratings::PyRatings;
use crate::bindings::serialization::{PyArchive, export_archive};
use crate::history::HistoryStore;
use crate::sparse::DuplicatePolicy;
use crate::training::sharded::{HistoryShard, Task, TaskOutput};

#[pyclass(name = "HistoryShard", module = "cofi_rs._core", frozen)]
pub struct PyHistoryShard(HistoryShard);

#[pymethods]
impl PyHistoryShard {
    /// `ratings` has the shape of all the data, and the rows of the users `start..end`.
    #[new]
    fn new(ratings: &PyRatings, user_range: (usize, usize)) -> PyResult<Self> {
        Ok(Self(HistoryShard::new(ratings.0.clone(), user_range.0..user_range.1)?))
    }

    fn __len__(&self) -> usize {
        self.0.histories().fitted_ratings().user.entry_count()
    }

    fn __sizeof__(&self) -> usize {
        let histories = self.0.histories();
        let event_bytes: usize = histories.iter_sequences().map(size_of_val).sum();
        16 * (self.__len__() + histories.shape().user) + event_bytes
    }

    fn __reduce__<'py>(instance: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, shard) = (instance.py(), &instance.get().0);
        let archive = export_archive(py, py.detach(|| shard.histories().to_archive())?)?;
        let (users, item_count) = (shard.users(), shard.histories().shape().item);
        let constructor = instance.get_type().getattr("from_archive")?;
        let arguments = (archive, item_count, (users.start, users.end));
        Ok((constructor, arguments).into_pyobject(py)?.into_any())
    }

    /// The inverse of `__reduce__`.
    #[staticmethod]
    fn from_archive(
        py: Python<'_>,
        archive: PyArchive,
        item_count: usize,
        user_range: (usize, usize),
    ) -> PyResult<Self> {
        let archive = archive.to_archive()?;
        let read = |job: &_| HistoryStore::from_archive(job, &archive, item_count);
        Self::new(&PyRatings(run_job(py, None, 0, read)?), user_range)
    }

    fn to_rating_shard(&self, py: Python<'_>) -> PyResult<PyShard> {
        let shard = py.detach(|| self.0.to_rating_shard())?;
        Ok(PyShard(shard, self.0.histories().duplicate_policy()))
    }

    /// The same users with only their likes.
    fn select_likes(&self, py: Python<'_>, threads: ThreadCount) -> PyResult<Self> {
        run_job(py, threads, usize::MAX, |job| {
            Ok(Self(HistoryShard::new(self.0.histories().select_likes(job)?, self.0.users())?))
        })
    }

    /// Returns an archive, a `HistoryShard` or a `Shard`, depending on `task`.
    fn run_task<'py>(
        &self,
        py: Python<'py>,
        task: Json<Task>,
        inputs: Vec<PyArchive>,
        threads: ThreadCount,
    ) -> PyResult<Bound<'py, PyAny>> {
        let inputs = inputs.iter().map(PyArchive::to_archive).collect::<PyResult<Vec<_>>>()?;
        let output = run_job(py, threads, usize::MAX, |job| self.0.run_task(job, task.0, &inputs))?;
        Ok(match output {
            TaskOutput::Arrays(archive) => {
                export_archive(py, archive)?.into_pyobject(py)?.into_any()
            }
            TaskOutput::Histories(shard) => Bound::new(py, Self(*shard))?.into_any(),
            TaskOutput::Matrix(shard) => {
                Bound::new(py, PyShard(shard, DuplicatePolicy::Sum))?.into_any()
            }
        })
    }
}
