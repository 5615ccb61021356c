//! A [`ShardSet`] that forwards each call to a `cofi_rs.distributed.history_shards.HistoryShards`.

use pyo3::prelude::*;

use super::remote_store::RemoteStore;
use super::session::Session;
use super::sharded_ratings::ShardedMatrix;
use crate::archive::Archive;
use crate::bindings::convert::to_value_error;
use crate::bindings::serialization::{PyArchive, export_archive};
use crate::error::Result;
use crate::solver::RatingStore;
use crate::training::sharded::{ShardSet, Task};

pub struct RemoteHistories<'a> {
    pub session: &'a Session<'a>,
    pub shards: Py<PyAny>,
}

impl ShardSet for RemoteHistories<'_> {
    /// A Dask future.
    type Input = Py<PyAny>;

    fn broadcast(&self, archive: Archive<'static>) -> Result<Py<PyAny>> {
        self.session.call_object(&self.shards, |shards| {
            Ok(shards.call_method1("broadcast", (export_archive(shards.py(), archive)?,))?.unbind())
        })
    }

    fn for_each_result(
        &self,
        task: Task,
        inputs: &[&Py<PyAny>],
        mut consume: impl FnMut(&Archive) -> Result<()> + Send,
    ) -> Result<()> {
        self.session.call_object(&self.shards, |shards| {
            let results = shards.call_method1("stream_results", (encode_task(task)?, inputs))?;
            for result in results.try_iter()? {
                let result: PyArchive = result?.extract()?;
                let archive = result.to_archive()?;
                shards.py().detach(|| consume(&archive))?;
            }
            Ok(())
        })
    }

    fn derive_histories(&self, task: Task, inputs: &[&Py<PyAny>]) -> Result<Self> {
        let shards = self.session.call_object(&self.shards, |shards| {
            Ok(shards.call_method1("derive_histories", (encode_task(task)?, inputs))?.unbind())
        })?;
        Ok(Self { session: self.session, shards })
    }

    fn derive_matrix(
        &self,
        task: Task,
        inputs: &[&Py<PyAny>],
        item_count: usize,
    ) -> Result<Box<dyn RatingStore + '_>> {
        let matrix: ShardedMatrix = self.session.call_object(&self.shards, |shards| {
            shards
                .call_method1("derive_matrix", (encode_task(task)?, inputs, item_count))?
                .extract()
        })?;
        Ok(Box::new(RemoteStore::new(self.session, matrix.into())))
    }
}

fn encode_task(task: Task) -> PyResult<String> {
    serde_json::to_string(&task).map_err(to_value_error)
}
