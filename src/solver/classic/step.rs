//! One half-step of alternating least squares.

use serde::{Deserialize, Serialize};

use super::Objective;
use crate::error::Result;
use crate::kernel::SolveMethod;
use crate::runtime::Job;
use crate::solver::{Factors, FixedRows, HalfStep, RowBlock, StepSums, run_half_step};

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub(super) objective: Objective,
    pub(super) method: SolveMethod,
}

impl Step {
    pub const NAME: &str = "classic_als";
}

impl HalfStep for Step {
    fn to_json(&self) -> serde_json::Result<(&'static str, serde_json::Value)> {
        Ok((Self::NAME, serde_json::to_value(self)?))
    }

    /// Returns the loss before the step, and the penalty of `factors` after it.
    fn run(&self, job: &Job, block: RowBlock, factors: &mut Factors) -> Result<StepSums> {
        let Self { objective, method } = self;
        let RowBlock { side, matrix, fixed_factors, .. } = block;
        let table = block.build_gather_table(job, *method)?;
        let fixed_rows = FixedRows { vectors: table.view(), bias: &fixed_factors.bias };
        let task_sums = run_half_step(
            job,
            matrix,
            factors,
            fixed_rows,
            |_, history, row, system, [loss, penalty]: &mut StepSums| {
                let logistic_loss =
                    objective.load_system(side, history, fixed_factors, row.as_ref(), system);
                let squared_loss = system.solve(fixed_rows.vectors, row.vector, row.bias, *method);
                *loss += f64::from(logistic_loss.unwrap_or(squared_loss));
                *penalty += objective.compute_penalty(side, history, row.vector, *row.bias).value;
            },
        )?;
        Ok([0, 1].map(|index| task_sums.iter().map(|sums| sums[index]).sum()))
    }
}
