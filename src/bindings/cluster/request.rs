//! The message that describes one half-step to a shard. It is sent as JSON.

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dense::{self, PaddedMatrix};
use crate::error::{Result, ensure};
use crate::runtime::Job;
use crate::solver::{HalfStep, bayes, classic, implicit_als};
use crate::sparse::{Side, Sides};

#[derive(Serialize, Deserialize)]
pub struct StepRequest {
    /// The side whose rows are solved.
    pub side: Side,
    step_name: String,
    step: Value,
    pub rotations: Sides<PendingRotation>,
}

impl StepRequest {
    pub fn encode_json(
        side: Side,
        step: &dyn HalfStep,
        rotations: Sides<PendingRotation>,
    ) -> serde_json::Result<String> {
        let (step_name, step) = step.to_json()?;
        serde_json::to_string(&Self { side, step_name: step_name.into(), step, rotations })
    }

    pub fn decode_step(&self) -> serde_json::Result<Box<dyn HalfStep>> {
        Ok(match self.step_name.as_str() {
            classic::Step::NAME => Box::new(classic::Step::deserialize(&self.step)?),
            implicit_als::Step::NAME => Box::new(implicit_als::Step::deserialize(&self.step)?),
            implicit_als::EnergyPass::NAME => {
                Box::new(implicit_als::EnergyPass::deserialize(&self.step)?)
            }
            bayes::Sweep::NAME => Box::new(bayes::Sweep::deserialize(&self.step)?),
            bayes::FoldInStep::NAME => Box::new(bayes::FoldInStep::deserialize(&self.step)?),
            bayes::StatisticsPass::NAME => {
                Box::new(bayes::StatisticsPass::deserialize(&self.step)?)
            }
            name => return Err(serde::de::Error::custom(format!("unknown step {name:?}"))),
        })
    }
}

/// A square matrix R, in row-major order, such that a side's current vectors are X R, where X is
/// stored on the workers. `None` is the identity. R is applied where the vectors are next read, so
/// a rotation transfers no rows between processes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PendingRotation(Option<Vec<f32>>);

impl PendingRotation {
    fn as_matrix(&self) -> Option<MatRef<'_, f32>> {
        let values = self.0.as_ref()?;
        let dimension = values.len().isqrt();
        Some(MatRef::from_row_major_slice(values, dimension, dimension))
    }

    /// R ← R · `rotation`.
    pub fn compose_with(&mut self, rotation: MatRef<f32>) {
        let product: Mat<f32> =
            self.as_matrix().map_or_else(|| rotation.to_owned(), |pending| pending * rotation);
        self.0 = Some(product.row_iter().flat_map(|row| row.iter().copied()).collect());
    }

    /// `vectors` ← `vectors` · R.
    pub fn apply_to(&self, job: &Job, vectors: &mut PaddedMatrix) -> Result<()> {
        let Some(rotation) = self.as_matrix() else { return Ok(()) };
        ensure!(
            rotation.nrows() == vectors.column_count().max(1),
            "the rotation has {} rows but the vectors have {} columns",
            rotation.nrows(),
            vectors.column_count()
        );
        dense::multiply_in_place(job, vectors, rotation)
    }
}
