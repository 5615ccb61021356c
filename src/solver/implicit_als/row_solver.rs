//! Fold-in for a fitted iALS model. A row's state is its [`RowWeights`], followed by its prior mean
//! if the side has features.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::confidence::{RowWeights, Weighting, compute_confidence, count_positive_values};
use super::gram::{GramMatrix, find_active_rows};
use super::penalty::Penalty;
use super::prior_means::write_prior_mean;
use crate::archive::Archive;
use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::kernel::{RowSystem, SolveMethod};
use crate::runtime::Job;
use crate::solver::{Factors, RowMut, RowRef, RowSolver, StateColumns, StateSchema};
use crate::sparse::{DuplicatePolicy, Side, Sides, SparseRow, SparseVector};

#[derive(Clone, Serialize, Deserialize)]
pub struct ImplicitRowSolver {
    #[serde(flatten)]
    pub penalty: Penalty,
    #[serde(flatten)]
    pub(super) weighting: Weighting,
    /// The number of rows with a history.
    pub(super) active_counts: Sides<usize>,
    /// The intercept of the regression on side features, for a side that has them.
    pub(super) intercepts: Sides<Option<Vec<f32>>>,
    /// `None` only between deserialization and [`RowSolver::read_arrays`].
    #[serde(skip)]
    pub(super) gram_matrices: Sides<Option<Arc<GramMatrix>>>,
}

impl ImplicitRowSolver {
    fn get_gram_matrix(&self, side: Side) -> &GramMatrix {
        self.gram_matrices[side].as_ref().expect("read_arrays is called before the solver is used")
    }
}

impl RowSolver for ImplicitRowSolver {
    fn validate_rows(&self, side: Side, rows: &Factors) -> Result<()> {
        let (gram, size) = (&self.get_gram_matrix(side).matrix, rows.vectors.column_count());
        ensure!(
            (gram.row_count(), gram.column_count()) == (size, size)
                && gram.values().iter().all(|value| value.is_finite()),
            "the {side} Gram matrix must be finite and have the shape ({size}, {size})"
        );
        let intercept_length = self.intercepts[side].as_ref().map_or(size, Vec::len);
        ensure!(intercept_length == size, "the {side} intercept must have {size} values");
        let active_count = self.active_counts[side];
        ensure!(u32::try_from(active_count).is_ok(), "{active_count} active {side}s are too many");
        Ok(())
    }

    fn build_system(
        &self,
        side: Side,
        history: SparseRow,
        fixed_rows: &Factors,
        row: RowRef,
        system: &mut RowSystem,
    ) {
        let row_weights = RowWeights::from_state(row.state);
        let first_shared_row = fixed_rows.row_count() - fixed_rows.vectors.column_count();
        let shared_entries = (first_shared_row..fixed_rows.row_count()).map(|j| (j as u32, 0.0));
        let entries = history.iter().chain(shared_entries).collect();
        let entries = SparseVector::from_entries(entries, DuplicatePolicy::Sum);
        system.entries.load(entries.as_row(), |column, value| {
            let fixed_weights = RowWeights::from_state(fixed_rows.state.row(column));
            match side {
                _ if column >= first_shared_row => (self.penalty.alpha0, 0.0),
                Side::User => (compute_confidence(row_weights, fixed_weights, value), 1.0),
                Side::Item => (compute_confidence(fixed_weights, row_weights, value), 1.0),
            }
        });
        let fixed_row_count = self.active_counts[side.other()];
        let (ridges, prior_mean) = system.ridge_and_prior_mean_mut();
        ridges.fill(self.penalty.compute_ridge(count_positive_values(history), fixed_row_count));
        if self.intercepts[side].is_some() {
            prior_mean.copy_from_slice(&row.state[RowWeights::COLUMN_COUNT..][..prior_mean.len()]);
        } else {
            prior_mean.fill(0.0);
        }
    }

    fn refit_row(
        &self,
        side: Side,
        history: SparseRow,
        fixed_rows: &Factors,
        row: &mut RowMut,
        system: &mut RowSystem,
        method: SolveMethod,
    ) {
        // Without a history the row remains a cold-start row.
        if count_positive_values(history) > 0 {
            self.weighting.compute_row_weights(side, history).write_state(row.state);
            self.build_system(side, history, fixed_rows, row.as_ref(), system);
            system.solve(fixed_rows.vectors.view(), row.vector, row.bias, method);
        } else if RowWeights::from_state(row.state).weight > 0.0 {
            // Dislikes have replaced every positive value.
            self.weighting.compute_row_weights(side, history).write_state(row.state);
            row.vector.fill(0.0);
        }
    }

    fn get_shared_rows(&self, side: Side, state_width: usize) -> Result<Option<&Factors>> {
        self.get_gram_matrix(side).get_square_root_rows(state_width).map(Some)
    }

    fn update_gram_matrix(
        &mut self,
        job: &Job,
        side: Side,
        old_rows: &Factors,
        new_rows: &Factors,
    ) -> Result<()> {
        let gram = self.get_gram_matrix(side).replace_rows(job, old_rows, new_rows)?;
        self.gram_matrices[side] = Some(Arc::new(gram));
        let [old_count, new_count] = [old_rows, new_rows].map(|rows| find_active_rows(rows).len());
        self.active_counts[side] = (self.active_counts[side] + new_count).saturating_sub(old_count);
        Ok(())
    }

    fn apply_side_features(
        &self,
        side: Side,
        features: SparseRow,
        effects: &PaddedMatrix,
        _has_history: bool,
        row: &mut RowMut,
    ) -> Result<()> {
        let intercept = self.intercepts[side].as_deref().unwrap_or_default();
        let (width, expected) = (effects.column_count(), intercept.len());
        ensure!(
            expected > 0 && width == expected,
            "the {side} feature effects have {width} columns, but the model has {expected}"
        );
        write_prior_mean(intercept, features, effects, &mut row.state[RowWeights::COLUMN_COUNT..]);
        reset_cold_start_row(row, expected);
        Ok(())
    }

    fn get_state_schema(&self, side: Side) -> StateSchema {
        let mut fields =
            vec![("weight", StateColumns::Scalar(0)), ("geometric_mean", StateColumns::Scalar(1))];
        let mut column_count = RowWeights::COLUMN_COUNT;
        if let Some(intercept) = &self.intercepts[side] {
            let columns = column_count..column_count + intercept.len();
            column_count = columns.end;
            fields.push(("prior_mean", StateColumns::Vector(columns)));
        }
        StateSchema { column_count, fields }
    }

    fn write_arrays(&self, archive: &mut Archive) {
        for side in Side::BOTH {
            let matrix = self.get_gram_matrix(side).matrix.as_array().to_owned();
            archive.insert_array(&format!("{side}.gram"), matrix);
        }
    }

    fn read_arrays(&mut self, archive: &Archive) -> Result<()> {
        for side in Side::BOTH {
            let matrix = PaddedMatrix::from_array(archive.get_array(&format!("{side}.gram"))?)?;
            self.gram_matrices[side] = Some(Arc::new(GramMatrix::new(matrix)));
        }
        Ok(())
    }
}

/// Sets the vector of a row without a history to its prior mean.
pub(super) fn reset_cold_start_row(row: &mut RowMut, factor_count: usize) {
    if RowWeights::from_state(row.state).weight == 0.0 {
        let prior_mean = &row.state[RowWeights::COLUMN_COUNT..][..factor_count];
        row.vector[..factor_count].copy_from_slice(prior_mean);
    }
}
