//! Completes fitted iALS factors with what serving needs: row states, cold-start rows and the row
//! solver.

use std::sync::Arc;

use super::als::Als;
use super::confidence::{RowWeights, Weighting};
use super::gram::GramMatrix;
use super::penalty::Penalty;
use super::prior_means::PriorMeans;
use super::row_solver::{ImplicitRowSolver, reset_cold_start_row};
use crate::dense::{self, PaddedMatrix};
use crate::error::Result;
use crate::kernel::add_scaled;
use crate::runtime::Job;
use crate::solver::{Factors, Solution};
use crate::sparse::{Side, Sides};

/// Returns the solution, and for each side a row of effects for each side feature.
pub fn build_solution(
    job: &Job,
    als: Als,
    penalty: Penalty,
    weighting: Weighting,
    row_weights: &Sides<Vec<RowWeights>>,
    costs: Vec<f64>,
) -> Result<(Solution<ImplicitRowSolver>, Sides<PaddedMatrix>)> {
    let Als { mut factors, mut prior_means, active_counts, .. } = als;
    let gram_matrices = Sides::try_from_fn(|side| {
        let vectors = &factors[side].vectors;
        let gram = dense::multiply_transposed(job, vectors, vectors)?;
        GramMatrix::from_fn(gram.nrows(), |i, j| gram[(i, j)]).map(|gram| Some(Arc::new(gram)))
    })?;
    let intercepts = Sides::from_fn(|side| {
        prior_means[side].as_ref().map(|prior_means| prior_means.intercept().to_vec())
    });
    let unknown_rows = Sides::try_from_fn(|side| -> Result<_> {
        let (rows, intercept) = (&mut factors[side], intercepts[side].as_deref());
        let unknown_row =
            build_unknown_row(side, rows, active_counts[side], intercept.unwrap_or_default())?;
        write_states(rows, &row_weights[side], &unknown_row, prior_means[side].as_ref())?;
        Ok(unknown_row)
    })?;
    let effects = Sides::try_from_fn(|side| match prior_means[side].take() {
        Some(prior_means) => Ok(prior_means.effects),
        None => PaddedMatrix::zeros(0, 0),
    })?;
    let row_solver =
        ImplicitRowSolver { penalty, weighting, active_counts, intercepts, gram_matrices };
    Ok((Solution { factors, unknown_rows, row_solver, costs }, effects))
}

/// An unknown user is the mean user, and an unknown item scores 0.
fn build_unknown_row(
    side: Side,
    rows: &Factors,
    active_count: usize,
    intercept: &[f32],
) -> Result<Factors> {
    let state_width = RowWeights::COLUMN_COUNT + intercept.len();
    let mut unknown_row = Factors::zeros(1, rows.vectors.column_count(), state_width)?;
    unknown_row.state.row_mut(0)[RowWeights::COLUMN_COUNT..state_width].copy_from_slice(intercept);
    if side == Side::User {
        let weight = (active_count as f32).recip();
        for index in 0..rows.row_count() {
            add_scaled(weight, rows.vectors.row(index), unknown_row.vectors.row_mut(0));
        }
    }
    Ok(unknown_row)
}

/// Gives every row its state. A row without entries becomes its prior mean if the side has
/// features, and `unknown_row` otherwise.
fn write_states(
    rows: &mut Factors,
    row_weights: &[RowWeights],
    unknown_row: &Factors,
    prior_means: Option<&PriorMeans>,
) -> Result<()> {
    let factor_count = rows.vectors.column_count();
    rows.state = PaddedMatrix::zeros(rows.row_count(), unknown_row.state.column_count())?;
    for (index, weights) in row_weights.iter().enumerate() {
        let mut row = rows.row_mut(index);
        if weights.weight > 0.0 {
            weights.write_state(row.state);
        } else {
            row.assign(unknown_row.row(0));
        }
        if let Some(prior_means) = prior_means {
            prior_means.write_row(index, &mut row.state[RowWeights::COLUMN_COUNT..]);
            reset_cold_start_row(&mut row, factor_count);
        }
    }
    Ok(())
}
