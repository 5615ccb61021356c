//! A [`RatingStore`] that forwards each call to a `cofi_rs.distributed.coordinator.ShardCoordinator`.

use std::sync::{Arc, Mutex};

use faer::{Mat, MatRef};
use numpy::{IntoPyArray, PyReadonlyArray2, ToPyArray};
use pyo3::prelude::*;

use super::blocks::{
    BlockView, InputBlock, concatenate_blocks_into, copy_without_padding, export_block,
};
use super::request::{PendingRotation, StepRequest};
use super::session::Session;
use super::sharded_ratings::ShardedMatrix;
use crate::bindings::convert::{to_padded_matrix, to_value_error};
use crate::dense::{self, PaddedMatrix};
use crate::error::Result;
use crate::runtime::{Job, lock};
use crate::solver::{Factors, HalfStep, RatingStore, StepOutput, StepSums};
use crate::sparse::{Ratings, Side, Sides, ValueSummary};

const SIDE_NAMES: Sides<&str> = Sides { user: "user", item: "item" };

pub struct RemoteStore<'a> {
    session: &'a Session<'a>,
    matrix: Arc<ShardedMatrix>,
    factor_state: Mutex<RemoteFactorState>,
}

/// The client's bookkeeping for the factors that are stored on the workers.
#[derive(Default)]
struct RemoteFactorState {
    rotations: Sides<PendingRotation>,
    /// From each side's last half-step, if it computed one and no rotation has invalidated it.
    gram_matrices: Sides<Option<Mat<f64>>>,
}

impl<'a> RemoteStore<'a> {
    pub fn new(session: &'a Session<'a>, matrix: Arc<ShardedMatrix>) -> Self {
        Self { session, matrix, factor_state: Mutex::default() }
    }

    fn call_coordinator<R>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>) -> Result<R> {
        self.session.call_object(&self.matrix.coordinator, call)
    }
}

impl RatingStore for RemoteStore<'_> {
    fn local_ratings(&self) -> Option<&Ratings> {
        None
    }

    fn count_row_entries(&self, side: Side) -> Vec<u32> {
        self.matrix.statistics.counts[side].clone()
    }

    fn compute_row_means(&self, side: Side) -> Vec<Option<f64>> {
        let rows =
            self.matrix.statistics.means[side].iter().zip(&self.matrix.statistics.counts[side]);
        rows.map(|(&mean, &count)| (count > 0).then_some(mean)).collect()
    }

    fn summarize_values(&self, _: &Job) -> Result<ValueSummary> {
        Ok(self.matrix.statistics.summary)
    }

    fn multiply_pattern(
        &self,
        job: &Job,
        side: Side,
        vectors: &PaddedMatrix,
        scales: &[f32],
    ) -> Result<PaddedMatrix> {
        let vectors = copy_without_padding(job, vectors)?;
        self.call_coordinator(|coordinator| {
            let py = coordinator.py();
            let arguments = (SIDE_NAMES[side], vectors.into_pyarray(py), scales.to_pyarray(py));
            to_padded_matrix(&coordinator.call_method1("multiply_pattern", arguments)?.extract()?)
        })
    }

    fn send_factors(&self, _: &Job, factors: &Sides<Factors>) -> Result<()> {
        *lock(&self.factor_state) = RemoteFactorState::default();
        let (users, items) = (factors.user.try_clone()?, factors.item.try_clone()?);
        self.call_coordinator(|coordinator| {
            let py = coordinator.py();
            let arguments = (export_block(py, users)?, export_block(py, items)?);
            coordinator.call_method1("send_factors", arguments).map(drop)
        })
    }

    fn fetch_factors(&self, job: &Job, side: Side, target: &mut Factors) -> Result<()> {
        self.call_coordinator(|coordinator| {
            let blocks: Vec<InputBlock> =
                coordinator.call_method1("fetch_factors", (SIDE_NAMES[side],))?.extract()?;
            let views = blocks.iter().map(BlockView::new).collect::<PyResult<Vec<_>>>()?;
            Ok(coordinator.py().detach(|| concatenate_blocks_into(job, &views, target))?)
        })?;
        lock(&self.factor_state).rotations[side].apply_to(job, &mut target.vectors)
    }

    fn run_half_step(
        &self,
        job: &Job,
        side: Side,
        step: &dyn HalfStep,
        prior_means: Option<&PaddedMatrix>,
        factors: &mut Sides<Factors>,
    ) -> Result<StepSums> {
        let mut factor_state = lock(&self.factor_state);
        let request = StepRequest::encode_json(side, step, factor_state.rotations.clone());
        let state_columns =
            step.get_required_state_columns(factors[side.other()].state.column_count());
        let prior_means = prior_means.map(|means| copy_without_padding(job, means)).transpose()?;
        let prefetch = step.next_read() == Some(StepOutput::Factors);
        let (sums, gram_matrix) = self.call_coordinator(|coordinator| {
            let arguments = (
                SIDE_NAMES[side],
                request.map_err(to_value_error)?,
                (state_columns.start, state_columns.end),
                prior_means.map(|means| means.into_pyarray(coordinator.py())),
                prefetch,
            );
            let (sums, gram_array): (StepSums, Option<PyReadonlyArray2<f64>>) =
                coordinator.call_method1("run_half_step", arguments)?.extract()?;
            let gram_matrix = gram_array.map(|array| {
                let view = array.as_array();
                Mat::from_fn(view.nrows(), view.ncols(), |row, column| view[(row, column)])
            });
            Ok((sums, gram_matrix))
        })?;
        factor_state.rotations[side] = PendingRotation::default();
        factor_state.gram_matrices[side] = gram_matrix;
        Ok(sums)
    }

    fn announce_next_step(&self, _: &Job, side: Side, step: &dyn HalfStep) -> Result<()> {
        // If a rotation intervenes, the actual request differs from this one and the coordinator
        // discards the speculative result.
        let request = StepRequest::encode_json(side, step, Sides::default());
        self.call_coordinator(|coordinator| {
            let request = request.map_err(to_value_error)?;
            coordinator.call_method1("announce_next_step", (SIDE_NAMES[side], request)).map(drop)
        })
    }

    fn compute_gram_matrix(
        &self,
        job: &Job,
        side: Side,
        factors: &mut Factors,
    ) -> Result<Mat<f64>> {
        if let Some(gram_matrix) = &lock(&self.factor_state).gram_matrices[side] {
            return Ok(gram_matrix.clone());
        }
        self.fetch_factors(job, side, factors)?;
        dense::multiply_transposed(job, &factors.vectors, &factors.vectors)
    }

    fn rotate_factors(&self, _: &Job, rotation: MatRef<f32>, _: &mut Sides<Factors>) -> Result<()> {
        let mut factor_state = lock(&self.factor_state);
        factor_state.gram_matrices = Sides::default();
        for side in Side::BOTH {
            factor_state.rotations[side].compose_with(rotation);
        }
        Ok(())
    }
}
