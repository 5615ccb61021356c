//! One iALS half-step, on factors that are rotated so that the fixed side's Gram matrix is
//! diagonal.

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use crate::error::Result;
use crate::kernel::{SolveMethod, dot};
use crate::runtime::Job;
use crate::solver::{Factors, FixedRows, HalfStep, RowBlock, StepOutput, StepSums, run_half_step};

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub(super) penalty: Penalty,
    /// The diagonal of the fixed side's Gram matrix.
    pub(super) eigenvalues: Vec<f32>,
    /// The number of the fixed side's rows that have entries.
    pub(super) fixed_active_count: usize,
    pub(super) method: SolveMethod,
}

impl Step {
    pub const NAME: &str = "implicit_als";
}

impl HalfStep for Step {
    fn to_json(&self) -> serde_json::Result<(&'static str, serde_json::Value)> {
        Ok((Self::NAME, serde_json::to_value(self)?))
    }

    fn next_read(&self) -> Option<StepOutput> {
        Some(StepOutput::GramMatrix)
    }

    /// The values of `block` are confidences. Returns the two sums of [`CostAccumulator`].
    fn run(&self, job: &Job, block: RowBlock, factors: &mut Factors) -> Result<StepSums> {
        let Self { penalty, ref eigenvalues, fixed_active_count, method } = *self;
        let RowBlock { matrix, values, prior_means, fixed_factors, .. } = block;
        let table = block.build_gather_table(job, method)?;
        let fixed_rows = FixedRows { vectors: table.view(), bias: &fixed_factors.bias };
        let accumulators = run_half_step(
            job,
            matrix,
            factors,
            fixed_rows,
            |index, _, row, system, costs: &mut CostAccumulator| {
                let entries = matrix.row_with_values(values, index);
                if entries.is_empty() {
                    return;
                }
                let ridge = penalty.compute_ridge(entries.len(), fixed_active_count);
                let (diagonal, system_mean) = system.ridge_and_prior_mean_mut();
                for (diagonal, eigenvalue) in diagonal.iter_mut().zip(eigenvalues) {
                    *diagonal = penalty.alpha0 * eigenvalue + ridge;
                }
                if let Some(prior_means) = prior_means {
                    costs.prior_mean.clear();
                    costs.prior_mean.extend_from_slice(prior_means.row(index));
                    // Only the ridge pulls to the prior mean; the α₀ part still pulls to zero.
                    let inputs = diagonal.iter().zip(&costs.prior_mean);
                    for (system_mean, (diagonal, mean)) in system_mean.iter_mut().zip(inputs) {
                        *system_mean = ridge * mean / diagonal;
                    }
                }
                costs.cost_before += costs.compute_penalty(ridge, row.vector);
                let loss = if let (&[column], &[confidence]) = (entries.columns(), entries.values())
                {
                    let fixed_vector = fixed_factors.vectors.row(column as usize);
                    system.solve_single_entry(fixed_vector, confidence, 1.0, row.vector)
                } else {
                    system.entries.load(entries, |_, confidence| (confidence, 1.0));
                    system.solve(fixed_rows.vectors, row.vector, row.bias, method)
                };
                costs.cost_before += f64::from(loss);
                costs.penalty_after += costs.compute_penalty(ridge, row.vector);
            },
        )?;
        Ok([
            accumulators.iter().map(|costs| costs.cost_before).sum(),
            accumulators.iter().map(|costs| costs.penalty_after).sum(),
        ])
    }
}

#[derive(Default)]
struct CostAccumulator {
    /// The loss on observed entries plus this side's λ term, before the step.
    cost_before: f64,
    /// This side's λ term after the step.
    penalty_after: f64,
    /// That of the current row; empty without side features.
    prior_mean: Vec<f32>,
}

impl CostAccumulator {
    /// ½ ridge |vector − prior mean|².
    #[inline]
    fn compute_penalty(&self, ridge: f32, vector: &[f32]) -> f64 {
        let squared_distance = match self.prior_mean.as_slice() {
            [] => dot(vector, vector),
            mean => vector.iter().zip(mean).map(|(x, m)| (x - m) * (x - m)).sum(),
        };
        f64::from(0.5 * ridge * squared_distance)
    }
}
