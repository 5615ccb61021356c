//! The noise level of a confidence matrix: the λ at which factors fitted to noise would vanish.

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use crate::error::Result;
use crate::runtime::Job;
use crate::solver::{Factors, HalfStep, RatingStore, RowBlock, StepSums};
use crate::sparse::{Side, Sides};

/// The largest singular value of a random matrix with the energy of the confidences, each divided
/// by the square roots of its row's and its column's regularization scale. A factor survives only
/// if its singular value exceeds λ. This replaces any factors that `confidences` holds.
pub fn estimate_noise_level(job: &Job, confidences: &dyn RatingStore, alpha0: f32) -> Result<f32> {
    let lengths = Sides::from_fn(|side| confidences.count_row_entries(side));
    let active_counts = Sides::from_fn(|side| lengths[side].iter().filter(|&&n| n > 0).count());
    let penalty = Penalty { alpha0, regularization: 0.0 };
    let mut scales = Sides::try_from_fn(|side| Factors::zeros(lengths[side].len(), 1, 0))?;
    for side in Side::BOTH {
        let fixed_count = active_counts[side.other()];
        for (scale, &length) in scales[side].bias.iter_mut().zip(&lengths[side]) {
            *scale = penalty.compute_regularization_scale(length as usize, fixed_count);
        }
    }
    confidences.send_factors(job, &scales)?;
    let [energy, _] = confidences.run_half_step(job, Side::User, &EnergyPass, None, &mut scales)?;
    Ok(Side::BOTH.iter().map(|&side| (energy / active_counts[side] as f64).sqrt() as f32).sum())
}

/// Returns Σ c² / (s_row s_column) as its first sum, where each row's bias holds its scale s.
#[derive(Serialize, Deserialize)]
pub struct EnergyPass;

impl EnergyPass {
    pub const NAME: &str = "implicit_energy";
}

impl HalfStep for EnergyPass {
    fn to_json(&self) -> serde_json::Result<(&'static str, serde_json::Value)> {
        Ok((Self::NAME, serde_json::to_value(self)?))
    }

    fn run(&self, job: &Job, block: RowBlock, scales: &mut Factors) -> Result<StepSums> {
        let RowBlock { matrix, values, fixed_factors, .. } = block;
        let column_weights: Vec<_> = fixed_factors.bias.iter().map(|scale| scale.recip()).collect();
        let partial_sums = job.map(matrix.partition_rows(), |rows| {
            let sum_squares = |row| {
                let entries = matrix.row_with_values(values, row).iter();
                let sum: f32 = entries.map(|(j, c)| c * c * column_weights[j as usize]).sum();
                f64::from(sum / scales.bias[row])
            };
            rows.map(sum_squares).sum::<f64>()
        })?;
        Ok([partial_sums.iter().sum(), 0.0])
    }
}
